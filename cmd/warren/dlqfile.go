package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/warren/warren/deadletter"
)

func (a *app) exportCommand() *cobra.Command {
	return a.reads(&cobra.Command{
		Use:   "export QUEUE.dlq [FILE]",
		Short: "Copy letters to a JSON Lines file",
		Long:  "Copy letters to a new JSON Lines file, or to standard output. They stay in the queue.",
		Example: `  warren dlq export billing.dlq billing.jsonl
  warren dlq export billing.dlq --cause declined | jq -r .body`,
		Args: queueAnd(0, 1),
	}, func(r *reading, args []string) error {
		var n int
		export := func(w io.Writer) error {
			return r.do("Exporting", func() (err error) {
				n, err = r.queue.Export(r.cmd.Context(), r.filter, w)
				return err
			})
		}
		var err error
		switch {
		case len(args) > 0 && args[0] != "-":
			if err = writeNew(args[0], export); err == nil && n == 0 {
				err = os.Remove(args[0]) // an empty file would only be in the way of the next export
			}
			if err == nil {
				err = a.tally("Exported", n, nil)
			}
		case isTerminal(a.stdout):
			err = export(&inertLines{to: a.stdout})
		default:
			err = export(a.stdout)
		}
		if err == nil && n == 0 {
			return r.none()
		}
		return err
	})
}

// writeNew makes a file that is whole or absent. It replaces none, as an earlier
// export may be the only copy of its letters.
func writeNew(path string, write func(io.Writer) error) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists, and export replaces no file", path)
	} else if err != nil {
		return err
	}
	if err = cmp.Or(write(f), f.Sync(), f.Close()); err != nil {
		_ = os.Remove(path)
	}
	return err
}

// inertLines passes whole lines of JSON through inertJSON.
type inertLines struct {
	to      io.Writer
	partial []byte
}

func (w *inertLines) Write(p []byte) (int, error) {
	end := bytes.LastIndexByte(p, '\n') + 1
	var err error
	if end > 0 {
		_, err = io.WriteString(w.to, inertJSON(string(w.partial)+string(p[:end])))
		w.partial = w.partial[:0]
	}
	w.partial = append(w.partial, p[end:]...)
	return len(p), err
}

func (a *app) importCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "import QUEUE.dlq [FILE]",
		Short: "Add exported letters to a dead-letter queue",
		Long: `Add the letters in a JSON Lines file, or on standard input, to a dead-letter
queue, from where they can be replayed. If any line is bad, none is added.`,
		Example:           `  warren dlq import billing.dlq billing.jsonl`,
		Args:              queueAnd(0, 1),
		ValidArgsFunction: completeQueue,
		RunE: func(cmd *cobra.Command, args []string) error {
			in, name := a.stdin, "standard input"
			if len(args) > 1 && args[1] != "-" {
				f, err := os.Open(args[1])
				if err != nil {
					return err
				}
				defer f.Close()
				in, name = f, args[1]
			} else if isTerminal(in) {
				return usageError("name a file, or give the letters on standard input")
			}
			file, done, err := rereadable(in)
			if err != nil {
				return err
			}
			defer done()
			b, err := a.dial(cmd.Context())
			if err != nil {
				return err
			}
			update, erase := a.progress("Importing")
			n, err := deadletter.Queue{Broker: b, Name: args[0], Progress: update}.Import(cmd.Context(), file)
			erase()
			if err != nil {
				err = fmt.Errorf("importing %s: %w", name, err)
			}
			return a.tally("Imported", n, err)
		},
	}
}

// rereadable returns r if it is a file at its start, and otherwise a temporary copy.
func rereadable(r io.Reader) (_ io.ReadSeeker, done func(), _ error) {
	if f, ok := r.(io.ReadSeeker); ok {
		if at, err := f.Seek(0, io.SeekCurrent); err == nil && at == 0 {
			return f, func() {}, nil
		}
	}
	f, err := os.CreateTemp("", "warren-import-")
	if err != nil {
		return nil, nil, err
	}
	done = func() { _, _ = f.Close(), os.Remove(f.Name()) }
	if _, err := io.Copy(f, r); err != nil {
		done()
		return nil, nil, err
	}
	return f, done, nil
}
