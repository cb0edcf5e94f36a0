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

// source is where a command finds its topology, and with a Spring file its broker.
type source struct {
	path, profiles string

	read   bool
	config topology.Config
	spring *spring.Config // nil for any other source
}

// file returns the path of the file, or "" if the source is the environment.
func (s *source) file() string { return cmp.Or(s.path, os.Getenv("WARREN_FILE")) }

// withSource gives cmd and its subcommands the flags that name a file.
func (a *app) withSource(cmd *cobra.Command) *cobra.Command {
	cmd.PersistentFlags().StringVarP(&a.source.path, "file", "f", "", "Warren's or Spring's `FILE` (default: $WARREN_FILE, or else the WARREN_* variables)")
	cmd.PersistentFlags().StringVar(&a.source.profiles, "profile", "", "Spring `PROFILES` to activate, separated by commas")
	_ = cmd.MarkPersistentFlagFilename("file", "yml", "yaml", "properties") // the flag exists
	return cmd
}

// load reads and resolves a topology that has something in it.
func (a *app) load(ctx context.Context) (*topology.Plan, error) {
	plan, err := a.resolve(ctx)
	switch {
	case err != nil || len(plan.Queues)+len(plan.Exchanges) > 0:
		return plan, err
	case a.source.spring != nil:
		return nil, usageError("%s has no topology under rabbitmq.auto-config; its connection serves dlq, publish, status and console, given a queue's name", a.source.file())
	}
	return nil, usageError("the topology is empty: name a file that has one with -f, or list ids in WARREN_QUEUES")
}

// resolve reads and resolves a topology that may be empty.
func (a *app) resolve(ctx context.Context) (*topology.Plan, error) {
	if err := a.readSource(ctx); err != nil {
		return nil, err
	}
	return a.source.config.Resolve()
}

// readSource fills in a.source, once.
func (a *app) readSource(ctx context.Context) (err error) {
	if !a.source.read {
		a.source.config, err = a.readConfig(ctx, a.source.file(), a.source.profiles)
		err = a.explainDefinitions(a.source.file(), err)
		a.source.read = err == nil
	}
	return err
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
		a.source.spring = c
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
	plan, err := (&app{stderr: io.Discard}).load(cmd.Context())
	if err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return deadletter.Names(plan), cobra.ShellCompDirectiveNoFileComp
}
