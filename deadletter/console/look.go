package console

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/deadletter"
	"github.com/warren/warren/internal/display"
)

const pageSize, shownBody = 50, 32 << 10

// lookView is all that one pass over a queue has to show.
type lookView struct {
	Summary  deadletter.Summary `json:"summary"`  // of the filter without its group
	Selected int                `json:"selected"` // letters in that group
	PageSize int                `json:"pageSize"`
	Letters  []letterView       `json:"letters"`
}

type letterView struct {
	Ref      string        `json:"ref"`
	ID       string        `json:"id"`
	Type     string        `json:"type"`
	Queue    string        `json:"queue"`
	FailedAt time.Time     `json:"failedAt,omitzero"`
	Cause    string        `json:"cause"`
	Stack    string        `json:"stack"`
	Facts    [][2]string   `json:"facts"`
	Headers  []display.Row `json:"headers"`
	Body     string        `json:"body"`
	Size     int           `json:"size"`
	Omitted  int           `json:"omitted"`
}

func look(ctx context.Context, q deadletter.Queue, req request) (any, error) {
	view := lookView{Summary: deadletter.Summary{Groups: []deadletter.Group{}}, PageSize: pageSize, Letters: []letterView{}}
	group := req.Filter.Group
	req.Filter.Group = ""
	err := q.Browse(ctx, req.Filter, func(l *deadletter.Letter) error {
		if id := view.Summary.Add(l); group != "" && id != group {
			return nil
		}
		if view.Selected++; view.Selected > req.Offset && len(view.Letters) < pageSize {
			view.Letters = append(view.Letters, viewOf(l))
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	for i := range view.Summary.Groups {
		g := &view.Summary.Groups[i]
		g.Cause, g.Queue = display.Line(g.Cause), display.Line(g.Queue)
	}
	return view, nil
}

func viewOf(l *deadletter.Letter) letterView {
	v := letterView{
		Ref: l.Ref(), ID: display.Line(l.ID), Type: display.Line(l.Type), Queue: display.Line(l.Origin.Queue), FailedAt: l.FailedAt,
		Cause: display.Block(l.Cause), Stack: display.Block(l.Stack), Size: len(l.Body),
		Headers: display.Headers(l.Headers, broker.HeaderStackTrace),
	}
	body := display.Body(&l.Message, shownBody)
	v.Body, v.Omitted = body.Text, body.Omitted
	v.Facts = slices.DeleteFunc([][2]string{
		{"Queue", l.Origin.Queue}, {"Exchange", l.Origin.Exchange}, {"Routing key", l.Origin.RoutingKey},
		{"Attempts", strconv.Itoa(l.Attempts)}, {"Requeues", strconv.Itoa(l.Requeues)},
		{"Trace id", l.TraceID()}, {"Correlation id", l.CorrelationID}, {"Content", strings.TrimSpace(l.ContentType + " " + l.ContentEncoding)},
	}, func(fact [2]string) bool { return fact[1] == "" || fact[1] == "0" })
	for i := range v.Facts {
		v.Facts[i][1] = display.Line(v.Facts[i][1])
	}
	return v
}
