package deadletter

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"strings"
	"time"

	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/text"
)

const maxGroups, maxGroupCause = 1000, 400

// Summary counts letters by cause. The zero value is empty.
type Summary struct {
	Letters int `json:"letters"`

	// Groups holds at most 1,000 groups, the largest first. Ungrouped counts
	// the letters of any more.
	Groups    []Group `json:"groups"`
	Ungrouped int     `json:"ungrouped"`

	places map[string]int // in Groups, by id
}

// Group is the letters from one queue whose causes differ at most in numbers
// and ids. Status and error codes do tell causes apart.
type Group struct {
	ID    string `json:"id"`    // for Filter.Group; the same from one look to the next
	Cause string `json:"cause"` // with # for numbers and ids, if any differ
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
	s.Letters++
	id, cause, pattern := l.group()
	i, known := s.places[id]
	if !known {
		if len(s.Groups) == maxGroups {
			s.Ungrouped++
			return id
		}
		if s.places == nil {
			s.places = map[string]int{}
		}
		i = len(s.Groups)
		s.Groups = append(s.Groups, Group{ID: id, Cause: strings.Clone(cause), Queue: text.Cut(l.Origin.Queue, field.MaxName)})
	}
	g := s.Groups[i]
	if g.Count++; g.Cause != cause {
		g.Cause = pattern
	}
	if at := l.FailedAt; at.After(g.Last) {
		g.Last = at
	}
	if at := l.FailedAt; !at.IsZero() && (g.First.IsZero() || at.Before(g.First)) {
		g.First = at
	}
	for ; i > 0 && s.Groups[i-1].Count < g.Count; i-- {
		s.Groups[i] = s.Groups[i-1]
		s.places[s.Groups[i].ID] = i
	}
	s.Groups[i], s.places[id] = g, i
	return id
}

// Group returns the ID of the letter's [Group].
func (l *Letter) Group() string {
	id, _, _ := l.group()
	return id
}

var (
	uuids = regexp.MustCompile(`[[:xdigit:]]{8}(?:-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}`)
	// In turn: a code, a number with its unit, and an id such as cus_81k or A1B2.
	variable = regexp.MustCompile(`(?i:\b(?:status|code|http|sqlstate|errno|error)[ :=]+\d\w{0,4}\b)|\b\d+(?:[.:]\d+)*\w*|\b\w+\d\w*`)
	notAnID  = regexp.MustCompile(`[ :=]|^(?i:[a-z]\d|u?int\d+|float\d+|utf\d+|sha\d+|base64|x509|ipv\d|http\d|oauth2)$`)
)

// group returns the letter's cause on one line, that with its variable parts
// masked, and the id that the latter makes.
func (l *Letter) group() (id, cause, pattern string) {
	cause = strings.Join(strings.Fields(text.Cut(l.Cause, 4*maxGroupCause)), " ")
	pattern = cause
	if strings.ContainsAny(cause, "0123456789") {
		pattern = variable.ReplaceAllStringFunc(uuids.ReplaceAllLiteralString(cause, "#"), func(word string) string {
			if word[0] > '9' && notAnID.MatchString(word) {
				return word
			}
			return "#"
		})
	}
	cause, pattern = text.Cut(cause, maxGroupCause), text.Cut(pattern, maxGroupCause)
	sum := sha256.Sum256([]byte(l.Origin.Queue + "\n" + pattern))
	return hex.EncodeToString(sum[:5]), cause, pattern
}
