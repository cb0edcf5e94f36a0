package snapshot

import (
	"bytes"
	"runtime"
	"slices"
	"sort"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	maxSearches = 8

	// A search reads a block at a time, on several goroutines, and looks at the
	// clock after each round.
	blockSize, blocksPerRound, maxWorkers = 256 << 10, 128, 4
)

// recentSearches remembers what the latest searches found, so that paging through
// a search, or going on with it, does not start again.
type recentSearches struct {
	mu     sync.Mutex
	latest []*textSearch // the oldest first
}

type textSearch struct {
	needle []byte

	mu   sync.Mutex
	hits []bool // for each entry that has been searched
}

func (r *recentSearches) of(needle []byte) *textSearch {
	r.mu.Lock()
	defer r.mu.Unlock()
	found := &textSearch{needle: needle}
	if i := slices.IndexFunc(r.latest, func(t *textSearch) bool { return bytes.Equal(t.needle, needle) }); i >= 0 {
		found = r.latest[i]
		r.latest = slices.Delete(r.latest, i, i+1)
	} else if len(r.latest) == maxSearches {
		r.latest = slices.Delete(r.latest, 0, 1)
	}
	r.latest = append(r.latest, found)
	return found
}

// search tells for each of the first n entries whether it has needle. It tells of
// fewer if it would otherwise go on past the deadline, unless that is zero.
func (s *Snapshot) search(needle []byte, n int, deadline time.Time) ([]bool, error) {
	s.mu.RLock()
	entries := s.entries[:n] // their textEnd never changes, so it is read without the lock
	s.mu.RUnlock()
	t := s.searches.of(needle)
	t.mu.Lock()
	defer t.mu.Unlock()
	for len(t.hits) < n {
		var round errgroup.Group
		round.SetLimit(min(runtime.GOMAXPROCS(0), maxWorkers))
		hits, next := slices.Grow(t.hits, n-len(t.hits))[:n], len(t.hits)
		for blocks := 0; blocks < blocksPerRound && next < n; blocks++ {
			first, start := next, textStart(entries, next)
			next = min(entryAt(entries, start+blockSize)+1, n)
			block := entries[first:next]
			round.Go(func() error { return s.searchBlock(needle, block, start, hits[first:]) })
		}
		if err := round.Wait(); err != nil {
			return nil, err
		}
		if t.hits = hits[:next]; !deadline.IsZero() && time.Now().After(deadline) {
			break
		}
	}
	return t.hits[:min(n, len(t.hits))], nil
}

var blockBuffers = sync.Pool{New: func() any { return new([]byte) }}

// searchBlock marks those of entries, whose text begins at start, that have needle.
func (s *Snapshot) searchBlock(needle []byte, entries []entry, start int64, hits []bool) error {
	buffer := blockBuffers.Get().(*[]byte)
	defer blockBuffers.Put(buffer)
	size := int(entries[len(entries)-1].textEnd - start)
	*buffer = slices.Grow((*buffer)[:0], size)[:size]
	if err := s.texts.read(*buffer, start); err != nil {
		return err
	}
	for from := int64(0); ; {
		at := bytes.Index((*buffer)[from:], needle)
		if at < 0 {
			return nil
		}
		i := entryAt(entries, start+from+int64(at))
		hits[i], from = true, entries[i].textEnd-start
	}
}

func textStart(entries []entry, i int) int64 {
	if i == 0 {
		return 0
	}
	return entries[i-1].textEnd
}

// entryAt returns the place of the entry whose text covers offset, or else len(entries).
func entryAt(entries []entry, offset int64) int {
	return sort.Search(len(entries), func(i int) bool { return entries[i].textEnd > offset })
}
