package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/deadletter"
	"github.com/warren/warren/internal/display"
	"github.com/warren/warren/internal/msgjson"
	"github.com/warren/warren/internal/text"
)

const (
	listedGroups = 30
	maxShown     = 1000 // letters, which are kept until the look is over
	shownBody    = 2 << 20
)

func (a *app) listCommand() *cobra.Command {
	return a.reads(&cobra.Command{
		Use:     "list QUEUE.dlq",
		Aliases: []string{"ls"},
		Short:   "Count the letters by cause",
		Example: `  warren dlq list billing.dlq --since 1h`,
	}, func(r *reading, _ []string) error {
		s, err := r.summarize()
		if err != nil {
			return err
		}
		if err := a.result(s, func(w io.Writer) { writeSummary(w, r.queue.Name, s, listedGroups) }); err != nil {
			return err
		}
		if s.Letters == 0 {
			return r.none()
		}
		if !a.json && isTerminal(a.stdout) {
			a.note("\nTo see one: warren dlq show %s --group %s", line(r.queue.Name), s.Groups[0].ID)
		}
		return nil
	})
}

func (r *reading) summarize() (s *deadletter.Summary, err error) {
	err = r.do("Reading", func() error {
		s, err = r.queue.Summarize(r.cmd.Context(), r.filter)
		return err
	})
	return s, err
}

func writeSummary(w io.Writer, queue string, s *deadletter.Summary, most int) {
	fmt.Fprintf(w, "%s in %s\n", counted(s.Letters, "letter"), line(queue))
	if s.Letters == 0 {
		return
	}
	header, rest := []string{"COUNT", "GROUP", "LATEST", "FROM", "CAUSE"}, s.Letters
	var rows [][]any
	for _, g := range s.Groups[:min(most, len(s.Groups))] {
		count := fmt.Sprintf("%*s", max(len(number(s.Groups[0].Count)), len(header[0])), number(g.Count))
		rows, rest = append(rows, []any{count, g.ID, age(g.Last), text.Cut(cmp.Or(g.Queue, "(unknown)"), 48), g.Cause}), rest-g.Count
	}
	fmt.Fprintln(w)
	table(w, header, rows)
	if rest > 0 {
		fmt.Fprintf(w, "and %s with rarer causes\n", counted(rest, "letter"))
	}
}

func age(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return humanize.Time(t)
}

// shownLetter is a letter as show writes it in JSON.
type shownLetter struct {
	Ref      string            `json:"ref"`
	Group    string            `json:"group"`
	Cause    string            `json:"cause"`
	Origin   deadletter.Origin `json:"origin"`
	FailedAt time.Time         `json:"failedAt,omitzero"`
	Undated  bool              `json:"undated,omitempty"`
	Attempts int               `json:"attempts"`
	Requeues int               `json:"requeues"`
	TraceID  string            `json:"traceId,omitempty"`
	Message  json.RawMessage   `json:"message"` // as export writes it
}

func (a *app) showCommand() *cobra.Command {
	return a.reads(&cobra.Command{
		Use:   "show QUEUE.dlq [ID]",
		Short: "Show a letter with its cause, headers and body",
		Long:  "Show the first letter that matches, with its cause, headers and body. --count shows more.",
		Example: `  warren dlq show billing.dlq --cause declined --count 3
  warren dlq show billing.dlq 0199a1b2-7c3e-7def-8abc-5f2d9c0e1a44`,
		Args: queueAnd(0, 1),
	}, func(r *reading, ids []string) error {
		r.filter.IDs = append(r.filter.IDs, ids...)
		if r.filter.Limit > maxShown {
			return usageError("show takes at most %s; export writes any number", counted(maxShown, "letter"))
		}
		r.filter.Limit = cmp.Or(r.filter.Limit, len(r.filter.IDs), 1)
		var pages []string
		shown := []shownLetter{}
		err := r.do("Reading", func() error {
			return r.queue.Browse(r.cmd.Context(), r.filter, func(l *deadletter.Letter) error {
				if !a.json {
					pages = append(pages, describeLetter(l))
					return nil
				}
				l.Attempt, l.Redelivered = 0, false // of this look, not of the letter
				message, err := msgjson.MarshalDelivered(&l.Message)
				shown = append(shown, shownLetter{l.Ref(), l.Group(), l.Cause, l.Origin, l.FailedAt, l.Undated, l.Attempts, l.Requeues, l.TraceID(), message})
				return err
			})
		})
		if err == nil {
			err = a.result(shown, func(w io.Writer) { fmt.Fprint(w, strings.Join(pages, "\n"+strings.Repeat("-", 60)+"\n\n")) })
		}
		if err == nil && len(shown)+len(pages) == 0 {
			return cmp.Or(r.none(), attention("%q is empty", r.queue.Name))
		}
		return err
	})
}

func describeLetter(l *deadletter.Letter) string {
	var w strings.Builder
	when := func(t time.Time) string {
		if t.IsZero() {
			return ""
		}
		return fmt.Sprintf("%s (%s)", t.Local().Format(time.DateTime+" MST"), age(t))
	}
	failed := when(l.FailedAt)
	if l.Undated {
		failed = ""
	}
	facts := display.Rows([]display.Row{
		{"Id", l.ID}, {"Ref", l.Ref()}, {"Failed", failed}, {"Published", when(l.Timestamp)},
		{"Queue", cmp.Or(l.Origin.Queue, "(unknown)")}, {"Exchange", l.Origin.Exchange}, {"Routing key", l.Origin.RoutingKey},
		{"Attempts", display.Count(l.Attempts)}, {"Requeues", display.Count(l.Requeues)}, {"Trace", l.TraceID()},
	}...)
	var rows [][]any
	for _, row := range append(facts, display.Properties(&l.Message)...) {
		rows = append(rows, []any{row[0], row[1]})
	}
	table(&w, nil, rows)

	// Indented, a letter's own text cannot pass for a heading or another letter.
	section := func(title, content string) {
		if content = strings.TrimRight(content, "\n"); content != "" {
			fmt.Fprintf(&w, "\n%s\n  %s\n", title, strings.ReplaceAll(content, "\n", "\n  "))
		}
	}
	section("Cause", block(l.Cause))
	section("Stack", block(l.Stack))
	var headers strings.Builder
	for _, row := range display.Headers(l.Headers, broker.HeaderStackTrace) {
		fmt.Fprintf(&headers, "%s: %s\n", row[0], row[1])
	}
	section("Headers", headers.String())
	body, about := display.Body(&l.Message, shownBody), counted(len(l.Body), "byte")
	if body.Omitted > 0 {
		body.Text += fmt.Sprintf("\n... and %s; --json has them all", counted(body.Omitted, "more byte"))
	}
	if body.Note != "" {
		about += "; " + body.Note
	}
	section(fmt.Sprintf("Body (%s)", about), cmp.Or(body.Text, "(empty)"))
	return w.String()
}
