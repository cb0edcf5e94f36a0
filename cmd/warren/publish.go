package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/spf13/cobra"

	"github.com/warren/warren/broker"
)

// maxBody is the most that any RabbitMQ can be set to take.
const maxBody = 512 << 20

func (a *app) publishCommand() *cobra.Command {
	var m broker.Message
	var headers []string
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "publish KEY [BODY]",
		Short: "Send one message, and wait until the broker has it",
		Long: `Send one message, and wait until the broker has confirmed and routed it.

Without --exchange, KEY is the name of a queue. Without BODY, the body is read
from standard input.`,
		Example: `  warren publish --exchange orders order.created '{"id":7}'
  warren publish billing --delay 5m -H tenant=acme < order.json`,
		Args:              cobra.RangeArgs(1, 2),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if cmd.Flags().Changed("ttl") && m.TTL == 0 {
				return usageError("--ttl cannot be 0; leave it out for no limit, or give 1ms")
			}
			m.RoutingKey, m.ID, m.Headers = args[0], cmp.Or(m.ID, uuid.Must(uuid.NewV7()).String()), map[string]any{}
			for _, header := range headers {
				name, value, ok := strings.Cut(header, "=")
				if !ok {
					return usageError("--header %q: want NAME=VALUE", header)
				}
				m.Headers[name] = value
			}
			if m.Body, err = a.body(args[1:]); err != nil {
				return err
			}
			if m.ContentType == "" && json.Valid(m.Body) {
				m.ContentType = "application/json"
			}
			ctx, cancel := context.WithTimeout(cmd.Context(), timeout)
			defer cancel()
			b, err := a.dial(ctx)
			if err != nil {
				return err
			}
			if err := b.Publish(ctx, &m); err != nil {
				return err
			}
			return a.result(map[string]string{"id": m.ID}, func(w io.Writer) { fmt.Fprintln(w, "Published", line(m.ID)) })
		},
	}
	flags := cmd.Flags()
	flags.StringVarP(&m.Exchange, "exchange", "e", "", "exchange to send to")
	flags.StringArrayVarP(&headers, "header", "H", nil, "text header as `NAME=VALUE`; may be repeated")
	flags.StringVar(&m.ID, "id", "", "message id (default: a new one)")
	flags.StringVar(&m.Type, "type", "", "message type")
	flags.StringVar(&m.CorrelationID, "correlation-id", "", "correlation id")
	flags.StringVar(&m.ContentType, "content-type", "", "content type (default: application/json if the body is that)")
	flags.Uint8Var(&m.Priority, "priority", 0, "priority")
	flags.DurationVar(&m.TTL, "ttl", 0, "how long it may wait in a queue")
	flags.DurationVar(&m.Delay, "delay", 0, "how long until it reaches the queue")
	flags.DurationVar(&timeout, "timeout", 30*time.Second, "how long to wait for the broker")
	return cmd
}

// body returns the argument if there is one, and otherwise standard input.
func (a *app) body(args []string) ([]byte, error) {
	if len(args) > 0 {
		return []byte(args[0]), nil
	}
	if isTerminal(a.stdin) {
		return nil, usageError("give the body as an argument, or on standard input")
	}
	return io.ReadAll(io.LimitReader(a.stdin, maxBody+1)) // Publish refuses what is too long
}
