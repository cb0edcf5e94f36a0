package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/rpc"
	"github.com/warren/warren/warrentest"
)

// testShop is the order service on a broker in memory and a fake clock, where an
// hour takes no time. Each test starts the other services that it needs.
type testShop struct {
	*testing.T
	broker *warrentest.Broker
	front  *http.ServeMux

	mu      sync.Mutex
	shipped []Order
	refunds []Order
}

func withShop(t *testing.T, test func(*testShop)) {
	warrentest.Run(t, warrentest.Memory, func(t *testing.T, b *warrentest.Broker) {
		s := &testShop{T: t, broker: b, front: http.NewServeMux()}
		service, err := openOrders(t.Context(), b, filepath.Join(t.TempDir(), "shop.db"))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = service.close() })
		service.mountFront(s.front)
		s.start(service.mount)
		test(s)
	})
}

func (s *testShop) start(mount func(*warren.Router)) {
	r := warren.NewRouter(s.broker, layout, warren.Logger(slog.New(slog.NewTextHandler(s.Output(), nil))))
	r.Use(middleware.Standard()...)
	mount(r)
	s.broker.Start(r)
}

func (s *testShop) startPayments() {
	s.start(payments{recordingGateway{newPretendGateway(), s}, s.broker}.mount)
}
func (s *testShop) startWarehouse() { s.start(warehouse{s, s.broker}.mount) }

