package warren

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/ladder"
	"github.com/warren/warren/topology"
)

// sendPath is an address that a route will publish to.
type sendPath struct {
	routeID, what        string
	exchange, routingKey string
}

func (rt *route) sendPaths() (paths []sendPath) {
	q := rt.info.Queue
	if q.DeadLetter != nil {
		paths = append(paths, sendPath{rt.id, "dead letters", q.DeadLetter.Exchange, q.DeadLetter.RoutingKey})
	}
	if q.Partitions > 0 {
		paths = append(paths, sendPath{rt.id, "messages for its partitions", "", q.Name})
	}
	if !q.Delays {
		return append(paths, sendPath{rt.id, "retries", "", q.Name})
	}
	for d := topology.DelayStep; d <= topology.MaxDelay; d *= 2 {
		exchange, key := ladder.Route(q.Name, d)
		paths = append(paths, sendPath{rt.id, "retries", exchange, key})
	}
	return paths
}

// checkPaths finds out now, and not at the first failure, whether the routes may
// send their retries and dead letters. It asks about every exchange once, and
// about all at the same time, so that the questions share a round trip.
func (r *Router) checkPaths(ctx context.Context, routes []*route) error {
	var paths []sendPath
	listed := map[string]bool{}
	for _, rt := range routes {
		for _, p := range rt.sendPaths() {
			if _, allowed := r.allowedExchanges.Load(p.exchange); !allowed && !listed[p.exchange] {
				paths, listed[p.exchange] = append(paths, p), true
			}
		}
	}
	answers := make([]error, len(paths))
	var checking sync.WaitGroup
	for i, p := range paths {
		checking.Go(func() { answers[i] = r.broker.CheckPublish(ctx, p.exchange, p.routingKey) })
	}
	checking.Wait()

	var errs []error
	ladderRefused := false
	for i, p := range paths {
		switch err := answers[i]; {
		case err == nil || errors.Is(err, broker.ErrBlocked): // under an alarm there is no telling, and consuming is what clears it
			r.allowedExchanges.Store(p.exchange, true)
		case ladderRefused && ladder.Owns(p.exchange): // its exchanges fail alike, so the first speaks for them all
		default:
			ladderRefused = ladderRefused || ladder.Owns(p.exchange)
			errs = append(errs, fmt.Errorf("route %q cannot send %s to exchange %q: %w",
				p.routeID, p.what, cmp.Or(p.exchange, topology.DefaultExchangeName), err))
		}
	}
	return errors.Join(errs...)
}
