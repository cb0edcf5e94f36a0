package deadletter

import (
	"maps"
	"strconv"
	"strings"
	"sync"
)

// Selection holds the letters that a person was shown. As [Filter.Only], it keeps
// a replay or discard to exactly those, whatever has left or arrived since.
//
// A letter that is replayed or discarded leaves the selection, so doing the same
// again does nothing. The zero value is empty, and its methods are safe to call
// at once.
type Selection struct {
	mu     sync.Mutex
	counts map[fingerprint]int // several letters may have the same content
	size   int

	// undelivered is set if it holds letters that were just added, and not shown.
	undelivered bool
}

// Add adds the letter with this [Letter.Ref]. Anything else matches no letter.
func (s *Selection) Add(ref string) {
	sum, _ := strconv.ParseUint(strings.TrimPrefix(ref, refPrefix), 16, 64)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.counts == nil {
		s.counts = map[fingerprint]int{}
	}
	s.counts[fingerprint(sum)]++
	s.size++
}

// Len returns how many letters the selection still holds.
func (s *Selection) Len() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.size
}

func (s *Selection) remove(l *Letter) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.counts[l.fingerprint()]--
	s.size--
}

// matcher returns a test for one pass over the queue, which accepts each letter
// of the selection once.
func (s *Selection) matcher() func(*Letter) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	unmet := maps.Clone(s.counts)
	return func(l *Letter) bool {
		// A letter that was shown has been delivered. One that has not is new,
		// even if it has the same content as one that was shown.
		if l.Redelivered == s.undelivered {
			return false
		}
		if l.identity = l.fingerprint(); unmet[l.identity] == 0 {
			return false
		}
		unmet[l.identity]--
		return true
	}
}
