package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/warren/warren/internal/migration"
	"github.com/warren/warren/internal/partition"
	"github.com/warren/warren/topology"
)

type queueStatus struct {
	Name      string `json:"name"`
	Messages  int    `json:"messages"`
	Consumers int    `json:"consumers"`
	Migrating bool   `json:"migrating,omitempty"`
	Problem   string `json:"problem,omitempty"`
}

func (a *app) statusCommand() *cobra.Command {
	var api managementFlag
	return withManagement(&cobra.Command{
		Use:   "status [QUEUE...]",
		Short: "Show the depth and consumers of queues",
		Long: `Show the depth and consumers of the queues named, or else of a topology's. The
depth leaves out messages that a consumer or a reader of dead letters holds. With
the management URL, it also audits the topology as "topology plan" does.`,
		Example: `  warren status billing billing.dlq
  warren status -f topology.yml`,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(cmd *cobra.Command, names []string) error { return a.status(cmd.Context(), names, &api) },
	}, &api)
}

// statusPlan returns the topology to show. It is empty if only queues are named.
func (a *app) statusPlan(ctx context.Context, names []string) (*topology.Plan, error) {
	if len(names) > 0 && a.source.path == "" {
		return &topology.Plan{}, nil
	}
	plan, err := a.resolve(ctx)
	if err == nil && len(names) == 0 && a.source.spring == nil { // a Spring file's connection alone is worth showing
		plan, err = a.load(ctx)
	}
	if err != nil {
		return nil, err
	}
	return a.withoutExclusive(plan), nil
}

func (a *app) status(ctx context.Context, names []string, api *managementFlag) error {
	plan, err := a.statusPlan(ctx, names)
	if err != nil {
		return err
	}
	for _, q := range withoutInternals(plan).Queues {
		names = append(names, q.Name)
	}
	if len(plan.Queues) > 0 {
		names = slices.Compact(slices.Sorted(slices.Values(names)))
	}
	b, err := a.dial(ctx)
	if err != nil {
		return err
	}
	anyMigration := b.InspectExchange(ctx, migration.Any) == nil
	queues, failed := []queueStatus{}, 0
	for _, name := range names {
		q := inspect(ctx, b, name, anyMigration)
		if queues = append(queues, q); q.Problem != "" {
			failed++
		}
	}
	unclaimed := inspect(ctx, b, topology.Unclaimed, false)
	if unclaimed.Messages > 0 && !slices.Contains(names, unclaimed.Name) {
		queues = append(queues, unclaimed)
	}
	audit, err := a.audit(ctx, api, plan)
	if err != nil {
		return err
	}
	status := b.Status()
	err = a.result(map[string]any{"broker": status, "queues": queues, "audit": audit}, func(w io.Writer) {
		fmt.Fprintf(w, "RabbitMQ %s at %s\n\n", line(status.Version), line(status.Address))
		writeQueues(w, queues)
		if unclaimed.Messages > 0 {
			fmt.Fprintf(w, "\n%s holds retries or delayed messages whose queue was deleted. See them with \"warren dlq list\",\n"+
				"and send them on with \"warren topology retire QUEUE --into OTHER\".\n", topology.Unclaimed)
		}
		writeAudit(w, audit)
	})
	if err == nil && failed > 0 {
		return attention("%s could not be inspected", counted(failed, "queue"))
	}
	return cmp.Or(err, auditProblem(audit))
}

// inspect counts with a queue the messages that wait elsewhere on its behalf.
func inspect(ctx context.Context, d topology.Declarer, name string, anyMigration bool) queueStatus {
	q, names := queueStatus{Name: name}, migration.Of(name)
	state, err := d.InspectQueue(ctx, name)
	q.Messages, q.Consumers = state.Messages, state.Consumers
	holders, register, _ := partition.Companions(ctx, d, name) // the queue itself shows what is wrong
	for _, holder := range holders {
		q.Messages += holder.Messages
	}
	if register != nil {
		q.Consumers = max(q.Consumers, register.Consumers)
	}
	q.Migrating = anyMigration && d.InspectExchange(ctx, names.Unfinished) == nil
	switch {
	case q.Migrating:
		for _, holder := range []string{names.Backlog, names.Arrivals} {
			held, _ := d.InspectQueue(ctx, holder) // it exists for only part of the time
			q.Messages += held.Messages
		}
	case errors.Is(err, topology.ErrNotFound):
		q.Problem = topology.ErrNotFound.Error()
	case err != nil:
		q.Problem = err.Error()
	}
	return q
}

func writeQueues(w io.Writer, queues []queueStatus) {
	if len(queues) == 0 {
		fmt.Fprintln(w, "The topology has no queues. Name some to see their depth.")
		return
	}
	var rows [][]any
	for _, q := range queues {
		switch {
		case q.Problem != "":
			rows = append(rows, []any{q.Name, "-", "- (" + q.Problem + ")"})
		case q.Migrating:
			rows = append(rows, []any{q.Name, number(q.Messages), "- (its migration is unfinished)"})
		default:
			rows = append(rows, []any{q.Name, number(q.Messages), q.Consumers})
		}
	}
	table(w, []string{"QUEUE", "READY", "CONSUMERS"}, rows)
}
