package middleware_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/brokerkit"
	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/middleware"
)

var errDeclined = errors.New("declined")

func through(ctx context.Context, mw []warren.Middleware, m *warren.Message, f warren.HandlerFunc) warren.Outcome {
	var h warren.Handler = f
	for _, mw := range slices.Backward(mw) {
		h = mw(h)
	}
	return warren.OutcomeOf(h.Handle(ctx, m))
}

func returning(err error) warren.HandlerFunc {
	return func(context.Context, *warren.Message) error { return err }
}

func TestRetrySchedule(t *testing.T) {
	for i, tc := range []struct {
		policy middleware.RetryPolicy
		err    error
		want   string
	}{
		{middleware.RetryPolicy{}, errDeclined, "[1s 2s 4s 8s dead-letter]"},
		{middleware.RetryPolicy{MaxAttempts: 7}, errDeclined, "[1s 2s 4s 8s 10s 10s dead-letter]"},
		{middleware.RetryPolicy{MaxAttempts: 4, Initial: time.Minute, Max: time.Hour, Multiplier: 10}, errDeclined, "[1m0s 10m0s 1h0m0s dead-letter]"},
		{middleware.RetryPolicy{MaxAttempts: 2, Initial: time.Minute}, errDeclined, "[1m0s dead-letter]"},
		{middleware.RetryPolicy{MaxAttempts: 1}, errDeclined, "[dead-letter]"},
		{middleware.RetryPolicy{MaxAttempts: 3}, warren.RetryAfter(errDeclined, time.Hour), "[1h0m0s 1h0m0s dead-letter]"},
		{middleware.RetryPolicy{If: func(err error) bool { return !errors.Is(err, errDeclined) }}, errDeclined, "[dead-letter]"},
		{middleware.RetryPolicy{}, warren.Permanent(errDeclined), "[dead-letter]"},
		{middleware.RetryPolicy{}, warren.Requeue(errDeclined), "[requeue]"},
		{middleware.RetryPolicy{}, warren.Discard(errDeclined), "[discard]"},
	} {
		var got []any
		for attempt := 1; ; attempt++ {
			o := through(t.Context(), middleware.Standard(tc.policy), &warren.Message{Attempt: attempt}, returning(tc.err))
			if o.Action != warren.ActionRetry {
				got = append(got, o.Action)
				break
			}
			got = append(got, o.Delay)
		}
		if fmt.Sprint(got) != tc.want {
			t.Errorf("case %d: got %v, want %s", i, got, tc.want)
		}
	}
}

func TestARoutesOwnRetryPolicyDecides(t *testing.T) {
	for _, outer := range []middleware.RetryPolicy{{}, {InPlace: true}} {
		synctest.Test(t, func(t *testing.T) {
			chain := append(middleware.Standard(outer), middleware.Retry(middleware.RetryPolicy{MaxAttempts: 8, Initial: time.Minute}))
			for _, err := range []error{errDeclined, warren.RetryAfter(errDeclined, time.Minute)} {
				for attempt := 1; attempt <= 8; attempt++ {
					want := "retry 1m0s"
					if attempt == 8 {
						want = "dead-letter 0s"
					}
					o := through(t.Context(), chain, &warren.Message{Attempt: attempt}, returning(err))
					if got := fmt.Sprint(o.Action, o.Delay); got != want {
						t.Errorf("inside %+v, attempt %d: got %s, want %s", outer, attempt, got, want)
					}
				}
			}
		})
	}
}

func TestJitterStaysInItsBounds(t *testing.T) {
	delays := map[time.Duration]bool{}
	for range 200 {
		d := through(t.Context(), middleware.Standard(middleware.RetryPolicy{Jitter: 0.5}), &warren.Message{Attempt: 4}, returning(errDeclined)).Delay
		if delays[d] = true; d < 4*time.Second || d > 10*time.Second {
			t.Fatal(d)
		}
	}
	if len(delays) < 50 {
		t.Errorf("only %d different delays", len(delays))
	}
}

func TestRetryInPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var got []string
		start := time.Now()
		o := through(t.Context(), middleware.Standard(middleware.RetryPolicy{InPlace: true}), &warren.Message{Attempt: 1, Body: []byte("a")},
			func(_ context.Context, m *warren.Message) error {
				got = append(got, fmt.Sprintf("%d%s@%v", m.Attempt, m.Body, time.Since(start)))
				m.Body[0] = 'X'
				return errDeclined
			})
		if fmt.Sprint(got) != "[1a@0s 2a@1s 3a@3s 4a@7s 5a@15s]" || o.Action != warren.ActionDeadLetter || o.Headers[broker.HeaderFailedAttempts] != int64(5) {
			t.Errorf("%v, %+v", got, o)
		}
	})
}

func TestDeadLetterRecordsTheCause(t *testing.T) {
	last, chain := &warren.Message{Attempt: 5}, middleware.Standard()
	h := through(t.Context(), chain, last, returning(fmt.Errorf("charging: %w", errDeclined))).Headers
	if _, err := time.Parse("Mon Jan 02 15:04:05 MST 2006", h["x-recover-time"].(string)); err != nil ||
		h["x-exception-message"] != "charging: declined" || h["x-exception-root-cause-message"] != "declined" ||
		h["x-exception-stacktrace"] != "*fmt.wrapError: charging: declined\nCaused by: *errors.errorString: declined" {
		t.Errorf("%q", h)
	}

	h = through(t.Context(), chain, last, func(context.Context, *warren.Message) error { panic("boom") }).Headers
	if h["x-exception-message"] != "panic: boom" || !strings.Contains(h["x-exception-stacktrace"].(string), "standard_test.go") {
		t.Errorf("%q", h)
	}

	for name, value := range through(t.Context(), chain, last, returning(errors.New(strings.Repeat("é\xff", 1<<20)))).Headers {
		if text := value.(string); len(text) > 16<<10 || !utf8.ValidString(text) {
			t.Errorf("%s is %d bytes", name, len(text))
		}
	}

	if o := through(t.Context(), chain, last, returning((*fs.PathError)(nil))); o.Action != warren.ActionDeadLetter {
		t.Errorf("a nil pointer as the error: %+v", o)
	}
	if o := through(t.Context(), middleware.Standard(middleware.Config{RejectFailures: true}), last, returning(errDeclined)); o.Action != warren.ActionReject {
		t.Errorf("%+v", o)
	}
}

