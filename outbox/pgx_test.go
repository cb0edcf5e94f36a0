package outbox_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/outbox"
	"github.com/warren/warren/outbox/pgxoutbox"
)

// The modes other than the default are those used behind PgBouncer.
func TestOnPgx(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"cache_statement", "exec", "simple_protocol"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			d, ctx := open(t, outbox.PostgreSQL), t.Context()
			pool, err := pgxpool.New(ctx, d.dsn+"&default_query_exec_mode="+mode)
			must(t, err)
			t.Cleanup(pool.Close)
			native, err := pgxoutbox.New(pool, outbox.Config{
				Prefix: d.prefix, Isolation: sql.LevelRepeatableRead, OrderBy: func(m *broker.Message) string { return m.Type },
			})
			must(t, err)
			must(t, native.Migrate(ctx))
			if err := native.Relay(ctx, native); err == nil {
				t.Error("the outbox relays to itself")
			}

			undo := errors.New("undo")
			for _, end := range []error{undo, nil} {
				if err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
					return errors.Join(end, native.Publish(native.WithTx(ctx, tx), msg("bad", "k"), msg("a", "k"),
						scheduled("timeout", "k", time.Hour), scheduled("soon", "k", time.Microsecond)))
				}); !errors.Is(err, end) {
					t.Fatal(err)
				}
			}

			h := middleware.Exceptions(native.OnFailure(func(ctx context.Context, _ *warren.Message, _ error) error {
				return native.Publish(ctx, msg("failure", "k"))
			}))(native.Deduplicate()(warren.HandlerFunc(func(ctx context.Context, m *warren.Message) error {
				var level string
				must(t, native.Tx(ctx).QueryRow(ctx, "SHOW transaction_isolation").Scan(&level))
				inTime, err := native.Cancel(ctx, "timeout")
				must(t, errors.Join(err, native.Publish(ctx, msg(fmt.Sprint(level, " ", inTime), "k"))))
				if m.Type == "declined" {
					return errDeclined
				}
				return nil
			})))
			for _, kind := range []string{"declined", "declined", "paid", "paid", "shipped"} {
				if err := h.Handle(ctx, &warren.Message{Queue: "q", ID: "7", Type: kind, Redelivered: true}); (err != nil) != (kind == "declined") {
					t.Errorf("%s: %v", kind, err)
				}
			}

			b, s := box{native.Outbox, d}, new(sink).reject(broker.ErrInvalid, "bad")
			b.relay(s)
			b.await(outbox.Stats{Failed: 1, Held: 5})
			_, err = native.Discard(ctx, b.failures()[0].Row)
			must(t, err)
			b.await(outbox.Stats{})
			s.expect(t, "a", "failure", "repeatable read true", "repeatable read false", "soon")
		})
	}
}
