package main

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/warren/warren/topology"
)

type queueStatus struct {
	Name      string `json:"name"`
	Messages  int    `json:"messages"`
	Consumers int    `json:"consumers"`
	Problem   string `json:"problem,omitempty"`
}

func (a *app) statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status [QUEUE...]",
		Short: "Show the depth and consumers of queues",
		Long: `Show the depth and consumers of the queues named, or else of a topology's. The
depth leaves out messages that a consumer or a reader of dead letters holds.`,
		Example: `  warren status billing billing.dlq
  warren status -f topology.yml`,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, names []string) error {
			ctx := cmd.Context()
			if len(names) == 0 || a.source.path != "" {
				plan, err := a.resolve(ctx)
				if err == nil && len(names) == 0 && a.source.spring == nil { // a Spring file's connection alone is worth showing
					plan, err = a.load(ctx)
				}
				if err != nil {
					return err
				}
				for _, q := range a.withoutExclusive(withoutDelays(plan)).Queues {
					names = append(names, q.Name)
				}
				slices.Sort(names)
			}
			b, err := a.dial(ctx)
			if err != nil {
				return err
			}
			queues, rows, failed := []queueStatus{}, [][]any{}, 0
			for _, name := range names {
				state, err := b.InspectQueue(ctx, name)
				q, row := queueStatus{name, state.Messages, state.Consumers, ""}, []any{name, number(state.Messages), state.Consumers}
				if err != nil {
					if q.Problem = err.Error(); errors.Is(err, topology.ErrNotFound) {
						q.Problem = topology.ErrNotFound.Error()
					}
					row, failed = []any{name, "-", "- (" + q.Problem + ")"}, failed+1
				}
				queues, rows = append(queues, q), append(rows, row)
			}
			status := b.Status()
			err = a.result(map[string]any{"broker": status, "queues": queues}, func(w io.Writer) {
				fmt.Fprintf(w, "RabbitMQ %s at %s\n\n", line(status.Version), line(status.Address))
				if len(rows) == 0 {
					fmt.Fprintln(w, "The topology has no queues. Name some to see their depth.")
					return
				}
				table(w, []string{"QUEUE", "READY", "CONSUMERS"}, rows)
			})
			if err == nil && failed > 0 {
				return attention("%s could not be inspected", counted(failed, "queue"))
			}
			return err
		},
	}
	return cmd
}
