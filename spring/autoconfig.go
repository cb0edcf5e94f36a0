package spring

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/warren/warren/internal/configfile"
	"github.com/warren/warren/internal/settings"
	"github.com/warren/warren/topology"
)

const (
	fallbackDeadLetterExchange = "DEFAULT-DEAD-LETTER-EXCHANGE.DLQ"

	argDeadLetterExchange = "x-dead-letter-exchange"
	argDeadLetterKey      = "x-dead-letter-routing-key"
	argQueueType          = "x-queue-type"
)

// starter works out what the starter would declare. It states every flag, so
// that none of Warren's own defaults applies.
type starter struct {
	topology.Config
	auto            key
	defaultExchange topology.Exchange
	defaultQueue    queue
	hasDLX          bool
}

// queue is a queue as the file gives it. Its DeadLetter is dead-letter-enabled.
type queue = topology.Queue

func readAutoConfig(auto key) (topology.Config, map[string]string) {
	if !auto.exists() {
		return topology.Config{}, nil
	}
	off := new(false)
	s := &starter{auto: auto}
	s.Exchanges, s.Queues, s.Bindings = map[string]topology.Exchange{}, map[string]topology.Queue{}, map[string]topology.Binding{}
	s.defaultExchange = readExchange(auto.at("default-exchange"), topology.Exchange{Type: topology.Topic, Durable: off, AutoDelete: off, Internal: off, Delayed: off})
	s.defaultQueue = readQueue(auto.at("default-queue"), queue{Durable: off, AutoDelete: off, Exclusive: off, DeadLetter: off})
	enabled := auto.at("enabled")
	if !or(enabled.flag(), true) {
		s.External = new(true)
		enabled.warn("is false, so nothing is declared, and the file's exchanges and queues must exist")
	}

	s.readDeadLetterConfig(auto.at("dead-letter-config"))
	for _, k := range auto.at("exchanges").entries() {
		s.Exchanges[k.name()] = s.exchange(k)
	}
	s.readQueues(auto.at("queues").entries())
	for _, k := range auto.at("bindings").entries() {
		s.Bindings[k.name()] = s.binding(k)
	}
	var info map[string]string
	if requeue, headers := auto.at("re-queue-config"), auto.at("info-headers"); s.External != nil {
		requeue.skip()
		headers.skip()
	} else {
		s.readRequeue(requeue)
		info = readInfo(headers)
	}
	s.listDeadLetterExchange()

	if errs := &auto.env.errs; errs.Err() == nil {
		errs.Check(s.Config, func(path []string) (configfile.Place, string, bool) {
			k := auto
			for _, name := range path {
				k = k.entry(name)
			}
			return k.place(), k.String(), len(path) == 0 || k.exists()
		})
	}
	return s.Config, info
}

func readExchange(k key, inherited topology.Exchange) topology.Exchange {
	kind := topology.ExchangeType(k.at("type").word())
	if !slices.Contains([]topology.ExchangeType{"", topology.Topic, topology.Direct, topology.Fanout, topology.Headers}, kind) {
		k.at("type").fail("is not topic, direct, fanout or headers")
	}
	return settings.Fill(topology.Exchange{
		Type: kind, Durable: k.at("durable").flag(), AutoDelete: k.at("auto-delete").flag(),
		Internal: k.at("internal").flag(), Delayed: k.at("delayed").flag(), Arguments: k.at("arguments").table(),
	}, inherited)
}

func readQueue(k key, inherited queue) queue {
	return settings.Fill(queue{
		Durable: k.at("durable").flag(), AutoDelete: k.at("auto-delete").flag(), Exclusive: k.at("exclusive").flag(),
		DeadLetter: k.at("dead-letter-enabled").flag(), Arguments: k.at("arguments").table(),
	}, inherited)
}

func required(k key) string {
	text := k.text()
	if text == "" {
		k.fail("is required")
	}
	return text
}

func (s *starter) exchange(k key) topology.Exchange {
	e := readExchange(k, s.defaultExchange)
	if e.Name = required(k.at("name")); *e.Delayed {
		k.warn("exchange %q needs the delayed-message plugin, which RabbitMQ 4.3 cannot run", e.Name)
	}
	return e
}

func (s *starter) queue(k key) queue {
	q := readQueue(k, s.defaultQueue)
	q.Name = required(k.at("name"))
	if *q.DeadLetter && !s.hasDLX {
		k.fail("is dead-letter-enabled, which needs dead-letter-config.dead-letter-exchange")
	}
	if kind := q.Arguments[argQueueType]; kind == "quorum" && (!*q.Durable || *q.AutoDelete || *q.Exclusive) {
		k.fail("a quorum queue must be durable, and neither auto-delete nor exclusive")
	}
	return q
}

func (s *starter) readDeadLetterConfig(k key) {
	s.DeadLetter.Postfix = cmp.Or(k.at("queue-postfix").text(), ".DLQ")
	exchange := k.at("dead-letter-exchange")
	if s.hasDLX = exchange.exists(); s.hasDLX {
		s.DeadLetter.Exchange = s.exchange(exchange)
	} else {
		s.DeadLetter.Exchange = settings.Fill(topology.Exchange{Name: fallbackDeadLetterExchange, Type: topology.Topic}, s.defaultExchange)
	}
}

