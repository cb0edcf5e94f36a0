package warren_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/topology"
)

func TestTenThousandMessagesAreAllAccountedFor(t *testing.T) {
	const total = 10_000
	url, name := rt.URL(t), rt.Name(t)
	b := rt.Dial(t, url, broker.Use(middleware.Outgoing()...))
	r := warren.NewRouter(b, topology.Config{
		Exchanges: map[string]topology.Exchange{"in": {Name: name}},
		Queues:    map[string]topology.Queue{"work": {Name: name}},
		Bindings:  map[string]topology.Binding{"all": {Exchange: "in", Queue: "work", RoutingKey: "#"}},
	}, warren.Logger(slog.New(slog.DiscardHandler)))
	r.Use(middleware.Standard(middleware.RetryPolicy{MaxAttempts: 3, Initial: 100 * time.Millisecond})...)

	// What becomes of message n depends on n%20.
	const alwaysFails, alwaysPanics, failsTwice, panicsOnce, permanent, garbled, discarded = 0, 1, 2, 3, 4, 5, 6
	attemptsOf := map[int]int{alwaysFails: 3, alwaysPanics: 3, failsTwice: 3, panicsOnce: 2}
	causeOf := map[int]string{alwaysFails: "declined", alwaysPanics: "panic: boom", permanent: "never", garbled: "decoding the body"}
	var mu sync.Mutex
	attempts, calls := map[int][]int{}, 0
	r.Handle("work", warren.JSON(func(ctx context.Context, n int) error {
		m := warren.MessageFrom(ctx)
		if m.Exchange != name || m.RoutingKey != "n."+strconv.Itoa(n) {
			t.Errorf("message %d, attempt %d, came from %q with key %q", n, m.Attempt, m.Exchange, m.RoutingKey)
		}
		mu.Lock()
		attempts[n], calls = append(attempts[n], m.Attempt), calls+1
		mu.Unlock()
		switch kind := n % 20; {
		case kind == alwaysFails, kind == failsTwice && m.Attempt < 3:
			return errors.New("declined")
		case kind == alwaysPanics, kind == panicsOnce && m.Attempt == 1:
			panic("boom")
		case kind == permanent:
			return warren.Permanent(errors.New("never"))
		case kind == discarded:
			return warren.Discard(nil)
		}
		return nil
	}), warren.Concurrency(4))
	stop := rt.Run(t, r)

	plain, wantCalls := rt.Plain(t, url), 0
	for n := range total {
		body := strconv.Itoa(n)
		if n%20 == garbled {
			body = "{"
		} else {
			wantCalls += max(attemptsOf[n%20], 1)
		}
		rt.Must(t, plain.Publish(name, "n."+strconv.Itoa(n), true, false, amqp.Publishing{MessageId: strconv.Itoa(n), Body: []byte(body)}))
	}
	wantDead := total / 20 * len(causeOf)
	rt.AwaitDepth(t, b, name+".dlq", wantDead)
	rt.Eventually(t, "every attempt is made", func() bool {
		mu.Lock()
		defer mu.Unlock()
		return calls >= wantCalls
	})
	rt.Must(t, stop())

	for n := range total {
		want := []int{1, 2, 3}[:max(attemptsOf[n%20], 1)]
		if n%20 == garbled {
			want = nil
		}
		if fmt.Sprint(attempts[n]) != fmt.Sprint(want) {
			t.Fatalf("message %d had attempts %v, want %v", n, attempts[n], want)
		}
	}
	seen := map[int]bool{}
	for _, m := range rt.Take(t, b, name+".dlq", wantDead) {
		n, _ := strconv.Atoi(m.ID)
		cause, _ := m.Headers[broker.HeaderException].(string)
		want, dies := causeOf[n%20]
		if seen[n] || !dies || !strings.Contains(cause, want) || m.Headers[broker.HeaderFailedAttempts] != int64(max(attemptsOf[n%20], 1)) {
			t.Fatalf("unexpected dead letter %d (seen before: %v): %v", n, seen[n], m.Headers)
		}
		seen[n] = true
	}
	rt.AwaitDepth(t, b, name, 0)
	rt.AwaitDepth(t, b, name+".dlq", 0)
}
