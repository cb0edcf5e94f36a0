// Package management reads from RabbitMQ's management API what AMQP cannot tell:
// bindings, policies, all of a queue's arguments, and who consumes it.
package management

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	rabbithole "github.com/michaelklishin/rabbit-hole/v3"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/settings"
	"github.com/warren/warren/topology"
)

const requestTimeout = time.Minute

// Client reads one virtual host.
type Client struct {
	api       rabbithole.Client
	transport *http.Transport
	vhost     string
}

// New returns a client of the API at address. From login it takes the virtual
// host, the certificate authority, and the user unless address has one.
func New(address string, login broker.Config) (*Client, error) {
	u, err := url.Parse(strings.TrimSpace(address))
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		// The parser's complaint may quote a password.
		return nil, errors.New("the management URL is not of the form http[s]://[user:password@]host:port")
	}
	username, password := login.Username, string(login.Password)
	if u.User != nil {
		username = u.User.Username()
		password, _ = u.User.Password()
	}
	path := strings.TrimSuffix(strings.TrimRight(u.EscapedPath(), "/"), "/api")
	api, err := rabbithole.NewClient(u.Scheme+"://"+u.Host+path, username, password)
	if err != nil {
		return nil, err
	}
	api.SetTimeout(requestTimeout)
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment}
	if file := login.TLS.CAFile; file != "" {
		pem, err := os.ReadFile(file)
		if err != nil {
			return nil, err
		}
		transport.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool()}
		transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(pem)
	}
	return &Client{api: *api, transport: transport, vhost: cmp.Or(login.VHost, "/")}, nil
}

// withContext lets ctx end the requests of a client that takes no context.
type withContext struct {
	ctx  context.Context
	next http.RoundTripper
}

func (t withContext) RoundTrip(r *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancel(r.Context())
	context.AfterFunc(t.ctx, cancel)
	return t.next.RoundTrip(r.WithContext(ctx))
}

// call makes one request about the virtual host.
func call[T any](ctx context.Context, c *Client, what string, f func(*rabbithole.Client, string) (T, error)) (T, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	api := c.api
	api.SetTransport(withContext{ctx, c.transport})
	result, err := f(&api, c.vhost)
	if err != nil {
		err = fmt.Errorf("the management API at %s, as user %q, on the %s of virtual host %q: %w", api.Endpoint, api.Username, what, c.vhost, err)
	}
	return result, err
}

// State is what a virtual host has.
type State struct {
	VHost     string
	Exchanges map[string]topology.ExchangeType // by name
	Queues    map[string]topology.QueueSpec    // by name
	Bindings  []topology.BindingSpec

	policies, operatorPolicies []policy
}

// Read returns the state of the virtual host.
func (c *Client) Read(ctx context.Context) (*State, error) {
	s := &State{VHost: c.vhost, Exchanges: map[string]topology.ExchangeType{}, Queues: map[string]topology.QueueSpec{}}
	exchanges, err := call(ctx, c, "exchanges", (*rabbithole.Client).ListExchangesIn)
	if err != nil {
		return nil, err
	}
	for _, e := range exchanges {
		s.Exchanges[e.Name] = topology.ExchangeType(e.Type)
	}
	queues, err := call(ctx, c, "queues", (*rabbithole.Client).ListQueuesIn)
	if err != nil {
		return nil, err
	}
	for _, q := range queues {
		s.Queues[q.Name] = topology.QueueSpec{
			Name: q.Name, Type: topology.QueueType(q.Type), Arguments: arguments(q.Arguments),
			Durable: q.Durable, AutoDelete: bool(q.AutoDelete), Exclusive: q.Exclusive,
		}
	}
	if s.Bindings, err = c.Bindings(ctx); err != nil {
		return nil, err
	}
	return s, c.readPolicies(ctx, s)
}

// Bindings returns all bindings but those of the default exchange.
func (c *Client) Bindings(ctx context.Context) (bindings []topology.BindingSpec, err error) {
	listed, err := call(ctx, c, "bindings", (*rabbithole.Client).ListBindingsIn)
	for _, b := range listed {
		if b.Source != "" {
			bindings = append(bindings, bindingSpec(b))
		}
	}
	return bindings, err
}

// Unbind removes a binding to a queue. Unlike AMQP, it finds one whose arguments
// another client sent as numbers of another width.
func (c *Client) Unbind(ctx context.Context, b topology.BindingSpec) error {
	_, err := call(ctx, c, "bindings", func(api *rabbithole.Client, vhost string) (none struct{}, err error) {
		listed, err := api.ListQueueBindingsBetween(vhost, b.Exchange, b.Queue)
		for _, info := range listed {
			if bindingSpec(info).Same(b) {
				answer, err := api.DeleteBinding(vhost, info)
				if err != nil {
					return none, err
				}
				_ = answer.Body.Close() // it is empty
			}
		}
		return none, err
	})
	return err
}

// Consumer is a subscription to a queue.
type Consumer struct{ Tag, User, Address string }

func (c Consumer) String() string {
	return fmt.Sprintf("%q of user %q at %s", c.Tag, c.User, c.Address)
}

// Consumers returns those of queue, as of a few seconds ago. There are none if the
// broker keeps no statistics.
func (c *Client) Consumers(ctx context.Context, queue string) (consumers []Consumer, err error) {
	info, err := c.queue(ctx, queue)
	if err != nil || info.ConsumerDetails == nil {
		return nil, err
	}
	for _, d := range *info.ConsumerDetails {
		channel := d.ChannelDetails
		consumers = append(consumers, Consumer{d.ConsumerTag, channel.User, fmt.Sprintf("%s:%d", channel.PeerHost, channel.PeerPort)})
	}
	return consumers, nil
}

// WasEmpty reports whether queue had no message a few seconds ago, not even one
// that it is still trying to dead-letter. It is false if the broker keeps no statistics.
func (c *Client) WasEmpty(ctx context.Context, queue string) (bool, error) {
	info, err := c.queue(ctx, queue)
	return err == nil && info.MessagesDetails != nil && info.Messages == 0, err
}

func (c *Client) queue(ctx context.Context, name string) (*rabbithole.DetailedQueueInfo, error) {
	return call(ctx, c, "queues", func(api *rabbithole.Client, vhost string) (*rabbithole.DetailedQueueInfo, error) {
		return api.GetQueue(vhost, name)
	})
}

func bindingSpec(b rabbithole.BindingInfo) topology.BindingSpec {
	spec := topology.BindingSpec{Exchange: b.Source, RoutingKey: b.RoutingKey, Arguments: arguments(b.Arguments)}
	if b.DestinationType == "queue" {
		spec.Queue = b.Destination
	} else {
		spec.ToExchange = b.Destination
	}
	return spec
}

func arguments(decoded map[string]any) topology.Arguments {
	if len(decoded) == 0 {
		return nil
	}
	// The client makes a float of every number. Neither call can fail on what came as JSON.
	text, _ := json.Marshal(decoded)
	typed, _ := settings.JSONObject(string(text))
	return typed
}
