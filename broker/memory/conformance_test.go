package memory_test

// The conformance suite: every test here runs on both brokers.

import (
	"context"
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/topology"
)

func (r rig) equal(got, want any) {
	r.Helper()
	if !reflect.DeepEqual(got, want) {
		r.Fatalf("\n got %#v\nwant %#v", got, want)
	}
}

func TestMessageArrivesAsSent(t *testing.T) {
	forBothTypes(t, func(r rig, kind topology.QueueType) {
		q, at := r.queue(kind, nil), time.Unix(1_700_000_000, 999_000_000)
		sent := &broker.Message{
			RoutingKey: q, ID: "a", Timestamp: at, CorrelationID: "c", Type: "t", ContentType: "text/plain",
			ContentEncoding: "gzip", ReplyTo: "r", AppID: "app", Priority: 3, Body: []byte("body"),
			TTL: time.Hour + 1, Transient: true, AllowUnroutable: true, Attempt: 7, Redelivered: true,
			Headers: table{
				"int": 1 << 40, "int8": int8(-1), "byte": uint8(200), "uint32": uint32(7), "float": float32(1.5),
				"nil": nil, "bytes": []byte{0}, "time": at, "decimal": broker.Decimal{Scale: 2, Value: 199},
				"list": []string{"x"}, "table": map[string]time.Time{"at": at},
			},
		}
		r.publish(sent)
		sent.Body[0], sent.Headers["bytes"].([]byte)[0] = '!', '!'

		want, second := *sent, time.Unix(at.Unix(), 0)
		want.Body, want.Timestamp, want.TTL = []byte("body"), second, time.Hour+time.Millisecond
		want.Queue, want.Attempt, want.Redelivered, want.AllowUnroutable = q, 1, false, false
		want.Headers = table{
			"int": int64(1 << 40), "int8": int8(-1), "byte": uint8(200), "uint32": uint32(7), "float": float32(1.5),
			"nil": nil, "bytes": []byte{0}, "time": second, "decimal": broker.Decimal{Scale: 2, Value: 199},
			"list": []any{"x"}, "table": table{"at": second},
		}
		r.equal(r.holds(q, "a")[0], &want)
	})
}

func TestBareMessageGetsIDAndTimestamp(t *testing.T) {
	onBoth(t, func(r rig) {
		q, sent := r.queue(topology.Classic, nil), &broker.Message{Headers: table{}}
		sent.RoutingKey = q
		r.publish(sent)
		got := rabbittest.Take(r.T, r, q, 1)[0]
		if got.ID == "" || time.Since(got.Timestamp) > time.Minute || sent.ID != "" {
			r.Fatalf("sent %+v, got %+v", sent, got)
		}
		r.equal(got.Headers, table{})
		r.equal(len(got.Body), 0)
	})
}

func TestPublishMiddlewareWrapsEveryMessage(t *testing.T) {
	stamp := broker.Use(func(next broker.Publisher) broker.Publisher {
		return broker.PublisherFunc(func(ctx context.Context, msgs ...*broker.Message) error {
			m := *msgs[0]
			m.AppID = "stamped"
			return next.Publish(ctx, &m)
		})
	})
	onBoth(t, func(r rig) {
		q := r.queue(topology.Classic, nil)
		r.put(q, "a")
		r.equal(r.holds(q, "a")[0].AppID, "stamped")
	}, stamp)
}

