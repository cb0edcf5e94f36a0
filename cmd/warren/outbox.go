package main

import (
	"context"
	"fmt"
	"io"
	"iter"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/warren/warren/outbox"
)

// outboxApp is what the outbox commands share.
type outboxApp struct {
	*app
	prefix string
}

func (a *app) outboxCommand() *cobra.Command {
	o := &outboxApp{app: a}
	cmd := group("outbox", "Look after a service's outbox table",
		o.statusCommand(),
		o.listCommand("failed", "List the messages that the relay has given up on", (*outbox.Outbox).Failures),
		o.listCommand("retrying", "List the messages that the relay keeps trying", (*outbox.Outbox).Retrying),
		o.resendCommand(), o.discardCommand(), o.schemaCommand(), o.migrateCommand())
	cmd.Long = cmd.Short + ".\n\n" + databaseHelp
	cmd.PersistentFlags().StringVar(&o.prefix, "prefix", "warren", "what the names of the tables begin with")
	return cmd
}

func (o *outboxApp) statusCommand() *cobra.Command {
	return &cobra.Command{
		Use: "status", Short: "Count the messages that are not sent yet", Args: cobra.NoArgs,
		RunE: o.withOutbox(func(ctx context.Context, box *outbox.Outbox) error {
			s, err := box.Stats(ctx)
			if err != nil {
				return err
			}
			counts := map[string]any{"pending": s.Pending, "delayed": s.Delayed, "held": s.Held, "failed": s.Failed, "ageSeconds": s.Age.Seconds()}
			return o.result(counts, func(w io.Writer) {
				table(w, []string{"PENDING", "OLDEST", "DELAYED", "HELD", "FAILED"},
					[][]any{{s.Pending, s.Age.Round(time.Second), s.Delayed, s.Held, s.Failed}})
			})
		}),
	}
}

func (o *outboxApp) listCommand(name, short string, list func(*outbox.Outbox, context.Context) iter.Seq2[outbox.Failure, error]) *cobra.Command {
	var limit uint
	cmd := &cobra.Command{
		Use: name, Short: short, Args: cobra.NoArgs,
		RunE: o.withOutbox(func(ctx context.Context, box *outbox.Outbox) error {
			failures := []outbox.Failure{}
			var rows [][]any
			for f, err := range list(box, ctx) {
				if err != nil {
					return err
				}
				if limit > 0 && uint(len(rows)) == limit {
					defer o.note("There are more; raise --limit to see them.")
					break
				}
				failures = append(failures, f)
				rows = append(rows, []any{f.Row, f.Failed.Format(time.RFC3339), f.MessageID, f.Exchange, f.RoutingKey, f.OrderingKey, f.Reason})
			}
			return o.result(failures, func(w io.Writer) {
				table(w, []string{"ROW", "FAILED", "MESSAGE ID", "EXCHANGE", "ROUTING KEY", "ORDERING KEY", "REASON"}, rows)
			})
		}),
	}
	cmd.Flags().UintVar(&limit, "limit", 100, "list at most this many, or with 0 all")
	return cmd
}

func (o *outboxApp) resendCommand() *cobra.Command {
	return o.changeCommand("resend", "resent", "Have the relay try failed or retrying messages now", (*outbox.Outbox).Resend)
}

func (o *outboxApp) discardCommand() *cobra.Command {
	var yes bool
	cmd := o.changeCommand("discard", "discarded", "Delete failed or retrying messages, and let the later ones of their keys go",
		func(box *outbox.Outbox, ctx context.Context, rows ...int64) (int, error) {
			if !yes && len(rows) > 0 {
				if err := o.confirm(ctx, fmt.Sprintf("Delete %d unsent message(s) for good?", len(rows)), "--yes"); err != nil {
					return 0, err
				}
			}
			return box.Discard(ctx, rows...)
		})
	cmd.Flags().BoolVar(&yes, "yes", false, "do not ask first")
	return cmd
}

// changeCommand returns a command that applies change to the rows that it is given.
func (o *outboxApp) changeCommand(name, done, short string, change func(*outbox.Outbox, context.Context, ...int64) (int, error)) *cobra.Command {
	var all bool
	var rows []int64
	cmd := &cobra.Command{
		Use: name + " {ROW... | --all}", Short: short,
		Args: func(_ *cobra.Command, args []string) error {
			if all == (len(args) > 0) {
				return usageError("name the rows, as 'warren outbox failed' lists them, or pass --all")
			}
			for _, arg := range args {
				row, err := strconv.ParseInt(arg, 10, 64)
				if err != nil {
					return usageError("%q is not a number from the ROW column of 'warren outbox failed'", arg)
				}
				rows = append(rows, row)
			}
			slices.Sort(rows)
			rows = slices.Compact(rows)
			return nil
		},
		RunE: o.withOutbox(func(ctx context.Context, box *outbox.Outbox) error {
			if all {
				for f, err := range box.Failures(ctx) {
					if err != nil {
						return err
					}
					rows = append(rows, f.Row)
				}
			}
			n, err := change(box, ctx, rows...)
			if err != nil {
				return err
			}
			if err := o.result(map[string]int{done: n}, func(w io.Writer) { fmt.Fprintln(w, n, done) }); err != nil {
				return err
			}
			if n < len(rows) {
				return attention("%d of the rows are not failed or retrying messages, and were left alone", len(rows)-n)
			} else if n == 0 {
				return attention("no message has failed")
			}
			return nil
		}),
	}
	cmd.Flags().BoolVar(&all, "all", false, "take every failed message")
	return cmd
}

func (o *outboxApp) schemaCommand() *cobra.Command {
	var from uint
	cmd := &cobra.Command{
		Use: "schema {postgresql | mysql | sqlite}", Short: "Print the SQL that makes the tables, for your migration tool",
		Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			scripts, err := outbox.Migrations(dialectNamed(args[0]), o.prefix)
			if err != nil {
				return usageError("%w", err)
			}
			if from > uint(len(scripts)) {
				return usageError("--from is %d, and the newest version is %d", from, len(scripts))
			}
			return o.result(scripts[from:], func(w io.Writer) {
				for i, script := range scripts[from:] {
					fmt.Fprintf(w, "-- Warren's outbox, version %d\n\n%s\n", int(from)+i+1, script)
				}
			})
		},
	}
	cmd.Flags().UintVar(&from, "from", 0, "the version that the database has already")
	return cmd
}

func (o *outboxApp) migrateCommand() *cobra.Command {
	return &cobra.Command{
		Use: "migrate", Short: "Make the tables, or bring them up to date", Args: cobra.NoArgs,
		RunE: o.withOutbox(func(ctx context.Context, box *outbox.Outbox) error {
			if err := box.Migrate(ctx); err != nil {
				return err
			}
			return o.result(map[string]bool{"upToDate": true}, func(w io.Writer) { fmt.Fprintln(w, "The tables are up to date.") })
		}),
	}
}
