package console

import (
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/deadletter"
	"github.com/warren/warren/deadletter/internal/snapshot"
	"github.com/warren/warren/internal/display"
	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/text"
)

const (
	pageSize     = 50
	maxRowCause  = 200
	maxShownBody = 2 << 20
)

// resultView is a [snapshot.Result] for the page.
type resultView struct {
	Subject    subject            `json:"subject"` // to replay, discard or export just these
	Total      int                `json:"total"`
	Matching   int                `json:"matching"`
	Groups     []deadletter.Group `json:"groups"`
	GroupCount int                `json:"groupCount"`
	Selected   int                `json:"selected"`
	Timeline   snapshot.Timeline  `json:"timeline"`
	Offset     int                `json:"offset"`
	PageSize   int                `json:"pageSize"`
	Letters    []rowView          `json:"letters"`
}

type rowView struct {
	Ref      string    `json:"ref"`
	Place    int       `json:"place"`
	ID       string    `json:"id"`
	Type     string    `json:"type"`
	Cause    string    `json:"cause"`
	FailedAt time.Time `json:"failedAt,omitzero"`
	Undated  bool      `json:"undated"`
}

func subjectOf(params url.Values) (s subject, err error) {
	s = subject{Snapshot: params.Get("snapshot"), Search: params.Get("search"), Cause: params.Get("cause")}
	s.Covered, _ = strconv.Atoi(params.Get("covered")) // without it, an export is empty
	for name, t := range map[string]*time.Time{"since": &s.Since, "until": &s.Until} {
		if value := params.Get(name); value != "" {
			if *t, err = time.Parse(time.RFC3339, value); err != nil {
				return s, refusal(http.StatusBadRequest, "%.64q in the address is not a time.", value)
			}
		}
	}
	return s, nil
}

func (c *Console) letters(r *http.Request) (*resultView, error) {
	params := r.URL.Query()
	asked, err := subjectOf(params)
	if err != nil {
		return nil, err
	}
	_, s, err := c.holdSnapshot(params.Get("queue"))
	if err != nil {
		return nil, err
	}
	defer s.Release()
	offset, _ := strconv.Atoi(params.Get("offset")) // without it, the page is the first
	found, err := s.Find(asked.query(), snapshot.Page{Offset: offset, Size: pageSize, Around: snapshot.ParseRef(params.Get("letter"))})
	if err != nil {
		return nil, err
	}
	asked.Snapshot, asked.Covered = s.ID, found.Covered
	v := &resultView{
		Subject: asked, Total: found.Total, Matching: found.Matching, Groups: []deadletter.Group{}, GroupCount: found.GroupCount,
		Selected: found.Selected, Timeline: found.Timeline, Offset: found.Offset, PageSize: pageSize, Letters: []rowView{},
	}
	for _, g := range found.Groups {
		g.Cause, g.Queue = display.Line(g.Cause), display.Line(text.Cut(g.Queue, field.MaxName))
		v.Groups = append(v.Groups, g)
	}
	for _, l := range found.Letters {
		v.Letters = append(v.Letters, rowView{
			Ref: l.Ref.String(), Place: l.Place, ID: display.Line(l.ID), Type: display.Line(l.Type),
			Cause: display.Line(text.Cut(l.Cause, maxRowCause)), FailedAt: l.FailedAt, Undated: l.Undated,
		})
	}
	return v, nil
}

type letterView struct {
	Ref         string            `json:"ref"`
	ID          string            `json:"id"`
	Origin      string            `json:"origin"`
	FailedAt    time.Time         `json:"failedAt,omitzero"`
	PublishedAt time.Time         `json:"publishedAt,omitzero"`
	Cause       string            `json:"cause"`
	Stack       string            `json:"stack"`
	Facts       []display.Row     `json:"facts"`
	Headers     []display.Row     `json:"headers"`
	Body        display.ShownBody `json:"body"`
	Size        int               `json:"size"`
}

func (c *Console) letter(r *http.Request) (*letterView, error) {
	l, err := c.requestedLetter(r)
	if err != nil {
		return nil, err
	}
	v := &letterView{
		Ref: r.URL.Query().Get("letter"), ID: display.Line(l.ID), Origin: display.Line(l.Origin.Queue),
		Cause: display.Block(l.Cause), Stack: display.Block(l.Stack), Headers: display.Headers(l.Headers, broker.HeaderStackTrace),
		Body: display.Body(&l.Message, maxShownBody), Size: len(l.Body),
	}
	facts := []display.Row{
		{"Id", l.ID}, {"Queue", l.Origin.Queue}, {"Exchange", l.Origin.Exchange}, {"Routing key", l.Origin.RoutingKey},
		{"Attempts", display.Count(l.Attempts)}, {"Requeues", display.Count(l.Requeues)}, {"Trace id", l.TraceID()},
	}
	if !l.Undated {
		v.FailedAt = l.FailedAt
	}
	if year := l.Timestamp.UTC().Year(); year >= 1 && year < 9999 {
		v.PublishedAt = l.Timestamp
	} else { // a publisher's milliseconds, say, which JSON cannot hold as a time
		facts = append(facts, display.Row{"Timestamp", strconv.FormatInt(l.Timestamp.Unix(), 10)})
	}
	v.Facts = append(display.Rows(facts...), display.Properties(&l.Message)...)
	return v, nil
}

func (c *Console) requestedLetter(r *http.Request) (*deadletter.Letter, error) {
	params := r.URL.Query()
	return c.letterIn(params.Get("queue"), params.Get("letter"))
}

func (c *Console) letterIn(queue, ref string) (*deadletter.Letter, error) {
	_, s, err := c.holdSnapshot(queue)
	if err != nil {
		return nil, err
	}
	defer s.Release()
	return letterOf(s, ref)
}

func letterOf(s *snapshot.Snapshot, ref string) (*deadletter.Letter, error) {
	l, err := s.Letter(snapshot.ParseRef(ref))
	if errors.Is(err, snapshot.ErrNoLetter) {
		return nil, refusal(http.StatusNotFound, "That letter is not among those that were read. It may have been replayed or discarded.")
	}
	return l, err
}
