package broker_test

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/delayplan"
	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/internal/servers"
	"github.com/warren/warren/topology"
)

const (
	managedSizeLimit = 512 << 10
	signingKey       = "a key that only these tests and their broker know"
	tokenLifetime    = 5 * time.Second
)

// TestOnAManagedBroker uses one node with the settings and plugins that
// providers choose for their users.
func TestOnAManagedBroker(t *testing.T) {
	t.Parallel()
	node := rt.Node(t, &servers.RabbitMQ{
		Plugins: []string{"rabbitmq_auth_backend_oauth2", "rabbitmq_recent_history_exchange"},
		Config: fmt.Sprintf("max_message_size = %d\nchannel_max = 8\n", managedSizeLimit) +
			"auth_backends.1 = internal\nauth_backends.2 = rabbit_auth_backend_oauth2",
		Advanced: fmt.Sprintf(`[{rabbitmq_auth_backend_oauth2, [{resource_server_id, <<"rabbitmq">>}, {key_config, [{signing_keys,
			#{<<"test">> => {map, #{<<"kty">> => <<"oct">>, <<"alg">> => <<"HS256">>, <<"k">> => <<%q>>}}}}]}]}].`, encode(signingKey)),
	})
	rt.Must(t, delayplan.Ladder().Declare(t.Context(), rt.Dial(t, node.URL())))
	var tests sync.WaitGroup // they mostly wait for tokens to expire, so they all run at once
	defer tests.Wait()
	for name, test := range map[string]func(*testing.T, string){
		"an oversize message fails alone":       testSizeLimit,
		"a limit on channels is named":          testChannelMax,
		"no check is kept as recent history":    testRecentHistory,
		"tokens are renewed in time":            func(t *testing.T, url string) { testTokens(t, url, freshTokens) },
		"a token is kept until it expires":      func(t *testing.T, url string) { testTokens(t, url, cachedTokens()) },
		"a refused token is renewed":            testRefusedToken,
		"an outage of the token service passes": testTokenOutage,
	} {
		tests.Go(func() { t.Run(name, func(t *testing.T) { test(t, node.URL()) }) })
	}
}

func queues(q topology.Queue, names ...string) topology.Config {
	c := topology.Config{Queues: map[string]topology.Queue{}}
	for _, name := range names {
		c.Queues[name] = q
	}
	return c
}

var plainQueue = topology.Queue{Type: topology.Classic, Delays: new(false)}

func testSizeLimit(t *testing.T, url string) {
	b := rt.Dial(t, url)
	rt.Must(t, topology.Declare(t.Context(), b, queues(topology.Queue{Delays: new(false)}, "sizes", "bystanders")))
	var bystanders sync.WaitGroup
	defer bystanders.Wait()
	var done atomic.Bool
	defer done.Store(true)
	for range 8 {
		bystanders.Go(func() {
			for !done.Load() {
				if err := b.Publish(t.Context(), &broker.Message{RoutingKey: "bystanders"}); err != nil {
					t.Errorf("a small message of another call: %v", err)
				}
			}
		})
	}
	sizes := slices.Repeat([]int{10}, 60)
	sizes[10], sizes[20], sizes[30], sizes[40] = 100<<10, managedSizeLimit+1, managedSizeLimit, 2<<20
	var msgs []*broker.Message
	var want []string
	for i, size := range sizes {
		if msgs = append(msgs, &broker.Message{RoutingKey: "sizes", ID: strconv.Itoa(i), Body: make([]byte, size)}); size <= managedSizeLimit {
			want = append(want, msgs[i].ID)
		}
	}
	for i, err := range broker.PublishEach(t.Context(), b, msgs...) {
		if sizes[i] <= managedSizeLimit {
			rt.Must(t, err)
		} else if !errors.Is(err, broker.ErrInvalid) || errors.Is(err, broker.ErrOutcomeUnknown) || !strings.Contains(err.Error(), "limit of 524288") {
			t.Errorf("a body of %d bytes: %v", sizes[i], err)
		}
	}
	for i, m := range rt.Take(t, b, "sizes", len(want)) {
		if m.ID != want[i] {
			t.Fatalf("message %s arrived in the place of %s", m.ID, want[i])
		}
	}
	if s := b.Status(); s.Reconnects != 0 {
		t.Errorf("the connection was lost: %+v", s)
	}
}

