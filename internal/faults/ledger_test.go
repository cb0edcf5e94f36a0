package faults

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/broker"
	rt "github.com/warren/warren/internal/rabbittest"
)

// entry is one thing that the service did.
type entry struct {
	Event    event
	Route    route
	Instance uint8
	Attempt  uint8
	N        uint32 // the id or, in a pulse, the process's memory in KiB
}

type event uint8

const (
	handled event = iota
	failed
	overlapped // it ran while another with its key did
	ready      // this and the next are pulses
	unready
)

const maxInstances = 3

// ledger sets what publishers had confirmed against what became of it.
type ledger struct {
	service service
	began   time.Time

	mu           sync.Mutex
	accounts     [routes][]account // by id
	messages     int               // confirmed
	reached      [maxInstances]position
	handledBy    [maxInstances]int
	pulses       [maxInstances]entry
	peakMemory   uint32
	newestOfKey  [routes][keys]uint32 // the latest id that has run
	overlaps     int
	repeats      [routes]int // times that an id was handled beyond the first
	slowestRetry time.Duration
	lastRetry    time.Time
}

// position is a number of ids on each route.
type position [routes]int

type account struct {
	confirmed     bool
	through       bool  // it has been handled, or has failed for the last time
	overtaken     bool  // a later id with its key ran before it was through
	attempts      uint8 // a bit for each that was made
	handled, dead uint16
	deadAttempts  uint8         // as its dead letter says; 0 if the broker dead-lettered it
	failedAt      time.Duration // since the ledger began
}

func newLedger(s service) *ledger { return &ledger{service: s, began: time.Now()} }

func (l *ledger) locked(f func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f()
}

// publish sends n new messages to a route and notes those that were confirmed.
// It does not send the others again, so every duplicate is the consumer's or the broker's.
func (l *ledger) publish(ctx context.Context, b broker.Publisher, r route, n int) error {
	var first int
	l.locked(func() {
		first = len(l.accounts[r])
		l.accounts[r] = append(l.accounts[r], make([]account, n*r.parts())...)
	})
	msgs := make([]*broker.Message, n)
	for i := range msgs {
		msgs[i] = &broker.Message{Exchange: l.service.Name, RoutingKey: r.String()}
		if l.service.Padding > 0 {
			msgs[i].Headers = map[string]any{"padding": make([]byte, l.service.Padding)}
		}
		for part := range r.parts() {
			msgs[i].Body = binary.BigEndian.AppendUint32(msgs[i].Body, uint32(first+i*r.parts()+part))
		}
	}
	err := b.Publish(ctx, msgs...)
	l.mu.Lock()
	defer l.mu.Unlock()
	for i, err := range broker.Errors(err, n) {
		if err == nil {
			l.messages++
			for part := range r.parts() {
				l.accounts[r][first+i*r.parts()+part].confirmed = true
			}
		}
	}
	return err
}

func (l *ledger) record(e entry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch e.Event {
	case ready, unready:
		l.pulses[e.Instance], l.peakMemory = e, max(l.peakMemory, e.N)
		return
	case overlapped:
		l.overlaps++
		return
	}
	a, now, attempt := &l.accounts[e.Route][e.N], time.Since(l.began), uint8(1)<<(e.Attempt-1)
	l.reached[e.Instance][e.Route] = max(l.reached[e.Instance][e.Route], int(e.N)+1)
	if e.Route.keepsOrder() {
		newest, f := &l.newestOfKey[e.Route][e.N%keys], l.service.fate(e.Route, e.N)
		a.overtaken = a.overtaken || !a.through && e.N < *newest
		a.through = a.through || e.Event == handled || f.dies() && e.Attempt == f.attempts()
		*newest = max(*newest, e.N)
	}
	if a.attempts != 0 && a.attempts&attempt == 0 {
		l.slowestRetry = max(l.slowestRetry, now-a.failedAt)
	}
	if a.attempts |= attempt; e.Event == failed {
		if a.failedAt = now; e.Attempt < l.service.fate(e.Route, e.N).attempts() {
			l.lastRetry = time.Now()
		}
		return
	}
	l.handledBy[e.Instance]++
	if a.handled++; a.handled > 1 {
		l.repeats[e.Route]++
	}
}

func (l *ledger) duplicates() [routes]int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.repeats
}

// retryWaiting reports whether an id has just failed that has attempts left.
func (l *ledger) retryWaiting() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return time.Since(l.lastRetry) < l.service.Retry/2
}

