package middleware_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/broker/memory"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/topology"
)

// routerLog returns what a router with two routes logs while one message fails for good.
func routerLog(t *testing.T, outgoing []broker.PublishMiddleware, chain []warren.Middleware) string {
	t.Helper()
	var logged strings.Builder
	synctest.Test(t, func(t *testing.T) {
		b := memory.New(broker.Use(outgoing...))
		defer b.Close()
		r := warren.NewRouter(b, topology.Config{Queues: map[string]topology.Queue{"a": {}, "b": {}}},
			warren.Logger(slog.New(middleware.LogHandler(slog.NewTextHandler(&logged, nil)))))
		r.Use(chain...)
		for _, queue := range []string{"a", "b"} {
			r.HandleFunc(queue, func(context.Context, *warren.Message) error { return warren.Permanent(errDeclined) })
		}
		stop := rabbittest.Run(t, r)
		rabbittest.Must(t, b.Publish(t.Context(), &warren.Message{RoutingKey: "a"}))
		rabbittest.AwaitDepth(t, b, "a.dlq", 1)
		rabbittest.Must(t, stop())
	})
	return logged.String()
}

func TestBeginnersMistakesGetOneLineEach(t *testing.T) {
	const noRetries, noOutgoing = "no route has retry middleware", "Standard is used without Outgoing"
	for name, c := range map[string]struct {
		outgoing []broker.PublishMiddleware
		chain    []warren.Middleware
		want     string
	}{
		"nothing":          {want: noRetries},
		"no retries":       {middleware.Outgoing(), []warren.Middleware{middleware.Recover()}, noRetries},
		"no Outgoing":      {nil, middleware.Standard(), noOutgoing},
		"other middleware": {[]broker.PublishMiddleware{middleware.SendInfo(map[string]string{"a": "b"})}, middleware.Standard(), noOutgoing},
		"both":             {middleware.Outgoing(), middleware.Standard(), ""},
		"one attempt":      {nil, []warren.Middleware{middleware.Retry(middleware.RetryPolicy{MaxAttempts: 1})}, ""},
	} {
		logged := routerLog(t, c.outgoing, c.chain)
		if strings.Count(logged, "level=WARN") != min(len(c.want), 1) || !strings.Contains(logged, c.want) {
			t.Errorf("%s: want only the warning %q in:\n%s", name, c.want, logged)
		}
	}
}

func TestExceptionsAreLoggedWhereTheRouterLogs(t *testing.T) {
	failing := func(context.Context, *warren.Message, error) error { return errors.New("the pager is down") }
	logged := routerLog(t, nil, []warren.Middleware{middleware.Exceptions(middleware.LogException(nil), failing)})
	for _, want := range []string{`msg="warren: message failed" queue=a message_id=`, `msg="warren: exception handler 2 failed" queue=a message_id=`} {
		if !strings.Contains(logged, want) {
			t.Errorf("want %q in:\n%s", want, logged)
		}
	}
	for line := range strings.Lines(logged) {
		if strings.Count(line, " queue=") > 1 {
			t.Errorf("the queue is named twice in %s", line)
		}
	}
}