func testChannelMax(t *testing.T, url string) {
	b := rt.Dial(t, url)
	rt.Must(t, topology.Declare(t.Context(), b, queues(plainQueue, "crowded")))
	for i := range 9 {
		_, err := b.Consume(t.Context(), "crowded", 1, func(*broker.Delivery) {})
		if i < 7 {
			rt.Must(t, err)
		} else if !strings.Contains(fmt.Sprint(err), "8 on a connection") || !strings.Contains(fmt.Sprint(err), "raise channel_max") {
			t.Errorf("consumer %d: %v", i+1, err)
		}
	}
	// What is left serves any number of declarations and exchanges.
	var wg sync.WaitGroup
	for i := range 20 {
		wg.Go(func() {
			name := fmt.Sprint("crowded.", i)
			err := b.DeclareExchange(t.Context(), topology.ExchangeSpec{Name: name, Type: topology.Fanout})
			for range 50 {
				err = errors.Join(err, b.Publish(t.Context(), &broker.Message{Exchange: name, AllowUnroutable: true}))
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
}

func testRecentHistory(t *testing.T, url string) {
	b := rt.Dial(t, url)
	rt.Must(t, b.DeclareExchange(t.Context(), topology.ExchangeSpec{Name: "history", Type: "x-recent-history", Durable: true}))
	rt.Must(t, rt.Dial(t, url).CheckPublish(t.Context(), "history", ""))
	rt.Must(t, b.Publish(t.Context(), &broker.Message{Exchange: "history", ID: "published", AllowUnroutable: true}))
	rt.Must(t, topology.Declare(t.Context(), b, queues(plainQueue, "latecomer")))
	rt.Must(t, b.Bind(t.Context(), topology.BindingSpec{Exchange: "history", Queue: "latecomer"}))
	if m := rt.Take(t, b, "latecomer", 1)[0]; m.ID != "published" {
		t.Errorf("a late subscriber first got %+v", m)
	}
}

func encode(s string) string { return base64.RawURLEncoding.EncodeToString([]byte(s)) }

// token returns a token that allows everything until expires.
func token(issued, expires time.Time) string {
	unsigned := encode(`{"alg":"HS256","typ":"JWT","kid":"test"}`) + "." + encode(fmt.Sprintf(
		`{"sub":"service","aud":["rabbitmq"],"iat":%d,"exp":%d,"scope":["rabbitmq.configure:*/*/*","rabbitmq.write:*/*/*","rabbitmq.read:*/*/*"]}`,
		issued.Unix(), expires.Unix()))
	signature := hmac.New(sha256.New, []byte(signingKey))
	signature.Write([]byte(unsigned))
	return unsigned + "." + encode(string(signature.Sum(nil)))
}

type credentials = func(context.Context) (username, password string, err error)

func freshTokens(context.Context) (string, string, error) {
	return "", token(time.Now(), time.Now().Add(tokenLifetime)), nil
}

// cachedTokens gives the same token until a second before it expires.
func cachedTokens() credentials {
	var mu sync.Mutex
	var issued time.Time
	return func(context.Context) (string, string, error) {
		mu.Lock()
		defer mu.Unlock()
		if time.Since(issued) >= tokenLifetime-time.Second {
			issued = time.Now().Truncate(time.Second)
		}
		return "", token(issued, issued.Add(tokenLifetime)), nil
	}
}

func testTokens(t *testing.T, url string, source credentials) {
	b, queue := rt.Dial(t, url, broker.Config{Credentials: source}), t.Name()
	r := warren.NewRouter(b, queues(topology.Queue{}, queue), warren.Logger(rt.Logger(t)))
	retried := make(chan struct{}, 1)
	r.HandleFunc(queue, func(_ context.Context, m *warren.Message) error {
		if m.Attempt == 1 {
			return warren.RetryAfter(errors.New("not yet"), time.Millisecond)
		}
		retried <- struct{}{}
		return nil
	})
	rt.Run(t, r)
	for start := time.Now(); time.Since(start) < 2*tokenLifetime+time.Second; {
		rt.Must(t, b.Publish(t.Context(), &broker.Message{RoutingKey: queue}))
		rt.Receive(t, retried)
		rt.Must(t, b.InspectExchange(t.Context(), "amq.topic"))
	}
	if h := r.Health(); !h.Ready || h.Connection.Reconnects != 0 {
		t.Errorf("%+v", h)
	}
}

// A client that cannot tell when its token expires learns it from a refusal.
func testRefusedToken(t *testing.T, url string) {
	var expires atomic.Int64
	b := rt.Dial(t, url, broker.Config{Credentials: func(context.Context) (string, string, error) {
		end := time.Now().Add(tokenLifetime)
		expires.Store(end.Unix())
		return "", token(time.Now(), end), nil
	}})
	broker.ForgetTokenExpiry(b)
	rt.Eventually(t, "the token has expired", func() bool { return time.Now().Unix() > expires.Load() })
	rt.Must(t, topology.Declare(t.Context(), b, queues(plainQueue, "refused")))
	rt.Must(t, b.Publish(t.Context(), &broker.Message{RoutingKey: "refused", ID: "0"}, &broker.Message{RoutingKey: "refused", ID: "1"}))
	if got := rt.Take(t, b, "refused", 2); got[0].ID != "0" || got[1].ID != "1" || b.Status().Reconnects != 0 {
		t.Errorf("got %+v and %+v; %+v", got[0], got[1], b.Status())
	}
}

func testTokenOutage(t *testing.T, url string) {
	var down atomic.Bool
	b := rt.Dial(t, url, broker.Config{Credentials: func(ctx context.Context) (string, string, error) {
		if down.Load() {
			return "", "", errors.New("the token service is down")
		}
		return freshTokens(ctx)
	}})
	rt.Must(t, topology.Declare(t.Context(), b, queues(plainQueue, "outage")))
	down.Store(true)
	rt.Eventually(t, "the status says why there is no connection", func() bool {
		s := b.Status()
		return !s.Connected && strings.Contains(s.LastError, "the token service is down")
	})
	published := make(chan error)
	go func() { published <- b.Publish(t.Context(), &broker.Message{RoutingKey: "outage"}) }()
	down.Store(false)
	rt.Must(t, rt.Receive(t, published))
}
