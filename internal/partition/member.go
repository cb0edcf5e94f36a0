package partition

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/consume"
	"github.com/warren/warren/internal/queuelock"
	"github.com/warren/warren/internal/text"
	"github.com/warren/warren/internal/wait"
	"github.com/warren/warren/topology"
)

const (
	countEvery = 500 * time.Millisecond

	// forwarderShare stands for the forwarder among the numbers of the partitions.
	forwarderShare = -1
)

// member is one instance among those that share a queue. Each is a consumer of
// the queue's register, so the broker counts them, and each holds the lock of the
// lowest rank that is free. Of n members, that of rank k takes every partition
// whose number leaves k when divided by n. Rank 0 also forwards.
type member struct {
	config  consume.Config
	problem atomic.Pointer[problem] // why it cannot join, if it cannot
	paused  atomic.Bool
	wake    chan struct{}

	// Only the goroutine that joins and leaves uses these.
	presence    broker.Consumer // nil unless it has joined
	rankLock    *queuelock.Lock
	rank        int
	probed      time.Time // when someAreDead was last found out
	someAreDead bool

	mu      sync.Mutex
	shares  map[int]chan struct{} // those that are this member's; closed when one no longer is
	changed chan struct{}         // closed and replaced when shares changes
}

type problem struct {
	text  string
	since time.Time
}

func newMember(c consume.Config) *member {
	m := &member{config: c, probed: time.Now(), wake: make(chan struct{}, 1), shares: map[int]chan struct{}{}, changed: make(chan struct{})}
	m.paused.Store(c.Paused)
	return m
}

func (m *member) setPaused(paused bool) {
	m.paused.Store(paused)
	select {
	case m.wake <- struct{}{}:
	default:
	}
}

// permit lets a route consume while the given share is this member's.
func (m *member) permit(share int) consume.Permit {
	return func(ctx context.Context, waiting func(string)) (consume.Grant, error) {
		for {
			m.mu.Lock()
			revoked, changed := m.shares[share], m.changed
			m.mu.Unlock()
			if revoked != nil {
				return consume.Grant{Revoked: revoked}, nil
			}
			waiting("")
			select {
			case <-changed:
			case <-ctx.Done():
				return consume.Grant{}, ctx.Err()
			}
		}
	}
}

// run keeps the member's shares up to date until ctx ends, and then leaves.
func (m *member) run(ctx context.Context) {
	defer m.leave(ctx)
	for {
		var absent, unranked <-chan struct{}
		if m.presence != nil {
			absent, unranked = m.presence.Done(), m.rankLock.Lost()
		}
		select {
		case <-ctx.Done():
			return
		case <-absent:
			m.leave(ctx)
		case <-unranked:
			m.leave(ctx)
		case <-m.wake:
		case <-time.After(countEvery):
		}
		if m.paused.Load() {
			m.leave(ctx)
		} else if err := m.join(ctx); ctx.Err() == nil {
			m.report(err)
		}
	}
}

// join makes the instance a member unless it is one or is paused, and takes its shares.
func (m *member) join(ctx context.Context) (err error) {
	if m.paused.Load() {
		return nil
	}
	if m.presence == nil {
		if m.presence, err = register(ctx, m.config); err != nil {
			return err
		}
		if err = m.takeRankBelow(ctx, 1<<16); err != nil {
			m.leave(ctx)
			return err
		}
	}
	state, err := m.config.Broker.InspectQueue(ctx, registerOf(m.config.Queue).Name)
	if err != nil || state.Consumers == 0 { // a quorum queue that is slow to answer says that it has none
		return err
	}
	if m.rank >= state.Consumers { // a member of a lower rank has left
		if err := m.takeRankBelow(ctx, state.Consumers); !errors.Is(err, queuelock.ErrHeld) && err != nil {
			return err
		}
	}
	if time.Since(m.probed) > consume.AbandonedPoll {
		m.probed, m.someAreDead = time.Now(), m.countsTheDead(ctx, state.Consumers)
	}
	m.assign(func(share int) bool { return m.someAreDead || max(share, 0)%state.Consumers == m.rank })
	return nil
}

// countsTheDead reports whether one of the members was connected to a node that is
// down. The broker counts it until the node is back. Meanwhile every member claims
// every share, and their locks decide. It asks only if work is waiting.
func (m *member) countsTheDead(ctx context.Context, members int) bool {
	b := m.config.Broker
	hasWork := func(q topology.QueueSpec) bool {
		state, err := b.InspectQueue(ctx, q.Name)
		return err == nil && state.Messages > 0
	}
	if members == 1 || !m.someAreDead && !hasWork(m.config.Queue) && !slices.ContainsFunc(m.config.Queue.PartitionQueues(), hasWork) {
		return false
	}
	for rank := range members {
		if rank != m.rank && queuelock.Abandoned(ctx, b, m.rankSubject(rank)) {
			return true
		}
	}
	return false
}

func (m *member) rankSubject(rank int) string {
	return fmt.Sprintf("%s.rank-%d", m.config.Queue.Name, rank)
}

// takeRankBelow exchanges the member's rank for the lowest that is free.
func (m *member) takeRankBelow(ctx context.Context, limit int) error {
	for rank := range limit {
		lock, err := queuelock.Try(ctx, m.config.Broker, m.rankSubject(rank))
		if errors.Is(err, queuelock.ErrHeld) {
			continue
		} else if err != nil {
			return err
		}
		if m.rankLock != nil {
			m.rankLock.Release(ctx)
		}
		m.rankLock, m.rank = lock, rank
		return nil
	}
	return queuelock.ErrHeld
}

// leave gives up the member's shares and its place.
func (m *member) leave(ctx context.Context) {
	m.assign(func(int) bool { return false })
	if m.rankLock != nil {
		m.rankLock.Release(ctx)
	}
	if m.presence != nil {
		ctx, cancel := wait.Outlast(ctx, 3*time.Second)
		defer cancel()
		_ = m.presence.Close(ctx) // if it fails, the consumer goes with its connection
	}
	m.rankLock, m.presence = nil, nil
}

func (m *member) assign(mine func(share int) bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	gained := false
	for share := forwarderShare; share < m.config.Queue.Partitions; share++ {
		switch revoked, has := m.shares[share]; {
		case mine(share) && !has:
			m.shares[share], gained = make(chan struct{}), true
		case !mine(share) && has:
			close(revoked)
			delete(m.shares, share)
		}
	}
	if gained {
		close(m.changed)
		m.changed = make(chan struct{})
	}
}

// report puts the latest failure to join in health, and in the log if it is new.
func (m *member) report(err error) {
	if err == nil {
		m.problem.Store(nil)
		return
	}
	p := &problem{text.Cut(err.Error(), 1<<10), time.Now()}
	if known := m.problem.Load(); known == nil || known.text != p.text {
		m.problem.Store(p)
		m.config.Log.Warn("warren: cannot take a share of the partitions", "error", p.text)
	}
}
