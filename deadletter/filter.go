package deadletter

import (
	"bytes"
	"cmp"
	"errors"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/warren/warren/deadletter/internal/cause"
	"github.com/warren/warren/deadletter/internal/search"
)

// Filter selects the letters that meet all of its fields that are set. The zero
// Filter selects every letter.
type Filter struct {
	// IDs lists message ids, or results of [Letter.Ref].
	IDs []string `json:"ids,omitempty"`

	// Search is a part of the body, a header, an id or the cause, in any letter
	// case. A body is searched as text: decompressed, and in its declared charset.
	Search string `json:"search,omitempty"`

	// Cause is a part of the cause, or of the cause as a [Group] has it, in any letter case.
	Cause string `json:"cause,omitempty"`

	// Group is the ID of a [Group].
	Group string `json:"group,omitempty"`

	// Type is the message type.
	Type string `json:"type,omitempty"`

	// Since and Until bound [Letter.FailedAt], both inclusive. A letter with no
	// time meets neither.
	Since time.Time `json:"since,omitzero"`
	Until time.Time `json:"until,omitzero"`

	// Only keeps to letters that were seen in an earlier look.
	Only *Selection `json:"-"`

	// Limit keeps only the first so many.
	Limit int `json:"limit,omitempty"`
}

func (f Filter) check() error {
	switch {
	case f.Search != "" && len(search.Needle(f.Search)) == 0, f.Cause != "" && len(search.Needle(f.Cause)) == 0:
		return errors.New("the filter's text is blank, and would select every letter")
	case f.Limit < 0:
		return errors.New("the filter's limit is negative")
	case !f.Until.IsZero() && f.Until.Before(f.Since):
		return errors.New("the filter's time range ends before it begins")
	}
	return nil
}

// selectsAll reports whether f selects every letter up to its limit.
func (f Filter) selectsAll() bool {
	return f.Only == nil && len(f.IDs) == 0 && f.Search == "" && f.Cause == "" && f.Group == "" && f.Type == "" && f.Since.IsZero() && f.Until.IsZero()
}

// most returns how many letters f can select.
func (f Filter) most() int {
	most := cmp.Or(f.Limit, math.MaxInt)
	if f.Only != nil {
		return min(most, f.Only.Len())
	}
	return most
}

// matcher returns the test of each letter of one pass, which leaves the limit aside.
func (f Filter) matcher() func(*Letter) bool {
	ids := map[string]bool{}
	for _, id := range f.IDs {
		ids[id] = true
	}
	byRef := slices.ContainsFunc(f.IDs, func(id string) bool { return strings.HasPrefix(id, refPrefix) })
	hasTexts := f.textMatcher()
	shown := func(*Letter) bool { return true }
	if f.Only != nil {
		shown = f.Only.matcher()
	}
	return func(l *Letter) bool {
		return (f.Type == "" || l.Type == f.Type) &&
			(f.Since.IsZero() || !l.FailedAt.Before(f.Since)) &&
			(f.Until.IsZero() || !l.FailedAt.After(f.Until) && !l.FailedAt.IsZero()) &&
			(f.Group == "" || l.Group() == f.Group) &&
			(len(ids) == 0 || l.ID != "" && ids[l.ID] || byRef && ids[l.Ref()]) &&
			hasTexts(l) && shown(l)
	}
}

// textMatcher returns the test of Cause and Search.
func (f Filter) textMatcher() func(*Letter) bool {
	if f.Cause == "" && f.Search == "" {
		return func(*Letter) bool { return true }
	}
	inCause, anywhere := search.Needle(f.Cause), search.Needle(f.Search)
	var text []byte // reused from letter to letter
	return func(l *Letter) bool {
		text = search.AppendCause(text[:0], l.Cause, cause.Of(l.Cause))
		if !bytes.Contains(text, inCause) {
			return false
		}
		if !bytes.Contains(text, anywhere) {
			text = search.AppendMessage(text, &l.Message)
		}
		return bytes.Contains(text, anywhere)
	}
}
