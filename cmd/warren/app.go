package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"

	"golang.org/x/term"

	"github.com/warren/warren/broker"
)

// app is what the commands share. Results go to stdout, and all else to stderr.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	json           bool

	source source
	conn   *broker.Conn
}

// dial returns the connection, which lasts until the command ends.
func (a *app) dial(ctx context.Context) (*broker.Conn, error) {
	if a.conn != nil {
		return a.conn, nil
	}
	config, err := broker.FromEnv(ctx)
	if err != nil {
		return nil, err
	}
	url := os.Getenv("AMQP_URL")
	fromFile, err := a.connectionInFile(ctx, url != "")
	if err != nil {
		return nil, err
	}
	if a.conn, err = broker.Dial(ctx, url, fromFile, config, broker.Config{Logger: a.logger()}); err != nil && url == "" && a.source.spring == nil {
		err = fmt.Errorf("%w\nSet AMQP_URL to the broker's address, as in amqp://user:password@host/vhost", err)
	}
	return a.conn, err
}

// connectionInFile returns the connection settings of a Spring file. They count
// only without $AMQP_URL.
func (a *app) connectionInFile(ctx context.Context, hasURL bool) (broker.Config, error) {
	if s := a.source; s.path != "" || s.profiles != "" || s.file() != "" && !hasURL {
		if err := a.readSource(ctx); err != nil {
			return broker.Config{}, err
		}
	}
	if a.source.spring == nil {
		return broker.Config{}, nil
	} else if hasURL {
		a.note("Connecting to $AMQP_URL, and not as %s says.", line(a.source.file()))
		return broker.Config{}, nil
	}
	for _, variable := range os.Environ() {
		if name, value, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "WARREN_BROKER_") && value != "" {
			a.note("$%s overrides %s.", line(name), line(a.source.file()))
		}
	}
	return a.source.spring.Broker, nil
}

func (a *app) close() {
	if a.conn != nil {
		_ = a.conn.Close() // always nil
	}
}

func (a *app) logger() *slog.Logger { return slog.New(slog.NewTextHandler(a.stderr, nil)) }

// confirm asks a question at the terminal. Anything but yes is an error. Where
// nobody can answer, the error names the flag that stands for yes.
func (a *app) confirm(ctx context.Context, question, flag string) error {
	if !isTerminal(a.stdin) {
		return usageError("%s\nThere is no terminal to ask at; pass %s to go ahead", question, flag)
	}
	fmt.Fprintf(a.stderr, "%s [y/N] ", block(question))
	answer := make(chan string, 1)
	go func() { // a read of the terminal cannot be cancelled; the process ends instead
		text, _ := bufio.NewReader(a.stdin).ReadString('\n')
		answer <- strings.ToLower(strings.TrimSpace(text))
	}()
	select {
	case text := <-answer:
		if text != "y" && text != "yes" {
			return attention("nothing was changed")
		}
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func isTerminal(stream any) bool {
	f, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}
