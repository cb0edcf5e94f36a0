package main

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/warren/warren/deadletter/console"
	"github.com/warren/warren/topology"
)

func (a *app) consoleCommand() *cobra.Command {
	var port uint16
	var readOnly bool
	cmd := &cobra.Command{
		Use:   "console [QUEUE.dlq...]",
		Short: "Serve a page for reading and replaying dead letters",
		Long: `Serve a page for reading and replaying the dead letters in the queues named, or
else in a topology's. It listens on loopback, and answers only at the address it
prints, which holds a new token each time.`,
		Example: `  warren console billing.dlq
  warren console -f topology.yml`,
		ValidArgsFunction: completeQueue,
		RunE: func(cmd *cobra.Command, names []string) (err error) {
			ctx, plan := cmd.Context(), &topology.Plan{}
			if len(names) == 0 {
				plan, err = a.load(ctx)
			} else if a.source.path != "" {
				plan, err = a.resolve(ctx)
			}
			if err != nil {
				return err
			}
			for _, name := range names {
				plan.Queues = append(plan.Queues, topology.QueueSpec{Name: name, Role: topology.RoleDeadLetter})
			}
			b, err := a.dial(ctx)
			if err != nil {
				return err
			}
			listener, err := new(net.ListenConfig).Listen(ctx, "tcp", fmt.Sprint("127.0.0.1:", port))
			if err != nil {
				return err
			}
			defer listener.Close()
			token := rand.Text()
			url := fmt.Sprintf("http://%s/%s/", listener.Addr(), token)
			if err := a.result(map[string]string{"url": url}, func(w io.Writer) { fmt.Fprintln(w, url) }); err != nil {
				return err
			}
			a.note("Open that address in a browser. Press Ctrl-C to stop.")
			opts := []console.Option{console.Logger(a.logger())}
			if readOnly {
				opts = append(opts, console.ReadOnly())
			}
			page := console.New(b, plan, opts...)
			defer page.Close()
			return serve(ctx, listener, behindToken(token, page))
		},
	}
	cmd.Flags().Uint16Var(&port, "port", 0, "port to listen on (default: any free one)")
	cmd.Flags().BoolVar(&readOnly, "read-only", false, "allow no replay or discard")
	return cmd
}

// behindToken serves h under /token/. A cookie would not do: browsers send it to
// every port of the host.
func behindToken(token string, h http.Handler) http.Handler {
	h = http.StripPrefix("/"+token, h)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		given, _, slash := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
		switch {
		case subtle.ConstantTimeCompare([]byte(given), []byte(token)) != 1:
			http.Error(w, "Open the whole address that `warren console` printed; it holds the token.", http.StatusForbidden)
		case !slash:
			http.Redirect(w, r, "/"+token+"/", http.StatusFound)
		default:
			h.ServeHTTP(w, r)
		}
	})
}

// serve serves until ctx ends, and then gives downloads a moment to finish.
func serve(ctx context.Context, listener net.Listener, h http.Handler) error {
	server := &http.Server{Handler: h, ReadHeaderTimeout: 10 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	if server.Shutdown(ctx) != nil {
		_ = server.Close() // its listener is closed already
	}
	if failure := <-failed; !errors.Is(failure, http.ErrServerClosed) {
		return failure
	}
	return nil
}
