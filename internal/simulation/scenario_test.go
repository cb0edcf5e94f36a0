package simulation

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/warren/warren/broker/memory"
	"github.com/warren/warren/topology"
)

const (
	consumerTimeout = 5 * time.Minute
	slowJob         = 2 * time.Minute
	longWait        = consumerTimeout + time.Minute

	// eventPeriod is the time within which messages are sent and events begin.
	eventPeriod = 30 * time.Second

	// A crash loop ends the process this often, each time shortly after it is ready.
	loopCrashes, loopLifetime = 30, 50 * time.Millisecond

	memoryLimit, largeBody = 64 << 10, 8 << 10
)

// scenario is all that a seed decides.
type scenario struct {
	setup
	messages []*message
	sends    []send
	events   []event
}

// setup is the broker, the queue and the service.
type setup struct {
	Version      memory.Version
	Type         topology.QueueType
	SingleActive bool
	NoDelays     bool
	Partitions   int
	PolicyLimit  int // a delivery limit that the router cannot see

	Ordered, Packed, EarlyAck, InPlace, LimitMemory bool
	Breaker                                         breakerKind
	NamesFailures                                   bool // a batch fails with a BatchError, and not as a whole

	Joins    []time.Duration // when each instance first starts
	Releases []release       // each start of a process takes the next
}

// release holds the route options that a deploy may change.
type release struct{ Concurrency, Batch, Prefetch int }

type breakerKind string

const (
	noBreaker    breakerKind = "none"
	plainBreaker breakerKind = "plain"
	pingBreaker  breakerKind = "ping"
)

// behaviour is what the handler does with a message.
type behaviour string

const (
	succeeds behaviour = "succeeds"

	// These succeed after message.setbacks calls.
	failsAtFirst behaviour = "fails at first"
	asksForRetry behaviour = "asks for a retry"
	requeues     behaviour = "requeues"
	throttles    behaviour = "throttles"

	// These belong in the dead-letter queue.
	failsAlways  behaviour = "always fails"
	failsForGood behaviour = "fails permanently"
	panics       behaviour = "panics"
	crashes      behaviour = "crashes the process"
)

type message struct {
	id, key   int
	previous  *message // of the same key
	size      int
	takes     time.Duration
	behaviour behaviour
	setbacks  int
	wait      time.Duration // that it asks for
}

func (m *message) bad() bool {
	return slices.Contains([]behaviour{failsAlways, failsForGood, panics, crashes}, m.behaviour)
}

func (m *message) String() string { return fmt.Sprintf("%d (key %d, %s)", m.id, m.key, m.behaviour) }

// send is one published message, which holds several if it is a pack.
type send struct {
	at    time.Duration
	parts []*message
}

type eventKind string

const (
	pause          eventKind = "pause"
	restart        eventKind = "restart"
	disconnect     eventKind = "disconnect"
	crash          eventKind = "crash"
	crashLoop      eventKind = "crash loop"
	refuseCopies   eventKind = "refuse copies"
	dependencyDown eventKind = "dependency down"
)

type event struct {
	Kind      eventKind
	At, Lasts time.Duration
	Instance  int
}

func (s *scenario) hasEvent(kinds ...eventKind) bool {
	return slices.ContainsFunc(s.events, func(e event) bool { return slices.Contains(kinds, e.Kind) })
}

func (s *scenario) hasMessage(b behaviour) bool {
	return slices.ContainsFunc(s.messages, func(m *message) bool { return m.behaviour == b })
}

// losesDeliveries reports whether the broker takes back deliveries that are in use.
func (s *scenario) losesDeliveries() bool {
	return s.hasEvent(disconnect, crash) || s.crashesOften()
}

func (s *scenario) crashesOften() bool { return s.hasEvent(crashLoop) || s.hasMessage(crashes) }

type dice struct{ *rand.Rand }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func (d dice) within(period time.Duration) time.Duration {
	return time.Duration(d.Int64N(period.Milliseconds())) * time.Millisecond
}

func pick[T any](d dice, from ...T) T { return from[d.IntN(len(from))] }

func draw(seed uint64) *scenario {
	d, s := dice{rand.New(rand.NewPCG(seed, 0))}, &scenario{}
	s.drawSetup(d)
	s.drawMessages(d)
	s.drawEvents(d)
	return s
}

func (s *scenario) drawSetup(d dice) {
	s.Version = pick(d, memory.RabbitMQ42, memory.RabbitMQ42, memory.RabbitMQ43)
	s.Type = pick(d, topology.Quorum, topology.Quorum, topology.Quorum, topology.Classic)
	s.SingleActive, s.NoDelays = d.oneIn(8), d.oneIn(10)
	s.Ordered, s.Packed, s.EarlyAck = d.IntN(5) < 2, d.oneIn(6), d.oneIn(8)
	s.InPlace, s.LimitMemory, s.NamesFailures = d.oneIn(10), d.oneIn(8), d.oneIn(2)
	if partitions := pick(d, 0, 0, 2, 5); s.Ordered {
		s.Partitions = partitions
	}
	if limit := pick(d, 3, 5); d.oneIn(12) {
		s.PolicyLimit = limit
	}
	s.Breaker = pick(d, noBreaker, noBreaker, noBreaker, noBreaker, plainBreaker, pingBreaker)
	if s.Ordered && s.Breaker == plainBreaker {
		s.Breaker = pingBreaker
	}
	s.Joins = []time.Duration{0}
	for range pick(d, 0, 0, 1, 2) {
		s.Joins = append(s.Joins, pick(d, 0, d.within(eventPeriod)))
	}
	for range pick(d, 1, 1, 1, 3) {
		s.Releases = append(s.Releases, s.drawRelease(d))
	}
}