func TestExchangeTypes(t *testing.T) {
	type binding struct {
		key  string
		args table
		gets string
	}
	messages := []broker.Message{
		{ID: "a", RoutingKey: "order.new", Headers: table{"size": int8(1), "zone": "eu"}},
		{ID: "b", RoutingKey: "order.new.eu", Headers: table{"size": 2, "zone": []byte("eu"), "x-tag": true}},
		{ID: "c", RoutingKey: "order", Headers: table{"size": 1.0, "zone": []string{"eu"}}},
		{ID: "d", RoutingKey: ""},
	}
	for kind, bindings := range map[topology.ExchangeType][]binding{
		topology.Direct: {{key: "order", gets: "c"}, {key: "order.*"}, {key: "", gets: "d"}},
		topology.Fanout: {{key: "ignored", gets: "abcd"}},
		topology.Topic: {
			{key: "order.*", gets: "a"}, {key: "order.#", gets: "abc"}, {key: "#", gets: "abcd"},
			{key: "*", gets: "c"}, {key: "#.eu", gets: "b"}, {key: "", gets: "d"},
		},
		topology.Headers: {
			{gets: "abcd"},
			{args: table{"x-match": "any"}},
			{args: table{"size": 1, "zone": "eu"}, gets: "a"},
			{args: table{"x-match": "any", "size": 1, "zone": "eu"}, gets: "ab"},
			{args: table{"size": nil}, gets: "abc"},
			{args: table{"zone": []string{"eu"}}, gets: "c"},
			{args: table{"x-tag": true}, gets: "abcd"},
			{args: table{"x-match": "all-with-x", "x-tag": true}, gets: "b"},
			{args: table{"x-match": "any-with-x", "x-tag": true, "size": float32(1)}, gets: "bc"},
		},
	} {
		t.Run(string(kind), func(t *testing.T) {
			onBoth(t, func(r rig) {
				exchange := r.exchange(kind, nil)
				var queues []string
				for _, b := range bindings {
					queues = append(queues, r.bound(exchange, b.key, b.args))
				}
				for _, m := range messages {
					m.Exchange, m.AllowUnroutable = exchange, true
					r.publish(&m)
				}
				for i, b := range bindings {
					r.Logf("binding %+v", b)
					r.holds(queues[i], b.gets)
				}
			})
		})
	}
}

func TestExchangeCycleDeliversOnce(t *testing.T) {
	onBoth(t, func(r rig) {
		first, second := r.exchange(topology.Fanout, nil), r.exchange(topology.Topic, nil)
		q := r.bound(second, "k.*", nil)
		for _, b := range []topology.BindingSpec{
			{Exchange: first, ToExchange: second}, {Exchange: second, ToExchange: first, RoutingKey: "#"},
			{Exchange: second, Queue: q, RoutingKey: "k.*"}, {Exchange: second, Queue: q, RoutingKey: "#.1"},
		} {
			r.must(r.Bind(r.Context(), b))
		}
		r.publish(&broker.Message{Exchange: first, RoutingKey: "k.1", ID: "a"})
		r.equal(r.holds(q, "a")[0].Exchange, first)
	})
}

func TestAlternateExchangeTakesWhatMatchesNothing(t *testing.T) {
	onBoth(t, func(r rig) {
		alternate := r.exchange(topology.Fanout, nil)
		exchange := r.exchange(topology.Direct, table{"alternate-exchange": alternate})
		known, rest := r.bound(exchange, "known", nil), r.bound(alternate, "", nil)
		r.publish(&broker.Message{Exchange: exchange, RoutingKey: "known", ID: "a"}, &broker.Message{Exchange: exchange, RoutingKey: "other", ID: "b"})
		r.holds(known, "a")
		r.holds(rest, "b")
	})
}

func TestCCAndBCCAddRoutingKeys(t *testing.T) {
	onBoth(t, func(r rig) {
		to, cc, bcc := r.queue(topology.Classic, nil), r.queue(topology.Classic, nil), r.queue(topology.Classic, nil)
		r.publish(&broker.Message{RoutingKey: to, ID: "a", Headers: table{"CC": []string{cc, to}, "BCC": []string{bcc}}})
		for _, q := range []string{to, cc, bcc} {
			m := r.holds(q, "a")[0]
			r.equal(m.RoutingKey, to)
			r.equal(m.Headers, table{"CC": []any{cc, to}})
		}
	})
}

