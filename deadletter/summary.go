package deadletter

import (
	"context"
	"sort"
	"strings"
	"time"

	"github.com/warren/warren/deadletter/internal/cause"
	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/text"
)

const (
	maxGroups = 1000

	// maxRareGroups bounds the groups that are counted, without their text, in case
	// they outgrow one of the largest. Past it, the counting of those starts again.
	maxRareGroups = 100_000
)

// Summary counts letters by cause. The zero value is empty.
type Summary struct {
	Letters int `json:"letters"`

	// Groups holds the 1,000 largest groups, the largest first. Ungrouped counts
	// the letters of any more.
	Groups    []Group `json:"groups"`
	Ungrouped int     `json:"ungrouped"`

	places map[string]int   // in Groups, by id
	rare   map[string]Group // those outside Groups, by id
}

// Group is the letters from one queue whose causes differ at most in numbers, ids
// and e-mail addresses. Status and error codes do tell causes apart.
type Group struct {
	ID    string `json:"id"`    // for Filter.Group; the same from one look to the next
	Cause string `json:"cause"` // with # for what differs, and for e-mail addresses
	Queue string `json:"queue"` // the origin; empty if unknown
	Count int    `json:"count"`

	// First and Last are the times of the earliest and latest failure.
	First time.Time `json:"first,omitzero"`
	Last  time.Time `json:"last,omitzero"`
}

// Summarize counts the letters that f selects, and removes none.
func (q Queue) Summarize(ctx context.Context, f Filter) (*Summary, error) {
	s := &Summary{Groups: []Group{}}
	if err := q.Browse(ctx, f, func(l *Letter) error { s.Add(l); return nil }); err != nil {
		return nil, err
	}
	return s, nil
}

// Add counts one more letter, and returns the ID of its group.
func (s *Summary) Add(l *Letter) string {
	if s.places == nil {
		s.places, s.rare = map[string]int{}, map[string]Group{}
	}
	s.Letters++
	c := cause.Of(l.Cause)
	id := c.Group(l.Origin.Queue)
	place, listed := s.places[id]
	if !listed {
		g := s.rare[id]
		g.ID = id
		if place = len(s.Groups); place < maxGroups {
			s.Groups = append(s.Groups, Group{})
		} else if place--; g.Count < s.Groups[place].Count {
			s.Ungrouped++
			s.keepRare(g.with(l.FailedAt))
			return id
		} else { // with this letter, it outgrows the smallest
			s.Ungrouped += s.Groups[place].Count - g.Count
			s.keepRare(s.Groups[place])
		}
		delete(s.rare, id)
		if g.Queue = strings.Clone(text.Cut(l.Origin.Queue, field.MaxName)); g.Count == 0 {
			g.Cause = strings.Clone(c.Line)
		}
		s.Groups[place] = g
	}
	g := s.Groups[place].with(l.FailedAt)
	if g.Cause != c.Line {
		g.Cause = c.Pattern
	}

	// It changes places with the first of the groups that it has outgrown.
	ahead := sort.Search(place, func(i int) bool { return s.Groups[i].Count < g.Count })
	s.Groups[place], s.places[s.Groups[ahead].ID] = s.Groups[ahead], place
	s.Groups[ahead], s.places[id] = g, ahead
	return id
}

// keepRare goes on counting a group that is not among the largest.
func (s *Summary) keepRare(g Group) {
	if len(s.rare) >= maxRareGroups {
		clear(s.rare)
	}
	g.Cause, g.Queue = "", ""
	s.rare[g.ID] = g
	delete(s.places, g.ID)
}

// with returns g with one more letter, which failed at the given time.
func (g Group) with(at time.Time) Group {
	g.Count++
	if at.After(g.Last) {
		g.Last = at
	}
	if !at.IsZero() && (g.First.IsZero() || at.Before(g.First)) {
		g.First = at
	}
	return g
}

// Group returns the ID of the letter's [Group].
func (l *Letter) Group() string { return cause.Of(l.Cause).Group(l.Origin.Queue) }
