package middleware_test

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/time/rate"

	"github.com/warren/warren"
	"github.com/warren/warren/middleware"
)

func ExampleRateLimit() {
	limit := middleware.RateLimit(rate.NewLimiter(100, 1)) // 100 a second, one at a time
	h := limit(warren.HandlerFunc(func(context.Context, *warren.Message) error { return nil }))

	start := time.Now()
	for range 7 {
		_ = h.Handle(context.Background(), &warren.Message{})
	}
	fmt.Println("seven messages took over 50 ms:", time.Since(start) > 50*time.Millisecond)
	// Output: seven messages took over 50 ms: true
}