// issued returns how far the publishers have got.
func (l *ledger) issued() (p position) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for r := range routes {
		p[r] = len(l.accounts[r])
	}
	return p
}

// progress returns how far the handlers have got.
func (l *ledger) progress() (p position) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, reached := range l.reached {
		for r := range routes {
			p[r] = max(p[r], reached[r])
		}
	}
	return p
}

// past reports whether every route, and each of so many instances, has handled
// a message that was published after p.
func (l *ledger) past(p position, instances int) bool {
	progress := l.progress()
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, reached := range l.reached[:instances] {
		if !slices.ContainsFunc(l.service.Routes, func(r route) bool { return reached[r] > p[r] }) {
			return false
		}
	}
	return !slices.ContainsFunc(l.service.Routes, func(r route) bool { return progress[r] <= p[r] })
}

// collectDeadLetters moves what is in the dead-letter queues into the ledger.
// It uses the plain client, so that Warren is not its own witness.
func (l *ledger) collectDeadLetters(t *testing.T, ch *amqp.Channel) {
	for _, r := range l.service.Routes {
		for {
			d, ok, err := ch.Get(l.service.queue(r)+".dlq", true)
			if rt.Must(t, err); !ok {
				break
			}
			attempts, _ := d.Headers[broker.HeaderFailedAttempts].(int64)
			l.locked(func() {
				for body := range slices.Chunk(d.Body, idSize) {
					a := &l.accounts[r][idOf(body)]
					a.dead, a.deadAttempts = a.dead+1, uint8(attempts)
				}
			})
		}
	}
}

// balance is the ledger's verdict. It counts ids.
type balance struct {
	messages, confirmed, dead int

	lost        int // confirmed, and neither handled nor dead-lettered
	duplicated  int // times that one was handled or dead-lettered beyond the first
	falselyDead int // dead-lettered, though the handler would have taken it
	miscounted  int // it skipped an attempt, or had too few or too many
	outOfOrder  int // run alongside another with its key, or overtaken by one

	examples []string
}

func (b balance) String() string {
	return fmt.Sprintf("%d messages confirmed, holding %d ids; %d dead-lettered; lost %d, duplicated %d, falsely dead %d, miscounted %d, out of order %d",
		b.messages, b.confirmed, b.dead, b.lost, b.duplicated, b.falselyDead, b.miscounted, b.outOfOrder)
}

func (l *ledger) balance() balance {
	l.mu.Lock()
	defer l.mu.Unlock()
	b := balance{messages: l.messages, outOfOrder: l.overlaps}
	for r := range routes {
		for id, a := range l.accounts[r] {
			if !a.confirmed {
				continue
			}
			count := func(n *int, what string, wrong bool) {
				if wrong {
					if *n++; *n <= 5 {
						b.examples = append(b.examples, fmt.Sprintf("\n%s: %v %d %+v", what, r, id, a))
					}
				}
			}
			f, ends := l.service.fate(r, uint32(id)), int(a.handled+a.dead)
			b.confirmed, b.dead, b.duplicated = b.confirmed+1, b.dead+min(int(a.dead), 1), b.duplicated+max(ends-1, 0)
			count(&b.lost, "lost", ends == 0)
			count(&b.falselyDead, "falsely dead", a.dead > 0 && !f.dies())
			count(&b.miscounted, "miscounted", f != crashes && ends > 0 && (a.handled > 0 || f.dies()) &&
				(a.attempts != 1<<f.attempts()-1 || a.dead > 0 && a.deadAttempts != f.attempts()))
			count(&b.outOfOrder, "out of order", a.overtaken)
		}
	}
	return b
}

// settle waits until every confirmed id is accounted for, or none has been for patience.
func (l *ledger) settle(t *testing.T, url string, patience time.Duration, meanwhile func()) balance {
	ch := rt.Plain(t, url)
	missing, since := -1, time.Now()
	for ; ; time.Sleep(100 * time.Millisecond) {
		meanwhile()
		l.collectDeadLetters(t, ch)
		b := l.balance()
		if b.lost != missing {
			missing, since = b.lost, time.Now()
		}
		if missing == 0 || time.Since(since) > patience {
			return b
		}
	}
}

// check fails the test for anything but duplicates.
func (b balance) check(t *testing.T) {
	t.Helper()
	t.Log(b)
	if b.confirmed == 0 || b.lost+b.falselyDead+b.miscounted+b.outOfOrder > 0 {
		t.Errorf("the ledger does not balance: %s", b.examples)
	}
}
