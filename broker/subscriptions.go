package broker

import (
	"slices"
	"sync"
)

// subscriptions knows which queues a Conn consumes.
type subscriptions struct {
	mu      sync.Mutex
	byQueue map[string][]*consumer
}

// add records c until the function that it returns is called.
func (s *subscriptions) add(queue string, c *consumer) (remove func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.byQueue == nil {
		s.byQueue = map[string][]*consumer{}
	}
	s.byQueue[queue] = append(s.byQueue[queue], c)
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.byQueue[queue] = slices.DeleteFunc(s.byQueue[queue], func(other *consumer) bool { return other == c })
		if len(s.byQueue[queue]) == 0 {
			delete(s.byQueue, queue)
		}
	}
}

func (s *subscriptions) to(queue string) []*consumer {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.byQueue[queue])
}

// has reports whether the broker should count a consumer of this Conn on queue.
func (s *subscriptions) has(queue string) bool {
	return slices.ContainsFunc(s.to(queue), func(c *consumer) bool { return c.Window() > 0 })
}

// endOrphans ends consumers whose queue has been found missing. A quorum queue
// that is deleted while it has no leader does not cancel them.
func endOrphans(consumers []*consumer) {
	for _, c := range consumers {
		c.s.spawn(func() { _ = c.ch.Close() }) // it fails only if the channel has closed already
	}
}