func TestEachMessageFailsByItself(t *testing.T) {
	onBoth(t, func(r rig) {
		q, unbound, internal := r.queue(topology.Classic, nil), r.exchange(topology.Topic, nil), r.name()
		r.must(r.DeclareExchange(r.Context(), topology.ExchangeSpec{Name: internal, Type: topology.Fanout, Internal: true}))
		cases := []struct {
			m    *broker.Message
			want error
		}{
			{&broker.Message{RoutingKey: q, ID: "a"}, nil},
			{&broker.Message{RoutingKey: r.name()}, broker.ErrUnroutable},
			{&broker.Message{RoutingKey: r.name(), Delay: time.Second}, broker.ErrUnroutable},
			{&broker.Message{RoutingKey: r.name(), Delay: time.Second, AllowUnroutable: true}, nil},
			{&broker.Message{Exchange: unbound}, broker.ErrUnroutable},
			{&broker.Message{Exchange: unbound, AllowUnroutable: true}, nil},
			{&broker.Message{Exchange: r.name(), AllowUnroutable: true}, broker.ErrUnroutable},
			{&broker.Message{Exchange: internal}, topology.ErrAccessRefused},
			{&broker.Message{RoutingKey: q, UserID: "somebody else"}, broker.ErrInvalid},
			{&broker.Message{RoutingKey: q, Body: make([]byte, 101)}, broker.ErrInvalid},
			{&broker.Message{RoutingKey: q, Headers: table{"f": func() {}}}, broker.ErrInvalid},
			{&broker.Message{RoutingKey: strings.Repeat("k", 256)}, broker.ErrInvalid},
			{nil, broker.ErrInvalid},
			{&broker.Message{RoutingKey: q, ID: "b"}, nil},
		}
		var msgs []*broker.Message
		for _, c := range cases {
			msgs = append(msgs, c.m)
		}
		for i, err := range broker.Errors(r.Publish(r.Context(), msgs...), len(msgs)) {
			if !errors.Is(err, cases[i].want) || errors.Is(err, broker.ErrOutcomeUnknown) {
				r.Errorf("message %d: got %v, want %v", i, err, cases[i].want)
			}
		}
		r.holds(q, "ab")
		r.must(r.CheckPublish(r.Context(), unbound, "k"))
		r.is(r.CheckPublish(r.Context(), r.name(), "k"), broker.ErrUnroutable)
		r.is(r.CheckPublish(r.Context(), internal, "k"), topology.ErrAccessRefused)
	}, broker.Config{MaxBodySize: 100})
}

func TestWindowBoundsUnsettledDeliveries(t *testing.T) {
	forBothTypes(t, func(r rig, kind topology.QueueType) {
		q := r.queue(kind, nil)
		r.put(q, "abcdefg")
		s := r.subscribe(q, 2)
		held := s.gets("ab")
		r.depth(q, 5)
		s.settle(broker.Ack, held[1], held[1])
		s.gets("c")
		r.depth(q, 4)
		s.Resize(4)
		rabbittest.Eventually(r.T, "the window has grown", func() bool { return s.Window() == 4 })
		s.gets("defg") // the two that it holds do not count
		r.equal(s.Replaced(), 1)
	})
}

func TestConsumersTakeTurns(t *testing.T) {
	forBothTypes(t, func(r rig, kind topology.QueueType) {
		q := r.queue(kind, nil)
		first, second := r.subscribe(q, 10), r.subscribe(q, 10)
		r.put(q, "abcd")
		first.gets("ac")
		second.gets("bd")
		state, err := r.InspectQueue(r.Context(), q)
		r.must(err)
		r.equal(state, topology.QueueState{Consumers: 2})
	})
}

func TestStandbyTakesOverFromSingleActiveConsumer(t *testing.T) {
	forBothTypes(t, func(r rig, kind topology.QueueType) {
		q := r.queue(kind, table{"x-single-active-consumer": true})
		active, standby := r.subscribe(q, 10), r.subscribe(q, 10)
		r.put(q, "abc")
		active.settle(broker.Ack, active.gets("abc")[0])
		active.close()
		standby.gets("bc")
	})
}

