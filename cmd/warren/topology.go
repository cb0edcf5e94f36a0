package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/warren/warren/topology"
)

const unreadable = "AMQP cannot read bindings, policies or custom arguments. Give --management-url to have them checked."

func (a *app) topologyCommand() *cobra.Command {
	sub := func(name, short string, run func(context.Context, *topology.Plan) error) *cobra.Command {
		return &cobra.Command{Use: name, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
			plan, err := a.load(cmd.Context())
			if err != nil {
				return err
			}
			return run(cmd.Context(), plan)
		}}
	}
	var api managementFlag
	plan := func(ctx context.Context, p *topology.Plan) error { return a.plan(ctx, p, &api) }
	cmd := group("topology", "Check, declare, change or draw a topology",
		sub("check", "Find mistakes, without a broker", a.check),
		sub("plan", "Show what is missing from the broker or conflicts with it, and change nothing", plan),
		sub("apply", "Declare what is missing; if anything conflicts, change nothing", a.apply),
		a.migrateCommand(&api),
		a.retireCommand(&api),
		a.importDefinitionsCommand(),
		sub("graph", "Draw the topology as a Mermaid flowchart", a.graph),
	)
	return withManagement(cmd, &api)
}

// withoutInternals returns p less the shared objects that messages wait in and the
// partitions of its queues, which would crowd out the rest.
func withoutInternals(p *topology.Plan) *topology.Plan {
	return &topology.Plan{
		Exchanges: slices.DeleteFunc(slices.Clone(p.Exchanges), func(e topology.ExchangeSpec) bool { return e.Role == topology.RoleDelay }),
		Queues: slices.DeleteFunc(slices.Clone(p.Queues), func(q topology.QueueSpec) bool {
			return q.Role == topology.RoleDelay || q.Role == topology.RolePartition
		}),
		Bindings: slices.DeleteFunc(slices.Clone(p.Bindings), func(b topology.BindingSpec) bool { return b.Role == topology.RoleDelay }),
	}
}

// withoutExclusive returns p less the queues that only their own service can declare.
func (a *app) withoutExclusive(p *topology.Plan) *topology.Plan {
	rest := &topology.Plan{Exchanges: p.Exchanges, Bindings: slices.Clone(p.Bindings), Retired: p.Retired}
	for _, q := range p.Queues {
		if !q.Exclusive {
			rest.Queues = append(rest.Queues, q)
			continue
		}
		a.note("Queue %q is exclusive, so it is left to its service.", q.Name)
		rest.Bindings = slices.DeleteFunc(rest.Bindings, func(b topology.BindingSpec) bool { return b.Queue == q.Name })
	}
	return rest
}

func (a *app) check(_ context.Context, p *topology.Plan) error {
	p = withoutInternals(p)
	return a.result(map[string]int{"exchanges": len(p.Exchanges), "queues": len(p.Queues), "bindings": len(p.Bindings)}, func(w io.Writer) {
		fmt.Fprintf(w, "The topology is valid: %s, %s and %s, counting those for dead letters.\n",
			counted(len(p.Exchanges), "exchange"), counted(len(p.Queues), "queue"), counted(len(p.Bindings), "binding"))
	})
}

// finding is a topology.Finding as it is written.
type finding struct {
	Kind    string          `json:"kind"`
	Name    string          `json:"name"`
	Role    topology.Role   `json:"role"`
	Status  topology.Status `json:"status"`
	Problem string          `json:"problem,omitempty"`
}

const created topology.Status = "created"

// compare returns how the broker differs from p, and how many objects have each status.
func (a *app) compare(ctx context.Context, p *topology.Plan) (findings []finding, counts map[topology.Status]int, err error) {
	b, err := a.dial(ctx)
	if err != nil {
		return nil, nil, err
	}
	counts = map[topology.Status]int{}
	for _, f := range p.Compare(ctx, b) {
		out := finding{Kind: f.Kind, Name: f.Name, Role: f.Role, Status: f.Status}
		switch {
		case f.Err != nil:
			out.Problem = f.Err.Error()
		case f.Status == topology.Migrating:
			out.Problem = `its migration is unfinished; unless it is running, run "warren topology migrate" again`
		case f.Status == topology.Unknown:
			out.Problem = "this user may not ask about it"
		}
		findings = append(findings, out)
		counts[f.Status]++
	}
	return findings, counts, ctx.Err()
}

func (a *app) plan(ctx context.Context, p *topology.Plan, api *managementFlag) error {
	p = a.withoutExclusive(p)
	findings, counts, err := a.compare(ctx, p)
	if err != nil {
		return err
	}
	audit, err := a.audit(ctx, api, p)
	if err != nil {
		return err
	}
	result := map[string]any{"objects": findings, "audit": audit}
	if audit == nil {
		result["note"] = unreadable
	}
	err = a.result(result, func(w io.Writer) {
		writeFindings(w, findings)
		fmt.Fprintf(w, "\n%d present, %d missing, %d conflicting, %d unknown.\n",
			counts[topology.Present], counts[topology.Missing], counts[topology.Conflicting], counts[topology.Unknown])
		if writeAudit(w, audit); audit == nil {
			fmt.Fprintln(w, unreadable)
		}
	})
	if err == nil && counts[topology.Present] < len(findings) {
		return attention("the broker does not match the topology")
	}
	return cmp.Or(err, auditProblem(audit))
}

func (a *app) apply(ctx context.Context, p *topology.Plan) error {
	p = a.withoutExclusive(p)
	findings, counts, err := a.compare(ctx, p)
	if err != nil {
		return err
	}
	if err := p.Declare(ctx, a.conn); err != nil {
		return err
	}
	for i := range findings {
		if findings[i].Status == topology.Missing {
			findings[i].Status = created
		}
	}
	return a.result(map[string]any{"objects": findings}, func(w io.Writer) {
		writeFindings(w, findings)
		fmt.Fprintf(w, "\nCreated %s, and made sure of the bindings.\n", counted(counts[topology.Missing], "object"))
	})
}

// group returns the kind and name of the row that f shares with others, if any.
func (f finding) group() (kind, name string) {
	switch f.Role {
	case topology.RoleDelay:
		return "delays", "warren.delay.*"
	case topology.RolePartition:
		return "partitions", strings.TrimRight(f.Name, "0123456789") + "*"
	}
	return "", ""
}

// writeFindings gives the delay objects, and the partitions of each queue, one row
// for each status.
func writeFindings(w io.Writer, findings []finding) {
	var rows [][]any
	var problems []string
	var groups []finding
	sizes := map[finding]int{}
	for _, f := range findings {
		if kind, name := f.group(); kind == "" {
			rows = append(rows, []any{f.Status, f.Kind, f.Name})
		} else if g := (finding{Kind: kind, Name: name, Status: f.Status}); sizes[g] == 0 {
			groups, sizes[g] = append(groups, g), 1
		} else {
			sizes[g]++
			continue
		}
		if f.Problem != "" {
			problems = append(problems, line(f.Name+": "+f.Problem))
		}
	}
	for _, g := range groups {
		rows = append(rows, []any{g.Status, g.Kind, fmt.Sprintf("%s (%s)", g.Name, counted(sizes[g], "object"))})
	}
	table(w, []string{"STATUS", "KIND", "NAME"}, rows)
	if len(problems) > 0 {
		fmt.Fprintf(w, "\n%s\n", strings.Join(problems, "\n"))
	}
}
