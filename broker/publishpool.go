package broker

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	maxPublishChannels = 16
	fewPublishChannels = 2 // once the broker has refused a channel

	// maxDestinations bounds what a session remembers of the accepted ones.
	maxDestinations = 4096

	// safeBodySize is taken to be within the limit of any broker.
	safeBodySize = 1 << 10
)

// The groups that are not named after an exchange. No exchange has a line break in its name.
const (
	mixedGroup   = "\nmixed"    // calls whose messages go to several exchanges
	builtInGroup = "\nbuilt-in" // the default exchange and the amq.* ones, which cannot be deleted
	ownGroup     = "\nown"      // the exchanges of delays and dead letters
	trialGroup   = "\ntrial"    // one message that the broker may refuse
	spareGroup   = "\nspare"    // none; the channel was opened for a trial
)

func groupOf(m *Message) string {
	switch {
	case m.Exchange == "" || strings.HasPrefix(m.Exchange, "amq."):
		return builtInGroup
	case m.Delay > 0 || m.Headers[HeaderDeadLetterExchange] == m.Exchange:
		return ownGroup
	}
	return m.Exchange
}

// destination is what the broker checks about a message, besides its size.
type destination struct{ exchange, userID string }

// publishPool holds the publishing channels of a session, and what the broker
// is known to accept on them.
//
// The broker refuses a message by closing its channel, which leaves the outcome
// of every other unconfirmed message on it unknown. So a channel serves one
// group of messages at a time, as a rule those of one exchange. It changes group
// when it is idle, which keeps the channels few.
type publishPool struct {
	s         *session
	opening   sync.Mutex    // channels are opened one at a time
	trial     chan struct{} // holds a value while a trial is under way; see batch.sendTrial
	sizeLimit atomic.Int64  // the broker's max_message_size, or 0 until it has told

	mu          sync.Mutex
	open        []*publishChannel
	inboxes     map[string]*publishChannel // by address
	accepted    map[destination]bool
	largestBody int // that the broker has accepted
}

func newPublishPool(s *session) *publishPool {
	return &publishPool{
		s: s, trial: make(chan struct{}, 1), largestBody: safeBodySize,
		inboxes: map[string]*publishChannel{}, accepted: map[destination]bool{},
	}
}

// acquire returns a channel for group. The caller must release it.
func (p *publishPool) acquire(ctx context.Context, group string) (*publishChannel, error) {
	if c := p.reuse(group); c != nil {
		return c, nil
	}
	return call(ctx, p.s, func() (*publishChannel, error) {
		p.opening.Lock()
		defer p.opening.Unlock()
		if c := p.reuse(group); c != nil {
			return c, nil
		}
		c, err := p.s.openPublishChannel()
		if err != nil {
			return nil, err
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		c.group, c.users, p.open = group, 1, append(p.open, c)
		return c, nil
	}, p.release)
}

// reuse takes the channel of group, or else an idle one, or else the least busy
// if no more may be opened. It returns nil if one should be opened.
func (p *publishPool) reuse(group string) *publishChannel {
	most := maxPublishChannels
	if p.s.channelsScarce.Load() {
		most = fewPublishChannels
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dropClosed()
	usable := p.open[:min(len(p.open), most)]
	i := slices.IndexFunc(usable, func(c *publishChannel) bool { return c.group == group && group != trialGroup })
	if i < 0 {
		if i = slices.IndexFunc(usable, (*publishChannel).idle); i >= 0 {
			usable[i].group = group
		}
	}
	var c *publishChannel
	switch {
	case i >= 0:
		c = usable[i]
	case len(usable) == most:
		c = slices.MinFunc(usable, func(a, b *publishChannel) int { return cmp.Compare(a.users, b.users) })
	default:
		return nil
	}
	c.users++
	return c
}

// idle reports whether nothing depends on c. The caller holds the pool's mutex.
func (c *publishChannel) idle() bool { return c.users == 0 && c.empty() }

func (p *publishPool) release(c *publishChannel) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if c.users--; c.users == 0 {
		c.idleSince = time.Now()
	}
}

// dropClosed removes the channels that the broker has closed. Unless a trial did
// that, an exchange or a permission has gone. The caller holds mu.
func (p *publishPool) dropClosed() {
	p.open = slices.DeleteFunc(p.open, func(c *publishChannel) bool {
		closed := c.ch.IsClosed()
		if closed && c.group != trialGroup {
			clear(p.accepted)
		}
		return closed
	})
}

// closeIdle closes the spare channels and those that have been idle for d, but not the first.
func (p *publishPool) closeIdle(d time.Duration) {
	var unwanted []*publishChannel
	p.mu.Lock()
	for i := len(p.open) - 1; i > 0; i-- {
		if c := p.open[i]; c.idle() && (time.Since(c.idleSince) >= d || c.group == spareGroup) {
			unwanted, p.open = append(unwanted, c), slices.Delete(p.open, i, i+1)
		}
	}
	p.mu.Unlock()
	for _, c := range unwanted {
		_ = c.close() // it fails only if the channel has closed already
	}
}

func (p *publishPool) addInbox(address string, c *publishChannel) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.inboxes[address] = c
}

func (p *publishPool) inbox(address string) *publishChannel {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.inboxes[address]
}

func (p *publishPool) removeInbox(address string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if c := p.inboxes[address]; c != nil && c.ch.IsClosed() { // by the broker, as in dropClosed
		clear(p.accepted)
	}
	delete(p.inboxes, address)
}

// accepts reports whether the broker has taken a message with the destination of
// m, and one at least as large.
func (p *publishPool) accepts(m *Message) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dropClosed()
	return len(m.Body) <= p.largestBody && p.accepted[destination{m.Exchange, m.UserID}]
}

func (p *publishPool) noteAccepted(to destination, bodySize int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.accepted) >= maxDestinations {
		clear(p.accepted)
	}
	p.accepted[to], p.largestBody = true, max(p.largestBody, bodySize)
}

// endTrial lets the next trial begin, and gives its channel to group if that has none.
func (p *publishPool) endTrial(c *publishChannel, group string) {
	p.mu.Lock()
	if c.group == trialGroup && !c.ch.IsClosed() {
		if slices.ContainsFunc(p.open, func(other *publishChannel) bool { return other.group == group }) {
			group = spareGroup
		}
		c.group = group
	}
	p.mu.Unlock()
	<-p.trial
}

func (p *publishPool) noteSizeLimit(limit int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sizeLimit.Store(int64(limit))
	p.largestBody = limit
}

// checkSize refuses a body that is known to be over the broker's limit.
func (p *publishPool) checkSize(bodySize int) error {
	if limit := p.sizeLimit.Load(); limit > 0 && int64(bodySize) > limit {
		return fmt.Errorf("%w: the body is %d bytes, larger than the broker's limit of %d (its max_message_size)", ErrInvalid, bodySize, limit)
	}
	return nil
}
