package main

import (
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/warren/warren/internal/definitions"
)

func (a *app) importDefinitionsCommand() *cobra.Command {
	var vhost string
	cmd := &cobra.Command{
		Use:   "import [DEFINITIONS.json]",
		Short: "Turn a broker's exported definitions into a topology file",
		Long: `Turn a broker's exported definitions into a topology file that declares the same
exchanges, queues and bindings. Users, passwords and policies are left out. Without
a file it reads standard input.`,
		Example: `  rabbitmqctl export_definitions definitions.json
  warren topology import definitions.json > topology.yml`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			path := a.source.path
			if len(args) > 0 {
				path = args[0]
			}
			data, name, err := a.readDefinitions(path)
			if err != nil {
				return err
			}
			yaml, notes, err := definitions.Convert(data, vhost)
			if err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			for _, note := range notes {
				a.note("%s", line(note))
			}
			// YAML spells out control characters by itself.
			return a.result(map[string]string{"yaml": string(yaml)}, func(w io.Writer) { _, _ = w.Write(yaml) })
		},
	}
	cmd.Flags().StringVar(&vhost, "vhost", "", "the virtual `HOST` to take, if the definitions have several")
	return cmd
}

// readDefinitions reads a file, or standard input, to just past the limit of an export.
func (a *app) readDefinitions(path string) (data []byte, name string, err error) {
	in, name := a.stdin, "standard input"
	if path != "" && path != "-" {
		f, err := os.Open(path)
		if err != nil {
			return nil, "", err
		}
		defer f.Close()
		in, name = f, path
	} else if isTerminal(in) {
		return nil, "", usageError("name a file of definitions, or pipe one in")
	}
	data, err = io.ReadAll(io.LimitReader(in, definitions.MaxSize+1))
	return data, name, err
}

// explainDefinitions replaces the mistakes of a file that is a broker's export,
// and no topology, with what to do about it.
func (a *app) explainDefinitions(path string, mistakes error) error {
	if info, err := os.Stat(path); mistakes == nil || err != nil || !info.Mode().IsRegular() {
		return mistakes
	}
	if data, _, err := a.readDefinitions(path); err == nil && definitions.Detect(data) {
		return usageError("%s holds a broker's definitions; turn it into a topology file with: warren topology import %[1]s", path)
	}
	return mistakes
}
