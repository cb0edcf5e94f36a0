package outbox_test

import (
	"context"
	"fmt"
	"log/slog"
	"strconv"
	"testing"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/outbox"
)

// BenchmarkRelay drains 10,000 messages with 1000 keys into a broker that costs
// nothing, beside 262,144 rows that should cost nothing either. The relay's
// queries were first planned, and the statistics taken, when the table was small.
func BenchmarkRelay(b *testing.B) {
	const backlog, doublings = 10_000, 18
	for _, dialect := range dialects {
		for _, beside := range []string{"nothing", "sent", "delayed", "held"} {
			b.Run(fmt.Sprint(dialect, "/", beside), func(b *testing.B) {
				d := open(b, dialect)
				box := d.box(outbox.Config{Logger: slog.New(slog.DiscardHandler)})
				box.commit(map[string][]*broker.Message{
					"sent":    {msg("seed", "0")},
					"delayed": {{ID: "seed", Delay: time.Hour}},
					"held":    {msg("bad", "blocked"), msg("seed", "blocked")},
				}[beside]...)
				drain := func(n int) {
					msgs := numbered("m", "", n)
					for i, m := range msgs {
						m.Type = strconv.Itoa(i % 1000)
					}
					box.commit(msgs...)
					ctx, done := context.WithCancel(b.Context())
					defer done()
					s := &sink{judge: func(m *broker.Message) error {
						if m.ID == "bad" {
							return broker.ErrInvalid
						}
						if m.ID != "seed" {
							if n--; n == 0 {
								done()
							}
						}
						return nil
					}}
					b.StartTimer()
					must(b, box.Relay(ctx, s))
					b.StopTimer()
				}
				for range 10 {
					drain(2)
				}
				d.exec(map[bool]string{false: "ANALYZE @outbox", true: "ANALYZE TABLE @outbox"}[dialect == outbox.MySQL])
				drain(2)
				const columns = "message_id, exchange, routing_key, ordering_key, properties, payload, size, status, created_at, updated_at, due_at, attempt_at"
				for range doublings {
					d.exec("INSERT INTO @outbox (" + columns + ") SELECT " + columns + " FROM @outbox WHERE message_id = 'seed'")
				}
				b.ResetTimer()
				for range b.N {
					drain(backlog)
				}
				b.ReportMetric(float64(backlog*b.N)/b.Elapsed().Seconds(), "messages/s")
			})
		}
	}
}
