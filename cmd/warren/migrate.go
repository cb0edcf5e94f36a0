package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/migrate"
	"github.com/warren/warren/topology"
)

func (a *app) migrateCommand(api *managementFlag) *cobra.Command {
	var opts migrate.Options
	var yes bool
	cmd := &cobra.Command{
		Use:   "migrate [QUEUE...]",
		Short: "Give existing queues the topology's type and arguments",
		Long: `Give existing queues the topology's type and arguments, under the same names. Their
messages, order, bindings, waiting retries and dead letters stay. Publishers that
use an exchange carry on, and Warren's routers wait. If the command is stopped, run
it again.`,
		Example:           `  warren topology migrate -f topology.yml --management-url http://localhost:15672`,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, queues []string) error {
			opts.ManagementURL = api.url()
			return migrationExit(a.migrate(cmd.Context(), opts, queues, yes))
		},
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	cmd.Flags().BoolVar(&opts.OnlyListedBindings, "only-listed-bindings", false, "go ahead without the management URL; a binding that the topology does not list is lost")
	cmd.Flags().DurationVar(&opts.Wait, "wait", time.Minute, "how long to wait for handlers to finish, or for room in a full queue")
	return cmd
}

func (a *app) migrate(ctx context.Context, opts migrate.Options, queues []string, yes bool) error {
	if _, err := a.load(ctx); err != nil {
		return err
	}
	b, err := a.dial(ctx)
	if err != nil {
		return err
	}
	planned, err := migrate.Plan(ctx, b, a.source.config, opts, queues...)
	for _, change := range planned {
		a.note("%s", block(describeChange(change)))
	}
	if err != nil {
		return err
	}
	made := []migrate.Change{}
	if len(planned) > 0 {
		if !yes {
			if err := a.confirm(ctx, fmt.Sprintf("Migrate %s? Routers wait meanwhile.", counted(len(planned), "queue")), "--yes"); err != nil {
				return err
			}
		}
		queues = nil // only those that were shown
		for _, change := range planned {
			queues = append(queues, change.Queue)
		}
		var erase func()
		opts.Progress, erase = a.stepProgress()
		made, err = migrate.Run(ctx, b, a.source.config, opts, queues...)
		erase()
		if errors.Is(err, migrate.ErrUnfinished) && ctx.Err() != nil { // the error itself is not shown
			a.note("Nothing is lost, but routers wait until you run the command again.")
		}
		if err != nil {
			return err
		}
	}
	return a.result(map[string]any{"migrated": made}, func(w io.Writer) { writeChanges(w, made) })
}

func describeChange(c migrate.Change) string {
	text := fmt.Sprintf("%s: %s, %s\n", line(c.Queue), counted(c.Messages, "message"), counted(c.Consumers, "consumer"))
	if c.Unfinished {
		text += "  finish the migration that was begun\n"
	}
	for _, d := range c.Differences {
		text += line(fmt.Sprintf("  %s: %s -> %s", d.Argument, d.Have, d.Want)) + "\n"
	}
	for _, b := range c.OtherBindings {
		text += "  keep the binding from " + line(b) + "\n"
	}
	return text
}

func writeChanges(w io.Writer, made []migrate.Change) {
	if len(made) == 0 {
		fmt.Fprintln(w, "No queue needs migrating.")
	}
	for _, c := range made {
		fmt.Fprintf(w, "Migrated %s.\n", line(c.Queue))
		if c.Late > 0 {
			fmt.Fprintf(w, "  %s came as the new queue took over. A Warren router keeps their order; another consumer may get some after newer ones.\n", counted(c.Late, "message"))
		}
		if c.Rejected > 0 {
			fmt.Fprintf(w, "  %s could not be sent again, and went to the dead-letter queue.\n", counted(c.Rejected, "message"))
		}
	}
}

// stepProgress writes a line for each step, and draws a bar for one that lasts.
func (a *app) stepProgress() (update func(migrate.Progress), erase func()) {
	var current string
	draw, eraseBar := a.progress("")
	return func(p migrate.Progress) {
		if step := line(p.Queue + ": " + p.Step); step != current {
			eraseBar()
			current = step
			a.note("%s", step)
			draw, eraseBar = a.progress("")
		}
		draw(p.Done, p.Total)
	}, func() { eraseBar() }
}