func TestExceptionHandlersRunInOrderOnFinalFailureOnly(t *testing.T) {
	var calls []string
	var logged bytes.Buffer
	handler := func(name string, then func() error) middleware.ExceptionHandler {
		return func(_ context.Context, m *warren.Message, cause error) error {
			calls = append(calls, name+" "+m.ID+" "+cause.Error())
			return then()
		}
	}
	chain := middleware.Standard(middleware.Config{Exceptions: []middleware.ExceptionHandler{
		handler("panics", func() error { panic("boom") }),
		handler("fails", func() error { return warren.Discard(nil) }),
		middleware.LogException(slog.New(slog.NewTextHandler(&logged, nil))),
	}})
	through(t.Context(), chain, &warren.Message{ID: "retried", Attempt: 4}, returning(errDeclined))
	stopped, cancel := context.WithCancelCause(t.Context())
	cancel(warren.ErrDrainTimeout)
	through(stopped, chain, &warren.Message{ID: "cut short", Attempt: 5}, returning(errDeclined))
	o := through(t.Context(), chain, &warren.Message{ID: "m", Attempt: 5, Body: []byte("secret")}, returning(errDeclined))
	if fmt.Sprint(calls) != "[panics m declined fails m declined]" || o.Action != warren.ActionDeadLetter {
		t.Errorf("%q, %v", calls, o.Action)
	}
	if log := logged.String(); !strings.Contains(log, "error=declined") || strings.Contains(log, "secret") {
		t.Error(log)
	}
}

func TestCorrelationAndInfoReachTheLogAndWhatIsPublished(t *testing.T) {
	var sent []*warren.Message
	_, out := brokerkit.Apply(broker.PublisherFunc(func(_ context.Context, msgs ...*warren.Message) error {
		sent = append(sent, msgs...)
		return nil
	}), broker.Use(middleware.Outgoing(middleware.Config{Info: map[string]string{"service": "billing"}})...))

	for want, m := range map[string]*warren.Message{
		"property": {CorrelationID: "property", Headers: map[string]any{}},
		"header":   {Headers: map[string]any{"correlation-id": "header"}},
		"id":       {ID: "id", Headers: map[string]any{"correlation-id": 5}},
	} {
		var logged bytes.Buffer
		m.Headers["info"], sent = map[string]any{"service": "shop"}, nil
		own := &warren.Message{RoutingKey: "next"}
		through(t.Context(), middleware.Standard(), m, func(ctx context.Context, _ *warren.Message) error {
			slog.New(middleware.LogHandler(slog.NewJSONHandler(&logged, nil))).InfoContext(ctx, "hello")
			rt.Must(t, out.Publish(ctx, own))
			return nil
		})
		var record struct {
			CorrelationID string `json:"correlation_id"`
			Info          map[string]string
		}
		rt.Must(t, json.Unmarshal(logged.Bytes(), &record))
		if record.CorrelationID != want || record.Info["service"] != "shop" {
			t.Errorf("log: %s", &logged)
		}
		if got := sent[0]; got.CorrelationID != want || got.Headers["correlation-id"] != want || got.Headers["info"].(map[string]any)["service"] != "billing" {
			t.Errorf("published: %+v", got)
		}
		if !reflect.DeepEqual(own, &warren.Message{RoutingKey: "next"}) {
			t.Errorf("the caller's message was changed: %+v", own)
		}
	}
}

func TestConfigFromEnv(t *testing.T) {
	t.Setenv("WARREN_RETRY_MAX_ATTEMPTS", "3")
	t.Setenv("WARREN_RETRY_INITIAL", "250ms")
	t.Setenv("WARREN_INFO_HEADERS", "team=billing, docs=http://wiki/a")
	got, err := middleware.FromEnv(t.Context())
	rt.Must(t, err)
	want := middleware.Config{
		Retry: middleware.RetryPolicy{MaxAttempts: 3, Initial: 250 * time.Millisecond}, Info: map[string]string{"team": "billing", "docs": "http://wiki/a"},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%+v", got)
	}
	t.Setenv("WARREN_RETRY_JITTER", "20")
	if _, err := middleware.FromEnv(t.Context()); !strings.Contains(fmt.Sprint(err), "Jitter") {
		t.Error(err)
	}
}

func ExampleRetry() {
	h := middleware.Retry(middleware.RetryPolicy{MaxAttempts: 3})(warren.HandlerFunc(func(context.Context, *warren.Message) error {
		return errors.New("the bank is closed")
	}))
	for attempt := 1; attempt <= 3; attempt++ {
		o := warren.OutcomeOf(h.Handle(context.Background(), &warren.Message{Attempt: attempt}))
		fmt.Println(o.Action, o.Delay)
	}
	// Output:
	// retry 1s
	// retry 2s
	// dead-letter 0s
}