// Ship is a carrier that fails each first attempt at leeks.
func (s *testShop) Ship(ctx context.Context, o Order) error {
	if o.Item == "leeks" && warren.MessageFrom(ctx).Attempt == 1 {
		return errors.New("the van did not come")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.shipped = append(s.shipped, o)
	return pretendCarrier{}.Ship(ctx, o)
}

type recordingGateway struct {
	gateway
	shop *testShop
}

func (g recordingGateway) Refund(ctx context.Context, o Order) error {
	err := g.gateway.Refund(ctx, o)
	if err == nil {
		g.shop.mu.Lock()
		defer g.shop.mu.Unlock()
		g.shop.refunds = append(g.shop.refunds, o)
	}
	return err
}

func (s *testShop) request(method, path, body string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	s.front.ServeHTTP(w, httptest.NewRequestWithContext(s.Context(), method, path, strings.NewReader(body)))
	return w
}

func (s *testShop) receipt(w *httptest.ResponseRecorder) (r receipt) {
	s.Helper()
	if err := json.Unmarshal(w.Body.Bytes(), &r); err != nil {
		s.Fatalf("got %d %s", w.Code, w.Body)
	}
	return r
}

func (s *testShop) order(customer, item string) (id string) {
	s.Helper()
	return s.receipt(s.request(http.MethodPost, "/orders", fmt.Sprintf(`{"customer":%q,"item":%q,"card":"good"}`, customer, item))).ID
}

// ends checks an order's status once nothing is left to do.
func (s *testShop) ends(id string, want status) {
	s.Helper()
	s.broker.Wait()
	if got := s.receipt(s.request(http.MethodGet, "/orders/"+id, "")); got.Status != want {
		s.Errorf("got %+v, want it %s", got, want)
	}
}

func (s *testShop) published(e warren.Event[Order]) (n int) {
	for _, m := range s.broker.Published() {
		if m.Type == e.Type {
			n++
		}
	}
	return n
}

func TestPaymentCancelsTheTimeout(t *testing.T) {
	withShop(t, func(s *testShop) {
		s.startPayments()
		s.startWarehouse()
		id := s.order("a", "carrots")
		s.ends(id, shipped)
		time.Sleep(2 * timeToPay)
		if s.ends(id, shipped); s.published(orderTimedOut) != 0 {
			s.Error("the timeout was sent")
		}
	})
}

func TestUnpaidOrderTimesOutAndALatePaymentIsRefunded(t *testing.T) {
	withShop(t, func(s *testShop) {
		s.startWarehouse()
		id := s.order("a", "carrots")
		time.Sleep(timeToPay - time.Minute)
		s.ends(id, priced)
		time.Sleep(2 * time.Minute)
		s.ends(id, cancelled)

		s.startPayments()
		if s.ends(id, refunded); len(s.refunds) != 1 || len(s.shipped) != 0 {
			s.Errorf("refunded %v and shipped %v", s.refunds, s.shipped)
		}
	})
}

func TestFailedShipmentIsRefundedOnceThoughMessagesRepeat(t *testing.T) {
	withShop(t, func(s *testShop) {
		s.startPayments()
		s.startWarehouse()
		for _, queue := range []string{"shop.pricing", "shop.payments", "shop.progress", "shop.shipping"} {
			s.broker.RepeatNextDelivery(queue)
		}
		if s.ends(s.order("a", "piano"), refunded); len(s.refunds) != 1 || s.refunds[0].Cents != 450_000 {
			s.Errorf("refunded %v", s.refunds)
		}
	})
}

func TestOrdersShipAsPlacedThroughThrottlingAndRetries(t *testing.T) {
	withShop(t, func(s *testShop) {
		s.startPayments()
		s.startWarehouse()
		want, got := map[string][]string{}, map[string][]string{}
		for i := range 30 {
			customer := fmt.Sprint(i % 3)
			want[customer] = append(want[customer], s.order(customer, []string{"leeks", "carrots"}[i%2]))
		}
		s.broker.Wait()
		for _, o := range s.shipped {
			got[o.Customer] = append(got[o.Customer], o.ID)
		}
		for customer := range want {
			if !slices.Equal(got[customer], want[customer]) {
				s.Errorf("customer %s placed %v and was sent %v", customer, want[customer], got[customer])
			}
		}
	})
}

func TestOrderServiceByItself(t *testing.T) {
	withShop(t, func(s *testShop) {
		if w := s.request(http.MethodGet, "/prices/carrots", ""); w.Code != http.StatusServiceUnavailable {
			s.Errorf("with no warehouse, got %d %s", w.Code, w.Body)
		}
		s.broker.Serve("shop.prices", rpc.Handler(s.broker, func(context.Context, Item) (Price, error) { return Price{7}, nil }))
		s.ends(s.order("a", "anything"), priced)
		if requests := s.broker.Queued("shop.payments"); len(requests) != 1 || !strings.Contains(string(requests[0].Body), `"cents":7`) {
			s.Errorf("the payment service was sent %v", requests)
		}
		for _, bad := range []string{"", "null", `{"item":"leeks"}`, `{"customer":"` + strings.Repeat("a", maxOrderBytes) + `","item":"leeks"}`} {
			if w := s.request(http.MethodPost, "/orders", bad); w.Code != http.StatusBadRequest {
				s.Errorf("the order %.40q got %d", bad, w.Code)
			}
		}
	})
}

func listen(t *testing.T) net.Listener {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	return listener
}

func TestOrdersAreTakenWhileTheBrokerIsDown(t *testing.T) {
	database := filepath.Join(t.TempDir(), "shop.db")
	start := func(amqpURL string) (url string, stop func()) {
		t.Setenv("AMQP_URL", amqpURL)
		ctx, cancel := context.WithCancel(t.Context())
		listener, stopped := listen(t), make(chan error)
		go func() { stopped <- serve(ctx, listener, "all", database) }()
		return "http://" + listener.Addr().String() + "/orders", func() {
			cancel()
			if err := <-stopped; err != nil {
				t.Error(err)
			}
		}
	}

	silent := listen(t) // it never answers
	defer silent.Close()
	url, stop := start("amqp://" + silent.Addr().String())
	r, err := ask(t.Context(), http.MethodPost, url, Order{Customer: "a", Item: "carrots"})
	stop()

	url, stop = start("")
	defer stop()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for ; err == nil && r.Status != shipped; time.Sleep(20 * time.Millisecond) {
		r, err = ask(ctx, http.MethodGet, url+"/"+r.ID, nil)
	}
	if err != nil {
		t.Fatal(err)
	}
}

// This one runs on RabbitMQ if AMQP_URL is set.
func TestDemonstration(t *testing.T) {
	const want = `customer a  carrots  shipped
customer a  leeks    shipped
customer b  leeks    cancelled  the card was declined
customer c  piano    refunded   it could not be shipped
customer d  bicycle  cancelled  we do not sell "bicycle"
`
	var out strings.Builder
	if err := demonstrate(t.Context(), &out); err != nil || out.String() != want {
		t.Errorf("got %v and\n%s\nwant\n%s", err, &out, want)
	}
}
