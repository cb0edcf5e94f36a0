package main

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/warren/warren/deadletter"
	"github.com/warren/warren/internal/settings"
)

var filterFlags = []string{"id", "search", "cause", "group", "type", "since", "until", "count"}

// addFilterFlags has flags fill f. An empty value, as an unset shell variable
// gives, is an error and never selects everything.
func addFilterFlags(cmd *cobra.Command, f *deadletter.Filter) {
	add := func(name, usage string, set func(string) error) {
		cmd.Flags().Func(name, usage, func(value string) error {
			switch {
			case strings.TrimSpace(value) == "":
				return errors.New("it is empty")
			case cmd.Flags().Changed(name) && name != "id":
				return errors.New("it may be given only once")
			}
			return set(value)
		})
		_ = cmd.RegisterFlagCompletionFunc(name, cobra.NoFileCompletions) // the flag exists
	}
	text := func(to *string) func(string) error { return func(s string) error { *to = s; return nil } }
	add("id", "only the letter with this `ID` or ref; may be repeated", func(s string) error { f.IDs = append(f.IDs, s); return nil })
	add("search", "only letters with `TEXT` in the body, headers, ids or cause, in any case", text(&f.Search))
	add("cause", "only letters whose cause contains `TEXT`, in any case", text(&f.Cause))
	add("group", "only the `GROUP` that list shows", text(&f.Group))
	add("type", "only letters of this message `TYPE`", text(&f.Type))
	add("since", "only failures from `TIME` on: 90m, 2d, 2026-03-01, '2026-03-01 14:30'", func(s string) (err error) {
		f.Since, _, err = parseTime(s, time.Now())
		return err
	})
	add("until", "only failures up to and including `TIME`", func(s string) (err error) {
		_, f.Until, err = parseTime(s, time.Now())
		return err
	})
	add("count", "only the first `N`", func(s string) (err error) {
		if f.Limit, err = settings.Int(s); err != nil || f.Limit < 1 {
			return errors.New("want a whole number from 1")
		}
		return nil
	})
}

func filtered(cmd *cobra.Command) bool { return slices.ContainsFunc(filterFlags, cmd.Flags().Changed) }

// requireSelection makes a command that changes the queue take --all or a filter.
func requireSelection(cmd *cobra.Command) {
	all := cmd.Flags().Bool("all", false, "every letter")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if *all == filtered(cmd) {
			return usageError("say which letters: either --all, or any of --%s", strings.Join(filterFlags, ", --"))
		}
		return nil
	}
}

// parseTime returns the first and last instants of what text names: an age, a
// day, a minute or a second. Without a zone it is local time.
func parseTime(text string, now time.Time) (first, last time.Time, err error) {
	if age, err := settings.Duration(text, 0); err == nil && age > 0 {
		return now.Add(-age), now.Add(-age), nil
	}
	if day, err := time.ParseInLocation(time.DateOnly, text, now.Location()); err == nil {
		return day, day.AddDate(0, 0, 1).Add(-1), nil
	}
	for layout, length := range map[string]time.Duration{"2006-01-02T15:04": time.Minute, "2006-01-02T15:04:05": time.Second, time.RFC3339: time.Second} {
		if t, err := time.ParseInLocation(layout, strings.Replace(text, " ", "T", 1), now.Location()); err == nil {
			return t, t.Add(length - 1), nil
		}
	}
	return first, last, errors.New("want an age such as 90m or 2d, or a time such as 2026-03-01, '2026-03-01 14:30' or 2026-03-01T14:30:00Z")
}
