package console

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/warren/warren/deadletter"
	"github.com/warren/warren/internal/display"
)

const maxRequest = 64 << 10

type request struct {
	Queue      string            `json:"queue"`
	Filter     deadletter.Filter `json:"filter"`
	AcceptRisk bool              `json:"acceptRisk"`
	Offset     int               `json:"offset"` // of a look
	Rate       float64           `json:"rate"`   // of a replay
}

// event is one line of a task's answer: any number with progress, and then one that ends it.
type event struct {
	Done   int    `json:"done,omitempty"`
	Total  int    `json:"total,omitempty"`
	End    bool   `json:"end,omitempty"`
	Result any    `json:"result,omitempty"` // there may be one despite an error
	Error  string `json:"error,omitempty"`
	Risky  bool   `json:"risky,omitempty"`
}

// task serves work that goes through a queue. It stops if the page leaves.
func (c *console) task(run func(context.Context, deadletter.Queue, request) (any, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// No form can send this type, so it also guards browsers that name no origin.
		if r.Header.Get("Content-Type") != "application/json" {
			http.Error(w, "the body must be application/json", http.StatusUnsupportedMediaType)
			return
		}
		var req request
		in := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxRequest))
		in.DisallowUnknownFields()
		if err := in.Decode(&req); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		if !slices.Contains(c.names, req.Queue) {
			http.Error(w, "that is not one of this console's dead-letter queues", http.StatusNotFound)
			return
		}
		_, _ = io.Copy(io.Discard, http.MaxBytesReader(w, r.Body, maxRequest)) // only then does the server notice the page leaving

		w.Header().Set("Content-Type", "application/jsonl")
		w.Header().Set("X-Accel-Buffering", "no")
		control, sent := http.NewResponseController(w), time.Now()
		// Failures are left aside: a writer may lack these abilities, and a page that has left ends the context.
		_ = control.SetReadDeadline(time.Time{})
		send := func(e event) {
			sent = time.Now()
			_ = control.SetWriteDeadline(sent.Add(30 * time.Second))
			_ = json.NewEncoder(w).Encode(e)
			_ = control.Flush()
			_ = control.SetWriteDeadline(time.Time{})
		}
		send(event{})
		result, err := run(r.Context(), deadletter.Queue{
			Broker: c.broker, Name: req.Queue, AcceptRisk: req.AcceptRisk,
			Progress: func(done, total int) {
				if time.Since(sent) > 100*time.Millisecond {
					send(event{Done: done, Total: total})
				}
			},
		}, req)
		last := event{End: true, Result: result, Risky: errors.Is(err, deadletter.ErrRisky)}
		if err != nil {
			last.Error = display.Line(err.Error())
		}
		send(last)
	})
}

// errNoLimit keeps a change to as many letters as the person saw.
var errNoLimit = errors.New("a change must say how many letters it is for")

func replay(ctx context.Context, q deadletter.Queue, req request) (any, error) {
	if req.Filter.Limit < 1 {
		return nil, errNoLimit
	}
	return q.Replay(ctx, req.Filter, deadletter.ReplayOptions{Rate: req.Rate})
}

func discard(ctx context.Context, q deadletter.Queue, req request) (any, error) {
	if req.Filter.Limit < 1 {
		return nil, errNoLimit
	}
	n, err := q.Discard(ctx, req.Filter)
	return map[string]int{"discarded": n}, err
}
