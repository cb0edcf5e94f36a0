// Package request holds what the router and the middleware must know of a request
// that a caller is waiting on. Package rpc is the other side of it.
package request

import (
	"context"
	"crypto/rand"
	"strings"
	"sync/atomic"
	"time"
)

// HeaderCorrelation holds the correlation id that related messages share. The
// Spring starter reads it there.
const HeaderCorrelation = "correlation-id"

const idPrefix = "warren.call."

// NewIDPrefix returns a random beginning for the ids of one client's calls.
func NewIDPrefix() string { return idPrefix + rand.Text()[:16] + "." }

// IsID reports whether a message's correlation id property holds the id of a
// call. The id that the call shares with related messages is then only in
// [HeaderCorrelation].
func IsID(correlationID string) bool { return strings.HasPrefix(correlationID, idPrefix) }

// Pending is a request that has been handled and not yet answered.
type Pending struct {
	// Deadline is when the caller gives up. It is zero if it never does.
	Deadline time.Time

	// Answer is given the error of the whole chain, and returns the error that
	// picks the outcome. A handler cannot answer by itself: middleware around it
	// may yet retry its failure, or fail to commit its success.
	Answer func(ctx context.Context, err error) error
}

// Misses reports whether the caller will have given up after wait.
func (p *Pending) Misses(wait time.Duration) bool {
	return p != nil && !p.Deadline.IsZero() && time.Until(p.Deadline) <= wait
}

// Slot is where a handler leaves its Pending for the router. The context of each
// run of a chain has one, under [SlotKey].
type Slot = atomic.Pointer[Pending]

// SlotKey is the context key of a *[Slot].
type SlotKey struct{}

// Leave has the router answer p once the chain has returned. It reports false
// outside a router.
func Leave(ctx context.Context, p *Pending) bool {
	slot, ok := ctx.Value(SlotKey{}).(*Slot)
	if ok {
		slot.Store(p)
	}
	return ok
}

// From returns what the handler has left in ctx, or nil.
func From(ctx context.Context) *Pending {
	if slot, ok := ctx.Value(SlotKey{}).(*Slot); ok {
		return slot.Load()
	}
	return nil
}
