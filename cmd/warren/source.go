package main

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/warren/warren/deadletter"
	"github.com/warren/warren/spring"
	"github.com/warren/warren/topology"
	"github.com/warren/warren/topology/file"
)

// source is where a command finds its topology.
type source struct {
	path, profiles string
}

func (s *source) addFlags(cmd *cobra.Command) {
	cmd.PersistentFlags().StringVarP(&s.path, "file", "f", "", "Warren's or Spring's `FILE` (default: $WARREN_FILE, or else the WARREN_* variables)")
	cmd.PersistentFlags().StringVar(&s.profiles, "profile", "", "Spring `PROFILES` to activate, separated by commas")
	_ = cmd.MarkPersistentFlagFilename("file", "yml", "yaml", "properties") // the flag exists
}

// load reads and resolves a topology that has something in it.
func (a *app) load(ctx context.Context, s source) (*topology.Plan, error) {
	config, err := a.readConfig(ctx, cmp.Or(s.path, os.Getenv("WARREN_FILE")), s.profiles)
	if err != nil {
		return nil, err
	}
	plan, err := config.Resolve()
	if err == nil && len(plan.Queues)+len(plan.Exchanges) == 0 {
		return nil, usageError("the topology is empty: name a file that has one with -f, or list ids in WARREN_QUEUES")
	}
	return plan, err
}

func (a *app) readConfig(ctx context.Context, path, profiles string) (_ topology.Config, err error) {
	isSpring := false
	if path != "" {
		isSpring, err = spring.Detect(path)
	}
	switch {
	case err != nil:
		return topology.Config{}, err
	case isSpring:
		opts := []spring.Option{spring.Logger(slog.New(slog.DiscardHandler))}
		if profiles != "" {
			opts = append(opts, spring.Property("spring.profiles.active", profiles))
		}
		c, err := spring.Load(path, opts...)
		if err != nil {
			return topology.Config{}, err
		}
		for _, warning := range c.Warnings {
			a.note("warning: %s", line(warning.String()))
		}
		a.settings = c.Broker
		return c.Topology, nil
	case profiles != "":
		return topology.Config{}, usageError("--profile is for a Spring file")
	case path == "":
		return topology.FromEnv(ctx)
	}
	c, err := file.Load(path)
	return c.Topology, err
}

// completeQueue offers the dead-letter queues of the topology in the environment,
// since AMQP cannot list a broker's.
func completeQueue(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveDefault
	}
	plan, err := (&app{stderr: io.Discard}).load(cmd.Context(), source{})
	if err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return deadletter.Names(plan), cobra.ShellCompDirectiveNoFileComp
}
