package main

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/warren/warren/deadletter"
)

func (a *app) dlqCommand() *cobra.Command {
	return group("dlq", "See why messages failed, and send them again",
		a.listCommand(), a.showCommand(), a.replayCommand(), a.discardCommand(), a.exportCommand(), a.importCommand())
}

// reading is a command that goes through the dead-letter queue in its first argument.
type reading struct {
	*app
	cmd    *cobra.Command
	queue  deadletter.Queue
	filter deadletter.Filter
}

// reads gives cmd the filter flags, and has it call run.
func (a *app) reads(cmd *cobra.Command, run func(r *reading, args []string) error) *cobra.Command {
	r := &reading{app: a, cmd: cmd}
	addFilterFlags(cmd, &r.filter)
	cmd.Flags().BoolVar(&r.queue.AcceptRisk, "accept-risk", false, "do not ask where looking counts against a delivery limit")
	cmd.Flags().DurationVar(&r.queue.Wait, "wait", 10*time.Second, "how long to wait if someone else is using the queue")
	cmd.Flags().SortFlags = false
	if cmd.ValidArgsFunction = completeQueue; cmd.Args == nil {
		cmd.Args = queueAnd(0, 0)
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		b, err := a.dial(cmd.Context())
		if err != nil {
			return err
		}
		r.queue.Broker, r.queue.Name = b, args[0]
		if _, err := b.InspectQueue(cmd.Context(), args[0]+".dlq"); err == nil {
			a.note("You may have meant %q.", args[0]+".dlq")
		}
		return run(r, args[1:])
	}
	return cmd
}

// queueAnd accepts the name of a queue, and so many further arguments.
func queueAnd(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < 1+least || len(args) > 1+most {
			return fmt.Errorf("usage: %s", cmd.UseLine())
		}
		return nil
	}
}

// do runs f with a progress bar. If that would be risky it asks, and runs f again.
func (r *reading) do(doing string, f func() error) error {
	ctx := r.cmd.Context()
	for {
		var erase func()
		r.queue.Progress, r.queue.Removed, erase = r.letterProgress(doing, r.filter.Only)
		err := f()
		erase()
		if err == nil {
			r.noteConsumers()
		}
		if !errors.Is(err, deadletter.ErrRisky) || r.queue.AcceptRisk {
			return err
		}
		if err := r.confirm(ctx, err.Error()+".\nGo ahead anyway?", "--accept-risk"); err != nil {
			return err
		}
		r.queue.AcceptRisk = true
	}
}

func (r *reading) noteConsumers() {
	if state, err := r.conn.InspectQueue(r.cmd.Context(), r.queue.Name); err == nil && state.Consumers > 0 {
		r.note("Queue %q has %s, whose messages are out of sight.", r.queue.Name, counted(state.Consumers, "consumer"))
	}
}

// none returns the error for a filter that selected no letter. An empty queue is no error.
func (r *reading) none() error {
	if f := r.filter; len(f.IDs) > 0 || f.Search+f.Cause+f.Group+f.Type != "" || !f.Since.IsZero() || !f.Until.IsZero() {
		return attention("no letter in %q matches", r.queue.Name)
	}
	return nil
}