func TestReturnedMessagesComeFirstAndAreCounted(t *testing.T) {
	forBothTypes(t, func(r rig, kind topology.QueueType) {
		q := r.queue(kind, map[topology.QueueType]table{topology.Quorum: {"x-delivery-limit": 20}}[kind])
		r.publish(&broker.Message{RoutingKey: q, ID: "a", Body: []byte("body"), Headers: table{"h": "kept"}})
		r.put(q, "bc")
		s := r.subscribe(q, 2)
		first := s.gets("ab")[0]
		first.Body[0], first.Headers["h"] = '!', "changed"
		s.settle(broker.Requeue, first)
		s.gets("a")
		s.close()
		r.depth(q, 3)

		got := map[string][2]any{}
		s = r.subscribe(q, 3)
		for _, d := range s.gets(map[topology.QueueType]string{topology.Classic: "abc", topology.Quorum: "bac"}[kind]) {
			if got[d.ID] = [2]any{d.Redelivered, d.Returns}; d.ID == "a" {
				r.equal([]any{string(d.Body), d.Headers}, []any{"body", table{"h": "kept"}})
			}
		}
		want := map[string][2]any{"a": {true, 2}, "b": {true, 1}, "c": {false, 0}}
		if kind == topology.Classic {
			want["a"], want["b"] = [2]any{true, 0}, [2]any{true, 0}
		}
		r.equal(got, want)
	})
}

func TestDeliveryLimit(t *testing.T) {
	for name, c := range map[string]struct {
		args       table
		deliveries int
	}{"stated": {table{"x-delivery-limit": 2}, 3}, "default": {nil, 21}} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, func(r rig) {
				if c.args == nil && r.before4() {
					r.Skip("there is no default limit before RabbitMQ 4")
				}
				q, dead := r.deadLettering(topology.Quorum, c.args)
				r.put(q, "a")
				s := r.subscribe(q, 1)
				for i := range c.deliveries {
					d := s.gets("a")[0]
					r.equal(d.Returns, i)
					s.settle(broker.Requeue, d)
				}
				r.equal(r.holds(dead, "a")[0].Headers["x-first-death-reason"], "delivery_limit")
			})
		})
	}
}

func TestQuorumQueueWithoutLimitRequeuesAtTheBack(t *testing.T) {
	onBoth(t, func(r rig) {
		args := table{"x-delivery-limit": -1}
		if r.before4() {
			args = nil
		}
		q := r.queue(topology.Quorum, args)
		r.put(q, "abc")
		s := r.subscribe(q, 1)
		s.settle(broker.Requeue, s.gets("a")...)
		s.gets("b")
		s.close()
		r.holds(q, "bca")
	})
}

func TestPriorities(t *testing.T) {
	forBothTypes(t, func(r rig, kind topology.QueueType) {
		args, want := table{"x-max-priority": 6}, "cdfgebah"
		if kind == topology.Quorum {
			if args, want = nil, "cdaefbgh"; r.before4() {
				want = "abcdefgh"
			}
		}
		q := r.queue(kind, args)
		for i, priority := range []uint8{0, 4, 6, 9, 5, 7, 6, 0} {
			r.publish(&broker.Message{RoutingKey: q, ID: string(rune('a' + i)), Priority: priority})
		}
		r.holds(q, want)
	})
}

