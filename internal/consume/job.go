package consume

import (
	"sync/atomic"
	"time"

	"github.com/warren/warren/broker"
)

const (
	// overhead is roughly what a message takes in memory besides its body.
	overhead = 512

	// Deliveries are numbered this far apart, so that their parts fit in between.
	partsPerDelivery = 1 << 24
)

// stage is where a job is.
type stage uint8

const (
	waiting  stage = iota // in the backlog
	running               // with a worker
	settling              // with a goroutine that sends its copy
	finished
)

// job is one message on its way through a route. Only a running or settling job's
// owner may touch it without the route's lock, and then not its receipt.
type job struct {
	message *broker.Message
	receipt *receipt // nil once the handler has acknowledged it early
	stage   stage
	seq     int64 // its place in the queue
	size    int64
	since   time.Time // when this process first had it
	note

	key  string
	line *line // that of its key, once the key is known
	part bool  // it shares its receipt with the other parts of a delivery
	flaw error // why the handler cannot have it

	batchLimit int  // if set, the largest batch that it may lead
	cleared    bool // it is no suspect any more, though the copy in the broker says that it is
	unmovable  bool // an attempt to replace it with a copy has failed

	earlyAck earlyAck
	deadline atomic.Int64 // in Unix nanoseconds, while its handler runs with one
}

// receipt is a delivery that the broker waits to have settled.
type receipt struct {
	source  *source
	tag     uint64
	arrived time.Time // when the consumer timeout began to run
	returns int       // how often a quorum queue has taken it back
	jobs    int       // how many unsettled jobs rest on it
	begun   bool      // one of them has started
}

// source is a consumer that belongs to a subscription. The consumer is set before
// any of its deliveries is run or settled.
type source struct {
	broker.Consumer
	sub *subscription
}

// lost reports whether the broker has taken j back.
func (j *job) lost() bool { return j.receipt != nil && j.receipt.source.sub.phase == ended }

// whole reports whether j can be handed back to the broker by itself.
func (j *job) whole() bool { return j.receipt != nil && !j.part }

// age is how much of the consumer timeout j has used.
func (j *job) age(now time.Time) time.Duration {
	if j.receipt == nil {
		return 0
	}
	return now.Sub(j.receipt.arrived)
}

func (j *job) returns() int {
	if j.receipt == nil {
		return 0
	}
	return j.receipt.returns
}

// settle gives up j's receipt. The broker is told once no job rests on it.
func (j *job) settle(how broker.Settlement) {
	if rc := j.receipt; rc != nil {
		if j.receipt, rc.jobs = nil, rc.jobs-1; rc.jobs == 0 {
			rc.source.Settle(rc.tag, how)
		}
	}
}

// remember counts j against the memory limit, and forget undoes that and frees its
// key. Each job passes through both once. The caller holds the lock.
func (r *Route) remember(j *job) {
	j.size = int64(len(j.message.Body)) + overhead
	r.tally.bytes += j.size
	r.config.Shared.memoryUsed.Add(j.size)
}

func (r *Route) forget(j *job) {
	r.tally.bytes -= j.size
	r.config.Shared.memoryUsed.Add(-j.size)
	r.setPart(j, false)
	r.backlog.release(j)
	j.stage = finished
}

func (r *Route) setPart(j *job, part bool) {
	switch {
	case part && !j.part:
		r.tally.parts++
	case j.part && !part:
		r.tally.parts--
	}
	j.part = part
}

// complete settles j and forgets it. The caller holds the lock.
func (r *Route) complete(j *job, how broker.Settlement) {
	if !j.lost() {
		j.settle(how)
	}
	r.forget(j)
}
