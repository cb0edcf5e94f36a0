package rpc_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/broker/memory"
	"github.com/warren/warren/rpc"
	"github.com/warren/warren/topology"
)

// serveExample has h handle the queue until stop is called.
func serveExample(b broker.Broker, queue string, h warren.Handler) (stop func()) {
	r := warren.NewRouter(b, topology.Config{Queues: map[string]topology.Queue{queue: {}}}, warren.Logger(slog.New(slog.DiscardHandler)))
	r.Handle(queue, h)
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := r.Run(ctx); err != nil {
			log.Fatal(err)
		}
	}()
	<-r.Ready()
	return func() { cancel(); <-done }
}

func Example() {
	type Item struct{ Name string }
	type Price struct{ Cents int }

	b := memory.New()
	defer b.Close()
	defer serveExample(b, "prices", rpc.Handler(b, func(_ context.Context, item Item) (Price, error) {
		if item.Name != "carrots" {
			return Price{}, &rpc.Error{Message: "we sell no " + item.Name}
		}
		return Price{120}, nil
	}))()

	client := rpc.NewClient(b)
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	price, err := rpc.Call[Price](ctx, client, broker.Message{RoutingKey: "prices"}, Item{"carrots"})
	fmt.Println(price.Cents, err)

	_, err = rpc.Call[Price](ctx, client, broker.Message{RoutingKey: "prices"}, Item{"bicycles"})
	if refusal, ok := errors.AsType[*rpc.Error](err); ok {
		fmt.Println("refused:", refusal.Message)
	}

	_, err = rpc.Call[Price](ctx, client, broker.Message{RoutingKey: "prizes"}, Item{"carrots"})
	fmt.Println(err)
	// Output:
	// 120 <nil>
	// refused: we sell no bicycles
	// calling queue "prizes": no queue would receive it
}

func ExampleNewFormat() {
	protobuf := rpc.NewFormat("application/x-protobuf", proto.Marshal, proto.Unmarshal)

	b := memory.New()
	defer b.Close()
	defer serveExample(b, "shout", rpc.HandlerAs(b, protobuf, func(_ context.Context, s *wrapperspb.StringValue) (*wrapperspb.StringValue, error) {
		return wrapperspb.String(strings.ToUpper(s.GetValue())), nil
	}))()

	client := rpc.NewClient(b)
	defer client.Close()
	loud, err := rpc.CallAs[*wrapperspb.StringValue](context.Background(), client, protobuf, broker.Message{RoutingKey: "shout"}, wrapperspb.String("carrots"))
	fmt.Println(loud.GetValue(), err)
	// Output: CARROTS <nil>
}