func (s *scenario) drawRelease(d dice) release {
	r := release{Concurrency: pick(d, 1, 2, 8), Batch: pick(d, 0, 0, 0, 0, 5, 20)}
	if s.Ordered && s.Breaker != noBreaker {
		r.Batch = 0
	}
	if s.Ordered && r.Batch > 0 {
		r.Concurrency = 1
	}
	if d.oneIn(6) {
		r.Prefetch = r.Concurrency*max(r.Batch, 1) + pick(d, 1, 10, 100)
	}
	return r
}

func (s *scenario) drawMessages(d dice) {
	var troubles []behaviour
	for _, b := range []behaviour{failsAtFirst, asksForRetry, requeues, throttles, failsAlways, failsForGood, panics} {
		if d.oneIn(4) {
			troubles = append(troubles, b)
		}
	}
	keys, pace := pick(d, 1, 3, 10), pick(d, 0, 5*time.Millisecond, 200*time.Millisecond, time.Second)
	latest := map[int]*message{}
	for id := range 20 + d.IntN(40) {
		m := &message{id: id, key: d.IntN(keys), takes: pace, behaviour: succeeds}
		m.previous, latest[m.key] = latest[m.key], m
		if s.LimitMemory && id >= 10 {
			m.size = largeBody
		}
		if len(troubles) > 0 && d.oneIn(8) {
			m.behaviour, m.setbacks = pick(d, troubles...), 1+d.IntN(2)
			m.wait = pick(d, 10*time.Millisecond, 3*time.Second, 20*time.Second)
		}
		switch {
		case m.behaviour == requeues || m.behaviour == throttles && m.wait < time.Second:
			m.setbacks = pick(d, 1, 7, 25) // up to more than the attempts and the delivery limit
		case d.oneIn(12) && !s.InPlace:
			m.wait, m.setbacks = longWait, 1
		}
		s.messages = append(s.messages, m)
	}
	if slow := pick(d, s.messages[:10]...); d.oneIn(4) && slow.behaviour == succeeds {
		slow.takes = slowJob
	}
	// Only a quorum queue counts crashes, and only a limit that the router knows tells it whom to suspect.
	if poison := pick(d, s.messages...); d.oneIn(10) && s.Type == topology.Quorum && s.PolicyLimit == 0 && !s.ordersAfterAck() {
		poison.behaviour, poison.takes = crashes, pace
	}

	var at time.Duration
	for rest := s.messages; len(rest) > 0; {
		n := 1
		if s.Packed {
			n = min(1+d.IntN(4), len(rest))
		}
		if d.oneIn(10) {
			at += d.within(eventPeriod / 4)
		}
		s.sends, rest = append(s.sends, send{at, rest[:n]}), rest[n:]
	}
}

// ordersAfterAck reports whether order rests on the process alone. The broker no
// longer has a message that was acknowledged early, so it cannot hand it to another
// instance in its place.
func (s *scenario) ordersAfterAck() bool { return s.Ordered && s.EarlyAck }

func (s *scenario) drawEvents(d dice) {
	kinds := []eventKind{refuseCopies}
	if s.Breaker != noBreaker {
		kinds = append(kinds, dependencyDown, dependencyDown)
	}
	// Every closed channel counts against a hidden limit, whatever the router does.
	if s.PolicyLimit == 0 && !s.ordersAfterAck() {
		kinds = append(kinds, pause, pause, pause, restart, restart, disconnect, crash)
		if d.oneIn(8) && !s.hasMessage(crashes) {
			s.events = append(s.events, event{Kind: crashLoop, At: pick(d, 0, d.within(eventPeriod))})
		}
	}
	for range pick(d, 0, 1, 1, 2, 3, 6) {
		e := event{Kind: pick(d, kinds...), At: d.within(pick(d, time.Second, eventPeriod)), Instance: d.IntN(len(s.Joins))}
		e.Lasts = pick(d, 0, 100*time.Millisecond, 2*time.Second, 15*time.Second)
		if e.Kind == dependencyDown {
			e.Lasts = pick(d, 2*time.Second, time.Minute, time.Minute, longWait)
		}
		// Only copies can save the neighbours of an ordered message from a series of crashes.
		if e.Kind != refuseCopies || !s.Ordered || !s.crashesOften() {
			s.events = append(s.events, e)
		}
	}
	slices.SortStableFunc(s.events, func(a, b event) int { return cmp.Compare(a.At, b.At) })
}
