// Package consoleclient makes the requests of the console's page, for tests and benchmarks.
package consoleclient

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"time"

	"github.com/warren/warren/deadletter"
	"github.com/warren/warren/internal/wait"
)

// Client is a page that is open on one queue.
type Client struct {
	Console http.Handler
	Queue   string
}

// Overview is the state of the queues and tasks.
type Overview struct {
	Counted bool
	Queues  []Queue
	Tasks   []Task
}

// Queue is one queue of an [Overview].
type Queue struct {
	Name, Depth      string
	Messages, Growth int
	Look             *Task
	Snapshot         *struct{ Letters, Unread, Arrived int }
}

// Task is a look, replay or discard.
type Task struct {
	ID, State, Delay, User string
	Chosen, Done           int
	EndedAt                time.Time
	Outcome                []string
}

// Result is the causes and letters that a query selects.
type Result struct {
	Subject                           map[string]any
	Total, Matching, Selected, Offset int
	Groups                            []deadletter.Group
	Timeline                          struct{ Counts []int }
	Letters                           []struct{ Ref, ID string }
}

// Complete reports whether the search has gone through all the letters that have been read.
func (r *Result) Complete() bool {
	covered, _ := r.Subject["covered"].(float64)
	return int(covered) == r.Total
}

// Get asks for path, with the given names and values beside the queue.
func (c Client) Get(ctx context.Context, answer any, path string, params ...string) error {
	query := url.Values{"queue": {c.Queue}}
	for i := 0; i < len(params); i += 2 {
		query.Set(params[i], params[i+1])
	}
	return c.do(httptest.NewRequestWithContext(ctx, http.MethodGet, "/api/"+path+"?"+query.Encode(), nil), answer)
}

// Post sends body as JSON.
func (c Client) Post(ctx context.Context, answer any, path string, body map[string]any) error {
	encoded, err := json.Marshal(body)
	if err != nil {
		return err
	}
	r := httptest.NewRequestWithContext(ctx, http.MethodPost, "/api/"+path, bytes.NewReader(encoded))
	r.Header.Set("Content-Type", "application/json")
	return c.do(r, answer)
}

func (c Client) do(r *http.Request, answer any) error {
	w := httptest.NewRecorder()
	c.Console.ServeHTTP(w, r)
	if w.Code != http.StatusOK {
		return fmt.Errorf("%s: status %d: %.500s", r.URL.Path, w.Code, w.Body)
	}
	switch answer := answer.(type) {
	case nil:
		return nil
	case *[]byte:
		*answer = w.Body.Bytes()
		return nil
	}
	return json.Unmarshal(w.Body.Bytes(), answer)
}

// Await polls until done accepts the overview and the client's queue in it.
func (c Client) Await(ctx context.Context, done func(Overview, Queue) bool) (Overview, Queue, error) {
	for {
		var o Overview
		var own Queue
		err := c.Get(ctx, &o, "queues")
		for _, q := range o.Queues {
			if q.Name == c.Queue {
				own = q
			}
		}
		if err != nil || done(o, own) {
			return o, own, err
		}
		if !wait.Sleep(ctx, 20*time.Millisecond) {
			return o, own, fmt.Errorf("%w; the overview is %+v", ctx.Err(), o)
		}
	}
}

// StartLook has the queue read again.
func (c Client) StartLook(ctx context.Context) error {
	return c.Post(ctx, nil, "looks", map[string]any{"queue": c.Queue, "again": true})
}

// Look has the queue read again, and waits for that to end well.
func (c Client) Look(ctx context.Context) error {
	if err := c.StartLook(ctx); err != nil {
		return err
	}
	_, q, err := c.Await(ctx, func(_ Overview, q Queue) bool { return !q.Look.EndedAt.IsZero() })
	if err == nil && q.Look.State != "done" {
		return fmt.Errorf("the look ended as %+v", *q.Look)
	}
	return err
}

// Find asks for letters until the search is complete.
func (c Client) Find(ctx context.Context, params ...string) (*Result, error) {
	for {
		r := &Result{}
		if err := c.Get(ctx, r, "letters", params...); err != nil || r.Complete() {
			return r, err
		}
	}
}

// Propose asks to replay or discard the subject of a result, and returns the id to confirm.
func (c Client) Propose(ctx context.Context, action string, subject map[string]any) (id string, err error) {
	request := map[string]any{"queue": c.Queue, "action": action}
	maps.Copy(request, subject)
	var proposal Task
	err = c.Post(ctx, &proposal, "tasks", request)
	return proposal.ID, err
}
