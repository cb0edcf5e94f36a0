package snapshot

import (
	"slices"
	"sort"
	"time"

	"github.com/warren/warren/deadletter"
	"github.com/warren/warren/deadletter/internal/cause"
)

const listedGroups = 100

// tally counts the letters of one group that a query matches.
type tally struct {
	count int
	last  int64
}

func (t *tally) add(failedAt int64) { t.count, t.last = t.count+1, max(t.last, failedAt) }

// before puts the larger group first, and of two the same size the one that failed last.
func (t tally) before(u tally) bool {
	return t.count > u.count || t.count == u.count && t.last > u.last
}

// largestGroups returns the largest groups and the chosen one, and how many
// groups there are. The caller holds mu.
func (s *Snapshot) largestGroups(tallies []tally, chosen int32) (groups []deadletter.Group, count int, err error) {
	var largest []int32
	for i, t := range slices.Backward(tallies) {
		if t.count == 0 {
			continue
		}
		if count++; len(largest) < listedGroups || t.before(tallies[largest[listedGroups-1]]) {
			at := sort.Search(len(largest), func(j int) bool { return t.before(tallies[largest[j]]) })
			largest = slices.Insert(largest[:min(len(largest), listedGroups-1)], at, int32(i))
		}
	}
	if chosen >= 0 && !slices.Contains(largest, chosen) {
		largest = append(largest, chosen)
	}
	for _, i := range largest {
		l, err := s.load(s.groups[i].first, withoutBody)
		if err != nil {
			return nil, 0, err
		}
		c := cause.Of(l.Cause)
		g := deadletter.Group{ID: c.Group(l.Origin.Queue), Cause: c.Line, Queue: l.Origin.Queue, Count: tallies[i].count}
		if s.groups[i].varies {
			g.Cause = c.Pattern
		}
		if tallies[i].last != 0 {
			g.Last = time.Unix(tallies[i].last, 0)
		}
		groups = append(groups, g)
	}
	return groups, count, nil
}
