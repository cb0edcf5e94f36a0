package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/management"
	"github.com/warren/warren/topology"
)

// managementFlag is the address of the management API, which is optional.
type managementFlag struct{ value string }

func withManagement(cmd *cobra.Command, api *managementFlag) *cobra.Command {
	cmd.PersistentFlags().StringVar(&api.value, "management-url", "",
		"the `URL` of the broker's management API, with a user unless it is that of AMQP (default: $WARREN_MANAGEMENT_URL)")
	return cmd
}

func (f *managementFlag) url() broker.Secret {
	return broker.Secret(cmp.Or(f.value, os.Getenv("WARREN_MANAGEMENT_URL")))
}

// audit returns what the management API shows to be wrong for p. It is nil without
// a management URL.
func (a *app) audit(ctx context.Context, api *managementFlag, p *topology.Plan) ([]management.Finding, error) {
	if api.url() == "" {
		return nil, nil
	}
	b, err := a.dial(ctx)
	if err != nil {
		return nil, err
	}
	client, err := management.New(string(api.url()), b.Config())
	if err != nil {
		return nil, err
	}
	state, err := client.Read(ctx)
	if err != nil {
		return nil, err
	}
	return append([]management.Finding{}, state.Audit(ctx, b, p)...), nil
}

func writeAudit(w io.Writer, findings []management.Finding) {
	if findings != nil && len(findings) == 0 {
		fmt.Fprintln(w, "\nThe bindings, arguments and policies are in order.")
	}
	for _, f := range findings {
		fmt.Fprintf(w, "\n%s\n  %s\n", line(fmt.Sprintf("%s %s: %s", f.Kind, f.Name, f.Problem)), line(f.Remedy))
	}
}

// auditProblem returns an error if any finding needs attention.
func auditProblem(findings []management.Finding) error {
	n := 0
	for _, f := range findings {
		if !f.Harmless {
			n++
		}
	}
	if n > 0 {
		return attention("the audit found %s", counted(n, "problem"))
	}
	return nil
}
