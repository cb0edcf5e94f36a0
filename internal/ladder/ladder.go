// Package ladder names the queues that delayed messages wait in, and finds a
// message's way through them. Package topology declares them.
//
// The whole virtual host shares one ladder. Rung n is a topic exchange and a
// queue whose TTL is Step << n. A delay, counted in steps, is spelled in binary
// in the routing key: a 1 sends the message through that rung's queue, and a 0
// past it. All of a queue's messages have the same TTL, so a long wait never
// holds up a short one.
//
// Below the last rung each target has an exit, a queue that passes messages on
// at once. A deleted or full target then blocks its own exit and not the
// ladder. Messages whose exit is gone pass through the stranded queue to the
// unclaimed one, and wait there until it is back. Every hop is at-least-once
// dead-lettering.
//
// Names and keys are part of Warren's stored format.
package ladder

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"math/bits"
	"strings"
	"time"

	"github.com/warren/warren/internal/field"
)

const (
	// Step is the TTL of the lowest rung.
	Step = 125 * time.Millisecond
	// Rungs is how many rungs there are.
	Rungs = 25
	// Prefix begins the name of every exchange and queue of the ladder.
	Prefix = "warren.delay."
	// Due is the exchange below the last rung, to which the exits are bound.
	Due = Prefix + "due"

	// MaxPriority is the highest priority that a message may wait with on RabbitMQ
	// 4.0 to 4.2. There a quorum queue serves higher ones first, and expires only
	// the message that it would serve next, so they would make others late.
	MaxPriority = 4
)

// Owns reports whether name is that of one of the ladder's exchanges or queues.
func Owns(name string) bool { return strings.HasPrefix(name, Prefix) }

// Route returns the exchange and routing key that bring a message to queue after
// d, which must be positive and at most topology.MaxDelay.
func Route(queue string, d time.Duration) (exchange, routingKey string) {
	steps := uint64((d + Step - 1) / Step)
	key := []byte(ExitKey(queue))
	for rest := steps; rest > 0; rest >>= 1 {
		key = append(key, '.', '0'+byte(rest&1))
	}
	return RungName(bits.Len64(steps) - 1), string(key)
}

// RungName returns the name of rung n's exchange and queue.
func RungName(n int) string {
	d := Step << n
	if d < time.Second {
		return fmt.Sprintf("%s%dms", Prefix, d.Milliseconds())
	}
	return fmt.Sprintf("%s%ds", Prefix, d/time.Second)
}

// ExitName returns the name of the exit to queue.
func ExitName(queue string) string {
	if name := Prefix + "to." + queue; len(name) <= field.MaxName {
		return name
	}
	return Prefix + "to." + ExitKey(queue)
}

// ExitKey is one topic word for a queue, whatever dots or wildcards its name has.
func ExitKey(queue string) string {
	sum := sha256.Sum256([]byte(queue))
	return hex.EncodeToString(sum[:12])
}
