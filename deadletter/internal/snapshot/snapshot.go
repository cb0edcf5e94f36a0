// Package snapshot keeps the letters of one look at a queue, so that any number of
// people can page through them and search them without reading the queue again.
//
// Memory holds a small entry for each letter. The letters themselves, and their
// text in the form that is searched, are in two spools.
package snapshot

import (
	"crypto/rand"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren/deadletter"
	"github.com/warren/warren/deadletter/internal/cause"
	"github.com/warren/warren/deadletter/internal/search"
	"github.com/warren/warren/internal/msgjson"
)

const maxLetters, maxBytes = 3_000_000, 8 << 30

var (
	// ErrFull means that the snapshot takes no more letters.
	ErrFull = errors.New("a look keeps at most 3 million letters and 8 GiB")

	// ErrNoLetter means that the snapshot does not have the letter, or no longer.
	ErrNoLetter = errors.New("no such letter")
)

// Ref is a [deadletter.Letter.Ref] in 8 bytes.
type Ref uint64

// ParseRef returns 0, which no letter has, if text is not a ref.
func ParseRef(text string) Ref {
	n, _ := strconv.ParseUint(strings.TrimPrefix(text, "ref:"), 16, 64)
	return Ref(n)
}

func (r Ref) String() string { return fmt.Sprintf("ref:%016x", uint64(r)) }

// Snapshot is the letters of a queue. One goroutine may add to it while any
// number call its other methods.
type Snapshot struct {
	ID    string
	Taken time.Time

	records spool // each letter as JSON without its body, followed by the body
	texts   spool
	text    []byte // reused by Add
	holders atomic.Int32

	mu       sync.RWMutex
	entries  []entry // in queue order
	removed  int
	cursor   int // the entry that Remove looked at last
	groups   []group
	groupsBy map[groupID]int32

	byTime   timeOrder
	searches recentSearches
}

type entry struct {
	ref                Ref
	failedAt           int64 // in Unix seconds, or 0
	recordEnd, textEnd int64 // each begins where that of the entry before ends
	jsonSize           int32
	group              int32
	removed            bool
}

// groupID is a [deadletter.Group] id in 8 bytes.
type groupID uint64

func parseGroupID(text string) groupID {
	n, _ := strconv.ParseUint(text, 16, 64)
	return groupID(n)
}

// group holds no text, as there may be as many groups as letters.
type group struct {
	firstLine uint64 // a hash of the cause of its first letter
	first     int32
	varies    bool // another of its letters has a cause that is worded otherwise
}

var seed = maphash.MakeSeed()

// New returns an empty snapshot, which the caller holds.
func New() *Snapshot {
	s := &Snapshot{ID: rand.Text(), Taken: time.Now(), groupsBy: map[groupID]int32{}}
	s.Hold()
	return s
}

// Hold keeps the snapshot open until a matching Release.
func (s *Snapshot) Hold() { s.holders.Add(1) }

// Release deletes the snapshot's files if nobody else holds it.
func (s *Snapshot) Release() {
	if s.holders.Add(-1) == 0 {
		s.records.close()
		s.texts.close()
	}
}

// Add adds the next letter of the queue. After an error it must not be called again.
func (s *Snapshot) Add(l *deadletter.Letter) error {
	if n := len(s.entries); n >= maxLetters || n > 0 && s.entries[n-1].recordEnd+s.entries[n-1].textEnd >= maxBytes {
		return ErrFull
	}
	m := l.Message
	m.Attempt, m.Redelivered, m.Body = 0, false, nil
	record, err := msgjson.MarshalDelivered(&m)
	if err != nil {
		return err
	}
	e := entry{ref: ParseRef(l.Ref()), jsonSize: int32(len(record))}
	if !l.FailedAt.IsZero() {
		e.failedAt = l.FailedAt.Unix()
	}
	c := cause.Of(l.Cause)
	s.text = search.AppendMessage(search.AppendCause(s.text[:0], l.Cause, c), &l.Message)
	if e.recordEnd, err = s.records.add(record, l.Body); err != nil {
		return err
	}
	if e.textEnd, err = s.texts.add(s.text); err != nil {
		return err
	}
	id, line := parseGroupID(c.Group(l.Origin.Queue)), maphash.String(seed, c.Line)

	s.mu.Lock()
	defer s.mu.Unlock()
	var known bool
	if e.group, known = s.groupsBy[id]; !known {
		e.group = int32(len(s.groups))
		s.groupsBy[id], s.groups = e.group, append(s.groups, group{firstLine: line, first: int32(len(s.entries))})
	}
	if g := &s.groups[e.group]; g.firstLine != line {
		g.varies = true
	}
	s.entries = append(s.entries, e)
	return nil
}

// Len returns how many letters were added and have not been removed.
func (s *Snapshot) Len() int {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return len(s.entries) - s.removed
}

// Remove takes out letters that have left the queue.
func (s *Snapshot) Remove(refs []Ref) {
	if len(refs) == 0 {
		return
	}
	counts, left := make(map[Ref]int, len(refs)), len(refs)
	for _, ref := range refs {
		counts[ref]++
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	// Letters leave in queue order, so the next ones tend to follow the last.
	for i := 0; i < len(s.entries) && left > 0; i++ {
		s.cursor = (s.cursor + 1) % len(s.entries)
		if e := &s.entries[s.cursor]; !e.removed && counts[e.ref] > 0 {
			counts[e.ref]--
			e.removed, s.removed, left = true, s.removed+1, left-1
		}
	}
}

// Letter returns a letter whole.
func (s *Snapshot) Letter(ref Ref) (*deadletter.Letter, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	i := slices.IndexFunc(s.entries, func(e entry) bool { return e.ref == ref && !e.removed })
	if i < 0 {
		return nil, ErrNoLetter
	}
	return s.load(int32(i), withBody)
}

type extent int

const (
	withoutBody extent = iota
	withBody
)

// load reads a letter from its spool. The caller holds mu.
func (s *Snapshot) load(i int32, how extent) (*deadletter.Letter, error) {
	var start int64
	if i > 0 {
		start = s.entries[i-1].recordEnd
	}
	e := s.entries[i]
	size := int64(e.jsonSize)
	if how == withBody {
		size = e.recordEnd - start
	}
	record := make([]byte, size)
	if err := s.records.read(record, start); err != nil {
		return nil, err
	}
	m, err := msgjson.Unmarshal(record[:e.jsonSize])
	if err != nil {
		return nil, err
	}
	m.Body = record[e.jsonSize:]
	return deadletter.Read(m), nil
}
