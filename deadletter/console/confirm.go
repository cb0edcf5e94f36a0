package console

import (
	"net/http"
	"slices"
	"time"

	"github.com/warren/warren/deadletter/internal/snapshot"
)

// A change takes two requests. The first proposes it, which fixes its letters and
// gives it an id. The second confirms that id. Repeating either repeats no change.

const maxProposals, maxUnfinished, maxFinished = 16, 16, 20

// subject says which letters of a snapshot a change or an export is about: one
// letter, or else those of a result that the page showed.
type subject struct {
	Letter string `json:"letter,omitempty"`

	Snapshot string    `json:"snapshot,omitempty"`
	Covered  int       `json:"covered,omitempty"`
	Search   string    `json:"search,omitempty"`
	Cause    string    `json:"cause,omitempty"`
	Since    time.Time `json:"since,omitzero"`
	Until    time.Time `json:"until,omitzero"`
}

func (s subject) query() snapshot.Query {
	return snapshot.Query{Search: s.Search, Group: s.Cause, Since: s.Since, Until: s.Until}
}

func (s subject) choose(from *snapshot.Snapshot) (snapshot.Choice, error) {
	if s.Snapshot != from.ID {
		return snapshot.Choice{}, refusal(http.StatusConflict, "The queue has just been read again. Check the list, and try once more.")
	}
	return from.Choose(s.query(), s.Covered)
}

func (s subject) refs(from *snapshot.Snapshot) ([]snapshot.Ref, error) {
	if s.Letter != "" {
		_, err := letterOf(from, s.Letter)
		return []snapshot.Ref{snapshot.ParseRef(s.Letter)}, err
	}
	choice, err := s.choose(from)
	if err != nil {
		return nil, err
	}
	return choice.Refs(), nil
}

type proposalRequest struct {
	Action action `json:"action"`
	Queue  string `json:"queue"`
	subject
}

type proposalView struct {
	ID      string `json:"id"`
	Letters int    `json:"letters"`
	Risk    string `json:"risk,omitempty"`
}

func (c *Console) propose(r *http.Request) (*proposalView, error) {
	if c.readOnly {
		return nil, refusal(http.StatusForbidden, "This console is read-only.")
	}
	req, err := readJSON[proposalRequest](r, maxRequest)
	if err != nil {
		return nil, err
	}
	if req.Action != actionReplay && req.Action != actionDiscard {
		return nil, refusal(http.StatusBadRequest, "The action must be replay or discard.")
	}
	q, shown, err := c.holdSnapshot(req.Queue)
	if err != nil {
		return nil, err
	}
	defer shown.Release()
	refs, err := req.refs(shown)
	if err != nil {
		return nil, err
	}
	if len(refs) == 0 {
		return nil, refusal(http.StatusConflict, "Those letters have left the queue.")
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	ch := &change{task: newTask(req.Action, q), console: c, subject: req.subject, risk: q.risk, refs: refs, chosen: len(refs)}
	if c.proposals = append(c.proposals, ch); len(c.proposals) > maxProposals {
		c.proposals = slices.Delete(c.proposals, 0, 1)
	}
	return &proposalView{ch.id, ch.chosen, ch.risk}, nil
}

// confirmation holds the choices of a replay.
type confirmation struct {
	Rate float64 `json:"rate"`
	To   string  `json:"to"`
	Edit *edit   `json:"edit"`
}

func (c *Console) startChange(r *http.Request) (struct{}, error) {
	req, err := readJSON[confirmation](r, maxEditRequest)
	if err != nil {
		return struct{}{}, err
	}
	id, user := r.PathValue("id"), c.userOf(r)
	c.mu.Lock()
	ch, repeated := findChange(c.proposals, id), findChange(c.changes, id) != nil
	c.mu.Unlock()
	switch {
	case repeated:
		return struct{}{}, nil
	case ch == nil:
		return struct{}{}, refusal(http.StatusNotFound, "Nothing was done: the question is too old, or another server asked it. Try once more.")
	case req.To != "" && !c.maySendTo(req.To):
		return struct{}{}, refusal(http.StatusBadRequest, "%.255q is not one of this console's work queues.", req.To)
	}
	mend, err := c.mender(ch, req.Edit, user)
	if err != nil {
		return struct{}{}, err
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if ch.state != stateProposed { // a repeat of this request has overtaken it
		return struct{}{}, nil
	}
	if err := c.makeRoomForChange(); err != nil {
		return struct{}{}, err
	}
	ch.user, ch.options.Rate, ch.options.To, ch.options.Edit = user, req.Rate, req.To, mend
	if err := c.start(ch.task, ch, ch.risk != ""); err != nil {
		return struct{}{}, err
	}
	c.changes = append(c.changes, ch)
	c.proposals = slices.DeleteFunc(c.proposals, func(p *change) bool { return p == ch })
	s := ch.subject
	ch.log("warren: a console task was confirmed", "letter", s.Letter, "search", s.Search, "group", s.Cause, "to", req.To, "edited", mend != nil)
	return struct{}{}, nil
}

// maySendTo keeps a replay within the topology. A console that was given only
// dead-letter queues has no topology, and may send to any other queue.
func (c *Console) maySendTo(name string) bool {
	if i := slices.IndexFunc(c.queues, func(q *queue) bool { return q.name == name }); i >= 0 {
		return !c.queues[i].dead
	}
	return !slices.ContainsFunc(c.queues, func(q *queue) bool { return !q.dead })
}

// makeRoomForChange forgets the oldest finished change if there are many. The caller holds mu.
func (c *Console) makeRoomForChange() error {
	finished := 0
	for _, ch := range c.changes {
		if ch.ended() {
			finished++
		}
	}
	if len(c.changes)-finished >= maxUnfinished {
		return refusal(http.StatusTooManyRequests, "%d tasks are under way already. Wait for one to end.", maxUnfinished)
	}
	if finished >= maxFinished {
		oldest := slices.IndexFunc(c.changes, (*change).ended)
		c.changes = slices.Delete(c.changes, oldest, oldest+1)
	}
	return nil
}
