package outbox_test

import (
	"context"
	"errors"
	"testing"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/outbox"
	"github.com/warren/warren/topology"
	"github.com/warren/warren/warrentest"
)

var errDeclined = errors.New("the card was declined")

func (b box) announce(ctx context.Context, m *warren.Message, cause error) error {
	return b.Publish(ctx, &broker.Message{RoutingKey: "failures", CorrelationID: m.ID, Body: []byte(cause.Error())})
}

func TestFailureEventGoesWithTheDeadLetter(t *testing.T) {
	warrentest.Run(t, warrentest.Memory, func(t *testing.T, mq *warrentest.Broker) {
		b := open(t, outbox.SQLite).box(outbox.Config{})
		b.SetMaxOpenConns(1)
		outages := 2
		r := warren.NewRouter(mq, topology.Config{Queues: map[string]topology.Queue{"q": {}, "failures": {}}}, warren.Logger(rabbittest.Logger(t)))
		r.Use(middleware.Standard(b.OnFailure(func(ctx context.Context, m *warren.Message, cause error) error {
			err := b.announce(ctx, m, cause)
			if outages--; outages >= 0 {
				return errors.New("the database is down")
			}
			return err
		}), middleware.Config{Exceptions: []middleware.ExceptionHandler{middleware.LogException(rabbittest.Logger(t))}})...)
		r.Use(b.Deduplicate())
		r.HandleFunc("q", func(ctx context.Context, m *warren.Message) error {
			switch {
			case m.ID == "permanent":
				return errors.Join(b.effect(ctx, m), warren.Permanent(errDeclined))
			case m.ID == "exhausted" || m.Attempt < 5:
				return errDeclined
			}
			return nil
		})
		r.Go(func(ctx context.Context) error { return b.Relay(ctx, mq) })
		mq.Start(r)

		mq.Send(msg("permanent", ""))
		mq.Send(msg("exhausted", ""), msg("recovers", ""))
		mq.Send(msg("permanent", "")) // as a replay would
		events := mq.Published()
		if len(events) != 2 || events[0].CorrelationID != "permanent" || events[1].CorrelationID != "exhausted" || string(events[1].Body) != errDeclined.Error() {
			t.Errorf("the events are %+v", events)
		}
		if n := len(mq.DeadLettered("q")); n != 3 {
			t.Errorf("%d dead letters, want 3", n)
		}
	})
}

// The process dies after the event is committed, and before the dead letter is sent.
func TestAnnouncedFailureIsFinalButCanBeReplayed(t *testing.T) {
	each(t, func(t *testing.T, d *database) {
		b := d.box(outbox.Config{})
		deliver := func(redelivered bool, result error) error {
			h := middleware.Exceptions(b.OnFailure(b.announce))(b.Deduplicate()(failWith(result)))
			return h.Handle(t.Context(), &warren.Message{Queue: "q", ID: "a", Redelivered: redelivered})
		}
		for _, err := range []error{deliver(false, warren.Permanent(errDeclined)), deliver(true, nil)} {
			if !warren.OutcomeOf(err).Permanent || err.Error() != errDeclined.Error() {
				t.Errorf("got %v", err)
			}
		}
		must(t, deliver(false, nil))
		b.expectEffects(1)
	})
}

func TestFailureEventThatCanNeverBeWrittenDoesNotKeepTheMessage(t *testing.T) {
	b := open(t, outbox.SQLite).box(outbox.Config{})
	for name, f := range map[string]middleware.ExceptionHandler{
		"permanent": func(context.Context, *warren.Message, error) error { return warren.Permanent(errDeclined) },
		"invalid":   func(ctx context.Context, _ *warren.Message, _ error) error { return b.Publish(ctx, nil) },
		"panic":     func(context.Context, *warren.Message, error) error { panic("a bug") },
	} {
		result := warrentest.Handle(t, failWith(errDeclined), msg(name, ""), middleware.Exceptions(b.OnFailure(f)))
		if result.Action != warren.ActionDeadLetter {
			t.Errorf("%s: the outcome is %v", name, result.Action)
		}
	}
}

func TestEachOfSeveralFailureFunctionsCommitsOnce(t *testing.T) {
	b := open(t, outbox.SQLite).box(outbox.Config{})
	for range 2 {
		chain := middleware.Standard(b.OnFailure(b.announce), b.OnFailure(b.announce))
		warrentest.Handle(t, failWith(warren.Permanent(errDeclined)), msg("a", ""), chain...)
		b.expectEffects(2)
	}
}
