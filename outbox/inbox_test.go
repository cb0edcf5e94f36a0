package outbox_test

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/outbox"
	"github.com/warren/warren/topology"
	"github.com/warren/warren/warrentest"
)

func TestEventsThatShareAnIDAreEachHandledOnce(t *testing.T) {
	each(t, func(t *testing.T, d *database) {
		b := d.box(outbox.Config{KindOf: func(m *broker.Message) string { return m.AppID }})
		events := []warren.Message{
			{Exchange: "orders", RoutingKey: "order.placed"},
			{Exchange: "orders", RoutingKey: "order.approved"},
			{Exchange: "invoices", RoutingKey: "order.approved"},
			{Exchange: "orders", RoutingKey: "order.placed", Type: "Amended"},
			{Exchange: "orders", RoutingKey: "order.placed", Headers: map[string]any{"__TypeId__": "com.shop.Amended"}},
			{Exchange: "orders", RoutingKey: "order.placed", AppID: "returns"},
			{RoutingKey: "q"},
		}
		for range 2 {
			for _, m := range events {
				m.Queue, m.ID = "q", "order-7"
				must(t, b.Deduplicate()(warren.HandlerFunc(b.effect)).Handle(t.Context(), &m))
			}
			b.expectEffects(len(events))
		}
	})
}

// A release that hashed the kind in another way would handle every repeat again.
func TestKindIsStoredAsEver(t *testing.T) {
	b := open(t, outbox.SQLite).box(outbox.Config{})
	must(t, b.Deduplicate()(failWith(nil)).Handle(t.Context(), &warren.Message{Queue: "q", ID: "7", Exchange: "e", RoutingKey: "r", Type: "t"}))
	if b.count("@inbox WHERE queue = 'q' AND message_id = '7' AND kind = '385b0b0fe3e15195a85803a519bc44a1'") != 1 {
		t.Error("the stored record has changed")
	}
}

func TestLaterEventOutlastsTheRecordOfTheFirst(t *testing.T) {
	each(t, func(t *testing.T, d *database) {
		deliver := func(key string) {
			b := d.box(outbox.Config{}) // a new one tidies after its first message
			must(t, b.Deduplicate()(warren.HandlerFunc(b.effect)).Handle(t.Context(), &warren.Message{Queue: "q", ID: "7", Exchange: "e", RoutingKey: key}))
		}
		deliver("placed")
		d.exec("UPDATE @inbox SET created_at = '2001-01-01 00:00:00'")
		deliver("approved")
		deliver("approved")
		d.box(outbox.Config{}).expectEffects(2)
	})
}

// consume runs an instance of a service that has these queues, all bound to the
// exchange "orders", and counts what it handles.
func (d *database) consume(mq *warrentest.Broker, handled *atomic.Int32, queues map[string]topology.Queue) (stop func()) {
	c := topology.Config{Exchanges: map[string]topology.Exchange{"orders": {}}, Queues: queues, Bindings: map[string]topology.Binding{}}
	for id := range queues {
		c.Bindings[id] = topology.Binding{Exchange: "orders", Queue: id, RoutingKey: "#"}
	}
	r := warren.NewRouter(mq, c)
	r.Use(d.box(outbox.Config{}).Deduplicate())
	for id := range queues {
		r.HandleFunc(id, func(context.Context, *warren.Message) error {
			handled.Add(1)
			return nil
		})
	}
	return mq.Start(r)
}

func TestWhichQueuesShareRecords(t *testing.T) {
	type queues = map[string]topology.Queue
	for name, c := range map[string]struct {
		instances []queues
		want      int32
	}{
		"a queue that is renamed":        {[]queues{{"payments": {}}, {"payments": {Name: "payments.v2"}}}, 1},
		"a queue that is renamed again":  {[]queues{{"payments": {Name: "payments.v2"}}, {"payments": {Name: "payments.v3"}}}, 1},
		"two queues":                     {[]queues{{"payments": {}, "audit": {}}}, 2},
		"an id that names another queue": {[]queues{{"orders": {Name: "billing"}, "audit": {Name: "orders"}}}, 2},
		"a queue for each instance":      {[]queues{{"cache": {Name: "a", Exclusive: new(true)}}, {"cache": {Name: "b", Exclusive: new(true)}}}, 2},
		"a queue whose id has changed":   {[]queues{{"payments": {}}, {"pay": {Name: "payments"}}}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, func(t *testing.T, d *database) {
				mq := warrentest.New(t)
				var handled atomic.Int32
				for _, queues := range c.instances {
					d.consume(mq, &handled, queues)
				}
				order := &broker.Message{Exchange: "orders", RoutingKey: "order.placed", ID: "7"}
				if mq.Send(order, order, order); handled.Load() != c.want {
					t.Errorf("the order was handled %d times, want %d", handled.Load(), c.want)
				}
			})
		})
	}
}

// During a rolling deploy, the first release writes and looks for the queue's name and the id alone.
func TestRecordsAreSharedWithTheFirstRelease(t *testing.T) {
	each(t, func(t *testing.T, d *database) {
		mq := warrentest.New(t)
		var handled atomic.Int32
		d.consume(mq, &handled, map[string]topology.Queue{"payments": {Name: "payments.v2"}})
		d.exec("INSERT INTO @inbox (queue, message_id, created_at) VALUES ('payments', 'a', '2999-01-01'), ('payments.v2', 'b', '2999-01-01')")
		for _, id := range []string{"a", "b", "c"} {
			mq.Send(&broker.Message{Exchange: "orders", RoutingKey: "order.placed", ID: id})
		}
		if n := d.count("@inbox WHERE message_id = 'c' AND queue IN ('payments', 'payments.v2')"); handled.Load() != 1 || n != 2 {
			t.Errorf("%d were handled, want only the new one, which has %d of 2 records", handled.Load(), n)
		}
	})
}
