package deadletter

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"strings"
	"time"
)

// Filter selects the letters that meet all of its fields that are set. The zero
// Filter selects every letter.
type Filter struct {
	// IDs lists message ids, or results of [Letter.Ref].
	IDs []string `json:"ids,omitempty"`

	// Cause is a part of the cause, in any letter case.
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
	case f.Limit < 0:
		return errors.New("the filter's limit is negative")
	case !f.Until.IsZero() && f.Until.Before(f.Since):
		return errors.New("the filter's time range ends before it begins")
	}
	return nil
}

// selectsAll reports whether f selects every letter up to its limit.
func (f Filter) selectsAll() bool {
	return f.Only == nil && len(f.IDs) == 0 && f.Cause == "" && f.Group == "" && f.Type == "" && f.Since.IsZero() && f.Until.IsZero()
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
	cause, ids := strings.ToLower(f.Cause), map[string]bool{}
	for _, id := range f.IDs {
		ids[id] = true
	}
	byRef := slices.ContainsFunc(f.IDs, func(id string) bool { return strings.HasPrefix(id, refPrefix) })
	shown := func(*Letter) bool { return true }
	if f.Only != nil {
		shown = f.Only.matcher()
	}
	return func(l *Letter) bool {
		return (f.Type == "" || l.Type == f.Type) &&
			(f.Since.IsZero() || !l.FailedAt.Before(f.Since)) &&
			(f.Until.IsZero() || !l.FailedAt.After(f.Until) && !l.FailedAt.IsZero()) &&
			(cause == "" || strings.Contains(strings.ToLower(l.Cause), cause)) &&
			(f.Group == "" || l.Group() == f.Group) &&
			(len(ids) == 0 || l.ID != "" && ids[l.ID] || byRef && ids[l.Ref()]) &&
			shown(l)
	}
}