func (a *app) replayCommand() *cobra.Command {
	var opts deadletter.ReplayOptions
	cmd := a.reads(&cobra.Command{
		Use:   "replay QUEUE.dlq",
		Short: "Send letters back to the queues they failed in",
		Long: `Send letters back to the queues they failed in, with fresh attempts.

A letter is removed only once the broker has its copy, so it is safe to
interrupt. One whose origin is unknown, gone or full stays, and is reported.`,
		Example: `  warren dlq replay billing.dlq --cause timeout --since 2h --dry-run
  warren dlq replay billing.dlq --all --rate 50
  warren dlq replay billing.dlq --search 4711 --to billing.v2`,
	}, func(r *reading, _ []string) error {
		if r.cmd.Flags().Changed("rate") && !(opts.Rate > 0) {
			return usageError("--rate must be above 0")
		}
		if r.cmd.Flags().Changed("to") && strings.TrimSpace(opts.To) == "" {
			return usageError("--to is empty")
		}
		var report deadletter.Report
		err := r.do("Replaying", func() (err error) {
			report, err = r.queue.Replay(r.cmd.Context(), r.filter, opts)
			return err
		})
		if err != nil && report.Replayed+report.Unsure == 0 {
			return err
		}
		stayed := 0
		for _, n := range report.Stayed {
			stayed += n
		}
		did, stay := "Replayed", "stayed"
		if opts.DryRun {
			did, stay = "Would replay", "would stay"
		}
		err = errors.Join(err, a.result(struct {
			deadletter.Report
			DryRun bool `json:"dryRun"`
		}{report, opts.DryRun}, func(w io.Writer) {
			fmt.Fprintf(w, "%s %s.\n", did, counted(report.Replayed, "letter"))
			for _, reason := range slices.Sorted(maps.Keys(report.Stayed)) {
				fmt.Fprintf(w, "%s %s: %s\n", number(report.Stayed[reason]), stay, line(reason))
			}
			if report.Unsure > 0 {
				fmt.Fprintf(w, "Up to %s may now be in both queues.\n", counted(report.Unsure, "letter"))
			}
		}))
		switch {
		case err != nil:
			return err
		case stayed > 0:
			return attention("%s %s in %q", counted(stayed, "letter"), stay, r.queue.Name)
		case report.Replayed == 0:
			return r.none()
		}
		return nil
	})
	requireSelection(cmd)
	cmd.Flags().StringVar(&opts.To, "to", "", "send them to `QUEUE`, not to the queues they failed in")
	cmd.Flags().Float64Var(&opts.Rate, "rate", 0, "at most `N` letters a second")
	cmd.Flags().BoolVar(&opts.DryRun, "dry-run", false, "only say what would be replayed")
	return cmd
}

func (a *app) discardCommand() *cobra.Command {
	var yes bool
	cmd := a.reads(&cobra.Command{
		Use:     "discard QUEUE.dlq",
		Short:   "Delete letters for good, after asking",
		Example: `  warren dlq discard billing.dlq --until 30d`,
	}, func(r *reading, _ []string) error {
		if !yes {
			s, shown := &deadletter.Summary{}, &deadletter.Selection{}
			err := r.do("Reading", func() error {
				return r.queue.Browse(r.cmd.Context(), r.filter, func(l *deadletter.Letter) error {
					s.Add(l)
					shown.Add(l.Ref())
					return nil
				})
			})
			if err != nil {
				return err
			}
			if s.Letters == 0 {
				return r.discarded(0, nil)
			}
			writeSummary(a.stderr, r.queue.Name, s, 10)
			if err := a.confirm(r.cmd.Context(), fmt.Sprintf("\nDelete %s for good?", counted(s.Letters, "letter")), "--yes"); err != nil {
				return err
			}
			r.filter.Only = shown
		}
		var n int
		err := r.do("Discarding", func() (err error) {
			n, err = r.queue.Discard(r.cmd.Context(), r.filter)
			return err
		})
		if shown := r.filter.Only; err == nil && shown != nil && shown.Len() > 0 {
			a.note("%s had already left the queue.", counted(shown.Len(), "letter"))
		}
		return r.discarded(n, err)
	})
	requireSelection(cmd)
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	return cmd
}

func (r *reading) discarded(n int, err error) error {
	if err = r.tally("Discarded", n, err); err == nil && n == 0 {
		return r.none()
	}
	return err
}

// tally writes how many letters were dealt with, even if err cut that short.
func (a *app) tally(did string, n int, err error) error {
	if err != nil && n == 0 {
		return err
	}
	return errors.Join(err, a.result(map[string]int{strings.ToLower(did): n}, func(w io.Writer) {
		fmt.Fprintf(w, "%s %s.\n", did, counted(n, "letter"))
	}))
}
