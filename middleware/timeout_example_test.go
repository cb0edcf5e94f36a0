package middleware_test

import (
	"context"
	"fmt"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/middleware"
)

func ExampleTimeout() {
	h := middleware.Timeout(10 * time.Millisecond)(warren.HandlerFunc(func(ctx context.Context, _ *warren.Message) error {
		<-ctx.Done() // a call that hangs
		return ctx.Err()
	}))
	fmt.Println(h.Handle(context.Background(), &warren.Message{}))
	// Output: timed out after 10ms: context deadline exceeded
}