// migrationExit gives the errors of package migrate their exit codes.
func migrationExit(err error) error {
	switch {
	case errors.Is(err, migrate.ErrBusy):
		return exitError{err, exitBusy}
	case errors.Is(err, migrate.ErrRefused):
		return exitError{err, exitAttention}
	}
	return err
}

func (a *app) retireCommand(api *managementFlag) *cobra.Command {
	var opts migrate.RetireOptions
	var yes bool
	cmd := &cobra.Command{
		Use:   "retire QUEUE",
		Short: "Unbind a queue, move what it holds, and delete it",
		Long: `Unbind a queue, move its messages, waiting retries and dead letters to another, and
delete it. Without --into, a queue that has messages is kept, and retries go to
` + topology.Unclaimed + ` as they come due. It also rescues those of a queue that
was deleted by hand.`,
		Example:           `  warren topology retire billing --into billing.v2`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("into") && opts.Into == "" {
				return usageError("--into is empty")
			}
			opts.ManagementURL = api.url()
			return migrationExit(a.retire(cmd.Context(), args[0], opts, yes))
		},
	}
	cmd.Flags().StringVar(&opts.Into, "into", "", "the `QUEUE` that gets the messages")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	cmd.Flags().DurationVar(&opts.Wait, "wait", time.Minute, "how long to wait for room in a full queue")
	return cmd
}

func (a *app) retire(ctx context.Context, queue string, opts migrate.RetireOptions, yes bool) error {
	if _, err := a.resolve(ctx); err != nil {
		return err
	}
	b, err := a.dial(ctx)
	if err != nil {
		return err
	}
	opts.Confirm = func(r migrate.Retirement) error {
		if a.note("%s", block(describeRetirement(r, opts.ManagementURL))); yes {
			return nil
		}
		return a.confirm(ctx, fmt.Sprintf("Retire %s?", line(queue)), "--yes")
	}
	var erase func()
	opts.Progress, erase = a.stepProgress()
	r, err := migrate.Retire(ctx, b, a.source.config, queue, opts)
	if erase(); err != nil {
		return err
	}
	var kept []string
	for _, q := range r.Queues {
		if !q.Deleted {
			kept = append(kept, q.Name)
		}
	}
	err = a.result(r, func(w io.Writer) { writeRetirement(w, r) })
	if err == nil && len(kept) > 0 {
		return attention("kept %s; name a queue for the messages with --into, or discard them and run the command again", strings.Join(kept, " and "))
	}
	return err
}

func describeRetirement(r migrate.Retirement, api broker.Secret) (text string) {
	add := func(format string, args ...any) { text += line(fmt.Sprintf(format, args...)) + "\n" }
	if len(r.Queues) == 0 {
		add("%s does not exist.", r.Queue)
	}
	for _, b := range r.Bindings {
		add("Remove the binding from %s.", b)
	}
	for _, q := range r.Queues {
		switch {
		case q.Messages == 0:
			add("Delete %s, which is empty.", q.Name)
		case q.Into != "":
			add("Move %s from %s to %s, and delete it.", counted(q.Messages, "message"), q.Name, q.Into)
		default:
			add("Keep %s, which has %s.", q.Name, counted(q.Messages, "message"))
		}
	}
	if r.Retries != "" {
		add("Send its waiting retries to %s as they come due.", r.Retries)
	}
	if api == "" && len(r.Queues) > 0 {
		add("Without the management URL, a binding that the topology does not list goes only when the queue is deleted.")
	}
	if r.StillListed {
		add("The topology lists %s. A service that runs with it declares the queue again.", r.Queue)
	}
	return text
}

func writeRetirement(w io.Writer, r migrate.Retirement) {
	for _, q := range r.Queues {
		switch name := line(q.Name); {
		case !q.Deleted:
			fmt.Fprintf(w, "Kept %s, with %s.\n", name, counted(q.Messages, "message"))
		case q.Messages > 0:
			fmt.Fprintf(w, "Moved %s to %s, and deleted %s.\n", counted(q.Messages, "message"), line(q.Into), name)
		default:
			fmt.Fprintf(w, "Deleted %s.\n", name)
		}
	}
	if r.Retries != "" {
		fmt.Fprintf(w, "Retries of %s go to %s as they come due.\n", line(r.Queue), line(r.Retries))
	}
}