// listDeadLetterExchange has it declared even if no queue uses it, as the starter does.
func (s *starter) listDeadLetterExchange() {
	dlx := s.DeadLetter.Exchange
	for _, q := range s.Queues {
		if len(q.AlsoAccept) > 0 {
			return
		}
	}
	for _, e := range s.Exchanges {
		if e.Name == dlx.Name {
			return
		}
	}
	if s.External == nil {
		s.Exchanges[freeID(s.Exchanges, dlx.Name)] = dlx
	}
}

func freeID[T any](taken map[string]T, id string) string {
	for _, used := taken[id]; used; _, used = taken[id] {
		id += "'"
	}
	return id
}

func (s *starter) readQueues(keys []key) {
	queues, idByName := make([]queue, len(keys)), map[string]string{}
	for i, k := range keys {
		queues[i] = s.queue(k)
		idByName[queues[i].Name] = k.name()
		s.Queues[k.name()] = s.declared(queues[i])
	}
	for i, q := range queues {
		warnOfTransient(keys[i], q)
		if !*q.DeadLetter {
			continue
		}
		// The dead-letter queue has the flags and configured arguments of its queue.
		dlq := q
		dlq.Name, dlq.DeadLetter = q.Name+s.DeadLetter.Postfix, new(false)
		id, listed := idByName[dlq.Name]
		if !listed {
			id = freeID(s.Queues, dlq.Name)
			s.Queues[id] = s.declared(dlq)
		}
		dlq = s.Queues[id]
		// Up to Spring AMQP 2.2.1 it has its queue's dead-letter arguments too.
		dlq.AlsoAccept = s.deadLetterArguments(q)
		s.Queues[id] = dlq
		warnOfDeadLetterQueue(keys[i], dlq)
		warnOfDeadLetterExchange(s.auto.at("dead-letter-config", "dead-letter-exchange"), s.DeadLetter.Exchange)
	}
}

func (s *starter) deadLetterArguments(q queue) topology.Arguments {
	return topology.Arguments{argDeadLetterExchange: s.DeadLetter.Exchange.Name, argDeadLetterKey: q.Name + s.DeadLetter.Postfix}
}

// declared returns q so that Warren declares it with the starter's arguments and no others.
func (s *starter) declared(q queue) topology.Queue {
	q.Arguments = settings.Fill(q.Arguments, topology.Arguments{argQueueType: nil, "x-delivery-limit": nil, "x-overflow": nil, "x-dead-letter-strategy": nil})
	q.Type, q.Delays = topology.Classic, new(false)
	if kind, stated := q.Arguments[argQueueType].(string); stated {
		q.Type = topology.QueueType(kind)
	}
	if *q.DeadLetter { // Warren generates the same two, which override configured ones
		delete(q.Arguments, argDeadLetterExchange)
		delete(q.Arguments, argDeadLetterKey)
	} else if _, routed := q.Arguments[argDeadLetterExchange].(string); routed {
		q.DeadLetter = new(true)
	}
	return q
}

func (s *starter) binding(k key) topology.Binding {
	b := topology.Binding{
		Exchange: required(k.at("exchange")), Queue: required(k.at("queue")),
		RoutingKey: k.at("routing-key").text(), Arguments: k.at("arguments").table(),
	}
	switch kind := s.Exchanges[b.Exchange].Type; {
	case kind == topology.Headers && len(b.Arguments) == 0:
		k.at("arguments").fail("is required on a headers exchange")
	case kind != topology.Headers && kind != topology.Fanout && b.RoutingKey == "":
		k.at("routing-key").fail("is required; put # in quotes")
	}
	return b
}

func (s *starter) readRequeue(k key) {
	auto := k.at("auto-requeue-enabled")
	if !or(k.at("enabled").flag(), false) {
		if or(auto.flag(), false) {
			auto.ignore("re-queue-config.enabled is not true")
		}
		k.skip()
		return
	}
	q := s.queue(k.at("queue"))
	warnOfTransient(k.at("queue"), q)
	s.Requeue = topology.Requeue{Exchange: s.exchange(k.at("exchange")), Queue: s.declared(q), RoutingKey: required(k.at("routing-key"))}
	if *q.DeadLetter { // it gets the arguments, but no queue for them to lead to
		maps.Copy(s.Requeue.Queue.Arguments, s.deadLetterArguments(q))
		s.Requeue.Queue.DeadLetter = new(false)
	}

	// A zero would mean Warren's default.
	if n := k.at("threshold").number(1, math.MaxInt32); n != nil {
		s.Requeue.Threshold = *n
	}
	if d := k.at("timeout").duration(time.Millisecond); d != nil {
		s.Requeue.Timeout = max(*d, time.Millisecond)
	}
	if n := k.at("message-count").number(math.MinInt32, math.MaxInt32); n != nil {
		s.Requeue.MessageCount = cmp.Or(*n, 1)
	}
	if k.at("cron").skip(); or(auto.flag(), false) {
		s.Requeue.Cron = strings.TrimSpace(required(k.at("cron")))
	}
}

func readInfo(k key) map[string]string {
	info := map[string]string{}
	var add func(prefix string, table map[string]any)
	add = func(prefix string, table map[string]any) {
		for name, v := range table {
			if inner, nested := v.(map[string]any); nested {
				add(prefix+name+".", inner)
			} else {
				info[prefix+name] = fmt.Sprint(v)
			}
		}
	}
	add("", k.table())
	info["spring-application-name"] = cmp.Or(k.env.key("spring", "application", "name").text(), filepath.Base(os.Args[0]))
	return info
}