func TestRejectedMessageRecordsItsDeaths(t *testing.T) {
	forBothTypes(t, func(r rig, kind topology.QueueType) {
		work, exchange := r.name(), r.exchange(topology.Fanout, nil)
		waiting := r.queue(kind, table{"x-message-ttl": 1, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": work})
		r.must(r.DeclareQueue(r.Context(), queueSpec(work, kind, table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": waiting})))
		r.must(r.Bind(r.Context(), topology.BindingSpec{Exchange: exchange, Queue: work}))
		r.publish(&broker.Message{Exchange: exchange, RoutingKey: "key", ID: "a", TTL: time.Hour, Headers: table{"CC": []string{"cc"}}})
		s := r.subscribe(work, 1)
		s.settle(broker.Reject, s.gets("a")...)
		s.settle(broker.Reject, s.gets("a")...)

		m := s.gets("a")[0].Message
		r.equal(deaths(&m), []table{
			{"queue": waiting, "reason": "expired", "count": int64(2), "exchange": "", "routing-keys": []any{waiting}},
			{"queue": work, "reason": "rejected", "count": int64(2), "exchange": exchange, "routing-keys": []any{"key", "cc"}, "original-expiration": "3600000"},
		})
		delete(m.Headers, "x-death")
		r.equal(m.Headers, table{
			"x-first-death-queue": work, "x-first-death-reason": "rejected", "x-first-death-exchange": exchange,
			"x-last-death-queue": waiting, "x-last-death-reason": "expired", "x-last-death-exchange": "",
			"CC": []any{"cc"},
		})
		r.equal([]any{m.Exchange, m.RoutingKey, m.TTL}, []any{"", work, time.Duration(0)})
		r.equal(m.Redelivered, kind == topology.Quorum && !r.before4()) // its rejections travel with it
	})
}

func TestMessagesExpireAtTheHead(t *testing.T) {
	forBothTypes(t, func(r rig, kind topology.QueueType) {
		q, dead := r.deadLettering(kind, table{"x-message-ttl": 400})
		start := time.Now()
		r.publish(&broker.Message{RoutingKey: q, ID: "a", TTL: time.Hour}, &broker.Message{RoutingKey: q, ID: "b", TTL: time.Millisecond})
		r.equal(r.subscribe(dead, 2).gets("ab")[0].Headers["x-first-death-reason"], "expired")
		if took := time.Since(start); took < 399*time.Millisecond {
			r.Fatalf("expired after %v", took)
		}
	})
}

func TestZeroTTLNeedsAWaitingConsumer(t *testing.T) {
	forBothTypes(t, func(r rig, kind topology.QueueType) {
		q, dead := r.deadLettering(kind, table{"x-message-ttl": 0})
		s := r.subscribe(q, 1)
		r.put(q, "ab")
		s.gets("a")
		r.holds(dead, "b")
	})
}

func TestDeadLetterCycleIsCut(t *testing.T) {
	onBoth(t, func(r rig) {
		exchange := r.exchange(topology.Fanout, nil)
		q, witness := r.queue(topology.Classic, table{"x-message-ttl": 0, "x-dead-letter-exchange": exchange}), r.bound(exchange, "", nil)
		r.must(r.Bind(r.Context(), topology.BindingSpec{Exchange: exchange, Queue: q}))
		r.put(q, "ab")
		r.holds(witness, "ab")
		r.depth(q, 0)
	})
}

func TestFullQueueDropsItsHead(t *testing.T) {
	for _, limit := range []string{"x-max-length", "x-max-length-bytes"} {
		t.Run(limit, func(t *testing.T) {
			forBothTypes(t, func(r rig, kind topology.QueueType) {
				q, dead := r.deadLettering(kind, table{limit: 2})
				r.put(q, "abcd")
				r.equal(r.holds(dead, "ab")[0].Headers["x-first-death-reason"], "maxlen")
				r.holds(q, "cd")
			})
		})
	}
}

func TestFullQueueRefuses(t *testing.T) {
	forBothTypes(t, func(r rig, kind topology.QueueType) {
		q, exchange := r.queue(kind, table{"x-max-length": 2, "x-overflow": "reject-publish"}), r.exchange(topology.Fanout, nil)
		r.must(r.Bind(r.Context(), topology.BindingSpec{Exchange: exchange, Queue: q}))
		other, fits := r.bound(exchange, "", nil), map[topology.QueueType]string{topology.Classic: "ab", topology.Quorum: "abc"}[kind]
		r.put(q, fits)
		r.depth(q, len(fits))

		err := r.Publish(r.Context(), &broker.Message{RoutingKey: q})
		r.is(err, broker.ErrRefused)
		r.equal(errors.Is(err, broker.ErrOutcomeUnknown), false)
		err = r.Publish(r.Context(), &broker.Message{Exchange: exchange, ID: "x"})
		r.is(err, broker.ErrRefused)
		r.is(err, broker.ErrOutcomeUnknown)
		r.holds(other, "x")
		r.holds(q, fits)
		rabbittest.Eventually(r.T, "there is room", func() bool { return r.Publish(r.Context(), &broker.Message{RoutingKey: q}) == nil })
	})
}

func TestFullQueueDeadLettersWhatItRefuses(t *testing.T) {
	onBoth(t, func(r rig) {
		q, dead := r.deadLettering(topology.Classic, table{"x-max-length": 1, "x-overflow": "reject-publish-dlx"})
		r.put(q, "a")
		r.is(r.Publish(r.Context(), &broker.Message{RoutingKey: q, ID: "b"}), broker.ErrRefused)
		r.holds(dead, "b")
	})
}

func TestUnconfirmedDeadLettersAtAFullQueue(t *testing.T) {
	forBothTypes(t, func(r rig, kind topology.QueueType) {
		exchange := r.exchange(topology.Fanout, nil)
		full, witness := r.queue(kind, table{"x-max-length": 1, "x-overflow": "reject-publish"}), r.bound(exchange, "", nil)
		r.must(r.Bind(r.Context(), topology.BindingSpec{Exchange: exchange, Queue: full}))
		r.put(r.queue(topology.Classic, table{"x-message-ttl": 0, "x-dead-letter-exchange": exchange}), "abcd")
		r.holds(witness, "abcd")
		r.holds(full, map[topology.QueueType]string{topology.Classic: "a", topology.Quorum: "abcd"}[kind])
	})
}

func TestShortDelayOvertakesALongOne(t *testing.T) {
	onBoth(t, func(r rig) {
		q := r.queue(topology.Quorum, nil)
		r.publish(&broker.Message{RoutingKey: q, ID: "w", Delay: time.Millisecond}) // declares the delay queues
		s := r.subscribe(q, 10)
		s.gets("w")
		start, long := time.Now(), 1500*time.Millisecond
		r.publish(
			&broker.Message{RoutingKey: q, ID: "a", Delay: long, Priority: 9, Headers: table{"h": "kept"}},
			&broker.Message{RoutingKey: q, ID: "b", Delay: 100 * time.Millisecond})
		m := s.gets("ba")[1]
		if took := time.Since(start); took < long-time.Millisecond {
			r.Fatalf("arrived after %v", took)
		}
		r.equal([]any{m.Exchange, m.RoutingKey, m.Priority, m.Delay, m.Headers}, []any{"", q, uint8(9), time.Duration(0), table{"h": "kept"}})
	})
}

func TestBrowserGivesBackInOrder(t *testing.T) {
	forBothTypes(t, func(r rig, kind topology.QueueType) {
		q := r.queue(kind, nil)
		r.put(q, "abc")
		browser, err := r.Browse(r.Context(), q)
		r.must(err)
		for _, id := range "abc" {
			d, err := browser.Next(r.Context())
			r.must(err)
			if r.equal(d.ID, string(id)); id == 'b' {
				browser.Settle(d.Tag, broker.Ack)
			}
		}
		d, err := browser.Next(r.Context())
		r.must(err)
		r.equal(d, (*broker.Delivery)(nil))
		r.must(browser.Close(r.Context()))
		r.equal(r.holds(q, "ac")[0].Redelivered, true)
	})
}

func TestSingleActiveQuorumQueueCannotBeBrowsed(t *testing.T) {
	onBoth(t, func(r rig) {
		browser, err := r.Browse(r.Context(), r.queue(topology.Quorum, table{"x-single-active-consumer": true}))
		r.must(err)
		if _, err := browser.Next(r.Context()); err == nil {
			r.Fatal("no error")
		}
	})
}

func (r rig) gone(queue string) {
	r.Helper()
	rabbittest.Eventually(r.T, "the queue is gone", func() bool {
		_, err := r.InspectQueue(r.Context(), queue)
		return errors.Is(err, topology.ErrNotFound)
	})
}

func TestAutoDelete(t *testing.T) {
	onBoth(t, func(r rig) {
		name := r.name()
		r.must(r.DeclareExchange(r.Context(), topology.ExchangeSpec{Name: name, Type: topology.Fanout, AutoDelete: true}))
		r.must(r.DeclareQueue(r.Context(), topology.QueueSpec{Name: name, Durable: true, AutoDelete: true}))
		r.must(r.Bind(r.Context(), topology.BindingSpec{Exchange: name, Queue: name}))
		r.put(name, "a")
		r.holds(name, "a") // a browser does not count
		first, second := r.subscribe(name, 1), r.subscribe(name, 1)
		first.close()
		r.put(name, "b")
		second.gets("b")
		second.close()
		r.gone(name)
		r.is(r.InspectExchange(r.Context(), name), topology.ErrNotFound)
	})
}

func TestUnusedQueueExpires(t *testing.T) {
	onBoth(t, func(r rig) {
		q := r.queue(topology.Classic, table{"x-expires": 1000})
		rabbittest.Eventually(r.T, "the queue is gone", func() bool { // a publish is no use of it
			return errors.Is(r.Publish(r.Context(), &broker.Message{RoutingKey: q}), broker.ErrUnroutable)
		})
		r.gone(q)
	})
}

func TestMissingAndReservedObjects(t *testing.T) {
	onBoth(t, func(r rig) {
		ctx, missing, q := r.Context(), r.name(), r.queue(topology.Classic, nil)
		_, consume := r.Consume(ctx, missing, 1, nil)
		_, browse := r.Browse(ctx, missing)
		for _, err := range []error{
			consume, browse, r.InspectExchange(ctx, missing),
			r.DeclareQueue(ctx, topology.QueueSpec{Name: missing, External: true}),
			r.DeclareExchange(ctx, topology.ExchangeSpec{Name: missing, External: true}),
			r.Bind(ctx, topology.BindingSpec{Exchange: missing, Queue: q}),
			r.Bind(ctx, topology.BindingSpec{Exchange: "amq.topic", Queue: missing}),
			r.Bind(ctx, topology.BindingSpec{Exchange: "amq.topic", ToExchange: missing}),
		} {
			r.is(err, topology.ErrNotFound)
		}
		r.is(r.DeclareQueue(ctx, topology.QueueSpec{Name: "amq.mine", Durable: true}), topology.ErrAccessRefused)
		r.is(r.DeclareExchange(ctx, topology.ExchangeSpec{Name: "amq.mine", Type: topology.Topic}), topology.ErrAccessRefused)
		r.is(r.Bind(ctx, topology.BindingSpec{Queue: q}), topology.ErrAccessRefused)
		for _, name := range []string{"", "amq.direct", "amq.fanout", "amq.topic", "amq.headers", "amq.match"} {
			r.must(r.InspectExchange(ctx, name))
		}
	})
}

func (r rig) conflict(err error, want ...string) {
	r.Helper()
	c, ok := errors.AsType[*topology.ConflictError](err)
	if !ok {
		r.Errorf("got error %v, want the conflict %q", err, want)
	} else if got := []string{c.Argument, c.Want, c.Have}; !reflect.DeepEqual(got, want) {
		r.Errorf("got the conflict %q, want %q", got, want)
	}
}

func TestConflictingQueue(t *testing.T) {
	forBothTypes(t, func(r rig, kind topology.QueueType) {
		q := r.queue(kind, table{"x-message-ttl": 1000, "custom": 1})
		declare := func(name string, value any) error {
			return r.DeclareQueue(r.Context(), queueSpec(q, kind, table{"x-message-ttl": int32(1000), name: value}))
		}
		r.must(declare("custom", 2))
		r.conflict(declare("x-message-ttl", 2000), "x-message-ttl", `"2000"`, `"1000"`)
		r.conflict(declare("x-max-length", 5), "x-max-length", `"5"`, "none")
		r.conflict(declare("x-dead-letter-exchange", "dlx"), "x-dead-letter-exchange", `"dlx"`, "none")
		r.conflict(r.DeclareQueue(r.Context(), queueSpec(q, kind, nil)), "x-message-ttl", "none", `"1000"`)
		if kind == topology.Quorum {
			r.conflict(declare("x-queue-type", "classic"), "x-queue-type", `"classic"`, `"quorum"`)
			r.conflict(declare("x-delivery-limit", 5), "x-delivery-limit", `"5"`, "none")
			return
		}
		r.conflict(r.DeclareQueue(r.Context(), topology.QueueSpec{Name: q, Durable: true, AutoDelete: true}), "auto_delete", `"true"`, `"false"`)
		r.is(r.DeclareQueue(r.Context(), topology.QueueSpec{Name: q, Exclusive: true}), topology.ErrLocked)
	})
}

func TestConflictingExchange(t *testing.T) {
	onBoth(t, func(r rig) {
		name := r.exchange(topology.Topic, nil)
		declare := func(e topology.ExchangeSpec) error { e.Name = name; return r.DeclareExchange(r.Context(), e) }
		r.must(declare(topology.ExchangeSpec{Type: topology.Topic, Arguments: table{"custom": 1}}))
		r.conflict(declare(topology.ExchangeSpec{Type: topology.Direct}), "type", `"direct"`, `"topic"`)
		r.conflict(declare(topology.ExchangeSpec{Type: topology.Topic, Durable: true}), "durable", `"true"`, `"false"`)
		r.conflict(declare(topology.ExchangeSpec{Type: topology.Topic, Arguments: table{"alternate-exchange": "x"}}), "alternate-exchange", `"x"`, "none")
	})
}

func TestInvalidDeclarationsAreRefused(t *testing.T) {
	onBoth(t, func(r rig) {
		name := r.name()
		for _, q := range []topology.QueueSpec{
			queueSpec(name, topology.Classic, table{"x-message-ttl": -1}),
			queueSpec(name, topology.Classic, table{"x-message-ttl": "1000"}),
			queueSpec(name, topology.Classic, table{"x-expires": 0}),
			queueSpec(name, topology.Classic, table{"x-overflow": "explode"}),
			queueSpec(name, topology.Classic, table{"x-overflow": []string{"drop-head"}}),
			queueSpec(name, topology.Classic, table{"x-dead-letter-routing-key": "key"}),
			queueSpec(name, topology.Classic, table{"x-dead-letter-strategy": "at-least-once"}),
			queueSpec(name, topology.Classic, table{"x-delivery-limit": 3}),
			queueSpec(name, topology.Quorum, table{"x-max-priority": 3}),
			queueSpec(name, topology.Quorum, table{"x-queue-mode": "lazy"}),
			{Name: name, Durable: true, AutoDelete: true, Arguments: table{"x-queue-type": "quorum"}},
			{Name: ""},
		} {
			if r.DeclareQueue(r.Context(), q) == nil {
				r.Fatalf("accepted %+v", q)
			}
		}
		q := r.queue(topology.Classic, nil)
		if r.Bind(r.Context(), topology.BindingSpec{Exchange: "amq.headers", Queue: q, Arguments: table{"x-match": "most"}}) == nil {
			r.Error("accepted a bad x-match")
		}
		if _, err := r.Consume(r.Context(), q, 0, nil); err == nil {
			r.Error("accepted an empty window")
		}
	})
}

func TestCloseEndsEverything(t *testing.T) {
	onBoth(t, func(r rig) {
		q := r.queue(topology.Classic, table{"x-message-ttl": 60_000})
		s := r.subscribe(q, 1)
		r.put(q, "ab")
		held := s.gets("a")[0]
		for range 2 {
			r.must(r.Broker.(interface{ Close() error }).Close())
		}
		rabbittest.Receive(r.T, s.Done())
		s.Settle(held.Tag, broker.Requeue)
		r.equal([]bool{s.Err() != nil, r.Status().Connected}, []bool{true, false})
		r.is(r.Publish(r.Context(), &broker.Message{RoutingKey: q}), broker.ErrClosed)
		_, err := r.InspectQueue(r.Context(), q)
		r.is(err, broker.ErrClosed)
	})
}
