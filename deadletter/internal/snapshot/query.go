package snapshot

import (
	"cmp"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/warren/warren/deadletter"
	"github.com/warren/warren/deadletter/internal/search"
)

// searchTime is how long one call of Find searches. It keeps a request well
// within any timeout that a server or proxy may have.
const searchTime = 150 * time.Millisecond

// Query selects letters, as the fields of the same names in [deadletter.Filter] do.
type Query struct {
	Search, Group string
	Since, Until  time.Time
}

// Page says which part of a result's letters to return.
type Page struct {
	Offset, Size int
	Around       Ref // if the result has this letter, the page that holds it is returned
}

// Result is what a query found.
type Result struct {
	// Covered is how many of the snapshot's letters, from the head of the queue,
	// the result is about. It is below Total while a search has more to do.
	Covered, Total int

	Matching   int                // letters that the query selects if its Group is left aside
	Groups     []deadletter.Group // the largest groups among those, and the query's own
	GroupCount int                // all groups among those

	Selected int // letters that the query selects
	Timeline Timeline
	Offset   int
	Letters  []Row // a page of them, the newest first
}

// Row is a letter without its body.
type Row struct {
	*deadletter.Letter
	Ref   Ref
	Place int // in the queue, which tells apart letters with the same content
}

// matcher is a query made ready for the first covered entries of a snapshot.
type matcher struct {
	covered      int
	hits         []bool // nil without a search
	since, until int64  // 0 if unset
	group        int32
}

const anyGroup, unknownGroup = -1, -2

func (s *Snapshot) matcher(q Query, covered int, deadline time.Time) (m matcher, err error) {
	m = matcher{covered: covered, group: anyGroup}
	if needle := search.Needle(q.Search); len(needle) > 0 {
		m.hits, err = s.search(needle, covered, deadline)
		m.covered = len(m.hits)
	}
	if !q.Since.IsZero() {
		m.since = max(q.Since.Add(time.Second-1).Unix(), 1)
	}
	if !q.Until.IsZero() {
		m.until = max(q.Until.Unix(), 1)
	}
	if q.Group != "" {
		s.mu.RLock()
		defer s.mu.RUnlock()
		var known bool
		if m.group, known = s.groupsBy[parseGroupID(q.Group)]; !known {
			m.group = unknownGroup
		}
	}
	return m, err
}

// matches leaves the group aside.
func (m *matcher) matches(i int32, e *entry) bool {
	return int(i) < m.covered && !e.removed && (m.hits == nil || m.hits[i]) &&
		e.failedAt >= m.since && (m.until == 0 || e.failedAt != 0 && e.failedAt <= m.until)
}

func (m *matcher) inGroup(e *entry) bool { return m.group == anyGroup || e.group == m.group }

func (s *Snapshot) added() int {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return len(s.entries)
}

// Find runs a query. A long search returns what it has so far, and the next call goes on.
func (s *Snapshot) Find(q Query, page Page) (*Result, error) {
	r := &Result{Total: s.added()}
	m, err := s.matcher(q, r.Total, time.Now().Add(searchTime))
	if err != nil {
		return nil, err
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	tallies, selected := make([]tally, len(s.groups)), make([]int32, 0, m.covered)
	for _, i := range s.byTime.newestFirst(s.entries) {
		if e := &s.entries[i]; m.matches(i, e) {
			r.Matching++
			if tallies[e.group].add(e.failedAt); m.inGroup(e) {
				selected = append(selected, i)
			}
		}
	}
	r.Covered, r.Selected, r.Timeline = m.covered, len(selected), s.timeline(selected, m)
	if r.Groups, r.GroupCount, err = s.largestGroups(tallies, m.group); err != nil {
		return nil, err
	}
	r.Offset = s.offsetOf(page, selected)
	for _, i := range selected[r.Offset:min(r.Offset+page.Size, len(selected))] {
		l, err := s.load(i, withoutBody)
		if err != nil {
			return nil, err
		}
		r.Letters = append(r.Letters, Row{l, s.entries[i].ref, int(i)})
	}
	return r, nil
}

// offsetOf returns where in selected the page begins.
func (s *Snapshot) offsetOf(page Page, selected []int32) int {
	at := max(min(page.Offset, len(selected)-1), 0)
	isWanted := func(i int32) bool { return s.entries[i].ref == page.Around }
	if page.Around != 0 && !slices.ContainsFunc(selected[at:min(at+page.Size, len(selected))], isWanted) {
		if found := slices.IndexFunc(selected, isWanted); found >= 0 {
			at = found
		}
	}
	return at - at%page.Size
}

// Choice is the letters that a result selected.
type Choice struct {
	snapshot *Snapshot
	places   []int32 // in queue order
}

// Choose returns the letters that q selected in a result that covered so many.
// It leaves out any that have been removed since, and never has others.
func (s *Snapshot) Choose(q Query, covered int) (Choice, error) {
	m, err := s.matcher(q, max(min(covered, s.added()), 0), time.Time{})
	if err != nil {
		return Choice{}, err
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	c := Choice{snapshot: s}
	for i := range int32(m.covered) {
		if e := &s.entries[i]; m.matches(i, e) && m.inGroup(e) {
			c.places = append(c.places, i)
		}
	}
	return c, nil
}

// Refs returns the ref of each letter.
func (c Choice) Refs() []Ref {
	c.snapshot.mu.RLock()
	defer c.snapshot.mu.RUnlock()
	refs := make([]Ref, len(c.places))
	for i, place := range c.places {
		refs[i] = c.snapshot.entries[place].ref
	}
	return refs
}

// Letters yields each letter whole, in queue order.
func (c Choice) Letters() iter.Seq2[*deadletter.Letter, error] {
	return func(yield func(*deadletter.Letter, error) bool) {
		for _, place := range c.places {
			c.snapshot.mu.RLock()
			l, err := c.snapshot.load(place, withBody)
			c.snapshot.mu.RUnlock()
			if !yield(l, err) {
				return
			}
		}
	}
}

// timeOrder keeps the places of the entries sorted by time of failure.
type timeOrder struct {
	mu     sync.Mutex
	places []int32
}

// newestFirst sorts only the entries that were added since the last call, and
// merges them in. The result must not be changed.
func (o *timeOrder) newestFirst(entries []entry) []int32 {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.places) == len(entries) {
		return o.places
	}
	compare := func(a, b int32) int { return cmp.Or(cmp.Compare(entries[b].failedAt, entries[a].failedAt), int(b-a)) }
	old, fresh := o.places, make([]int32, len(entries)-len(o.places))
	for i := range fresh {
		fresh[i] = int32(len(entries) - 1 - i)
	}
	slices.SortFunc(fresh, compare)
	merged := make([]int32, 0, len(entries))
	for len(old) > 0 && len(fresh) > 0 {
		if compare(old[0], fresh[0]) < 0 {
			merged, old = append(merged, old[0]), old[1:]
		} else {
			merged, fresh = append(merged, fresh[0]), fresh[1:]
		}
	}
	o.places = append(append(merged, old...), fresh...)
	return o.places
}
