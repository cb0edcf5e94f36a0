package warren_test

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/warren/warren"
	"github.com/warren/warren/broker/memory"
	"github.com/warren/warren/topology"
)

// exampleJobs returns a router whose queue "jobs" holds a message with each body.
func exampleJobs(bodies ...string) *warren.Router {
	ctx, b := context.Background(), memory.New()
	config := topology.Config{Queues: map[string]topology.Queue{"jobs": {}}}
	if err := topology.Declare(ctx, b, config); err != nil {
		log.Fatal(err)
	}
	for _, body := range bodies {
		if err := b.Publish(ctx, &warren.Message{RoutingKey: "jobs", Body: []byte(body)}); err != nil {
			log.Fatal(err)
		}
	}
	return warren.NewRouter(b, config, warren.Logger(slog.New(slog.DiscardHandler)))
}

func ExampleMux() {
	type Order struct{ Item string }
	type Refund struct{ Cents int }

	var mux warren.Mux
	mux.Type("com.shop.Refund", warren.JSON(func(_ context.Context, r Refund) error {
		fmt.Println("refund of", r.Cents)
		return nil
	}))
	mux.Key("order.*", warren.JSON(func(_ context.Context, o Order) error {
		fmt.Println("order for", o.Item)
		return nil
	}))

	// A service would call r.Handle("billing", &mux).
	for _, m := range []*warren.Message{
		{RoutingKey: "order.new", Body: []byte(`{"item": "tea"}`)},
		{Headers: map[string]any{"__TypeId__": "com.shop.Refund"}, Body: []byte(`{"cents": 250}`)},
		{RoutingKey: "invoice.sent"},
	} {
		if err := mux.Handle(context.Background(), m); err != nil {
			fmt.Printf("%v: %v\n", warren.OutcomeOf(err).Action, err)
		}
	}
	// Output:
	// order for tea
	// refund of 250
	// dead-letter: no handler matches type "" or routing key "invoice.sent"
}

func ExampleDecode_protobuf() {
	body, _ := proto.Marshal(wrapperspb.String("hello"))
	r := exampleJobs(string(body))
	ctx, stop := context.WithCancel(context.Background())
	defer stop()

	r.Handle("jobs", warren.Decode(proto.Unmarshal, func(_ context.Context, s *wrapperspb.StringValue) error {
		fmt.Println(s.GetValue())
		stop()
		return nil
	}))
	fmt.Println(r.Run(ctx))
	// Output:
	// hello
	// <nil>
}

func ExampleRouter_HandleBatch() {
	r := exampleJobs("1", "2", "three", "4", "5", "6")
	ctx, stop := context.WithCancel(context.Background())
	defer stop()

	r.HandleBatch("jobs", warren.Batch{Size: 3, Wait: time.Minute}, func(_ context.Context, msgs []*warren.Message) error {
		var rows []int
		failed := warren.BatchError{}
		for i, m := range msgs {
			if n, err := strconv.Atoi(string(m.Body)); err != nil {
				failed[i] = warren.Permanent(err) // only this one is dead-lettered
			} else {
				rows = append(rows, n)
			}
		}
		fmt.Println("inserted", rows, "and failed", len(failed))
		if slices.Contains(rows, 6) {
			stop()
		}
		return failed
	})
	fmt.Println(r.Run(ctx))
	// Output:
	// inserted [1 2] and failed 1
	// inserted [4 5 6] and failed 0
	// <nil>
}

func ExampleOrderBy() {
	r := exampleJobs("ann open", "ann close", "bob open", "bob close")
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	account := func(m *warren.Message) string { return strings.Fields(string(m.Body))[0] }

	bobIsDone := make(chan struct{})
	r.HandleFunc("jobs", func(_ context.Context, m *warren.Message) error {
		event := string(m.Body)
		if event == "ann open" {
			<-bobIsDone // holds up ann's next message, and none of bob's
		}
		fmt.Println(event)
		switch event {
		case "bob close":
			close(bobIsDone)
		case "ann close":
			stop()
		}
		return nil
	}, warren.Concurrency(8), warren.OrderBy(account))
	fmt.Println(r.Run(ctx))
	// Output:
	// bob open
	// bob close
	// ann open
	// ann close
	// <nil>
}

func ExampleAck() {
	r := exampleJobs("film.mov")
	ctx, stop := context.WithCancel(context.Background())
	defer stop()

	r.HandleFunc("jobs", func(ctx context.Context, m *warren.Message) error {
		defer stop()
		if err := warren.Ack(ctx); err != nil {
			return err // the broker will deliver it again
		}
		fmt.Printf("transcoding %s, for as long as it takes\n", m.Body)
		return nil
	})
	fmt.Println(r.Run(ctx))
	// Output:
	// transcoding film.mov, for as long as it takes
	// <nil>
}

func ExampleRouter_Pause() {
	r := exampleJobs("first", "second")
	ctx, stop := context.WithCancel(context.Background())
	defer stop()

	paused := make(chan error)
	r.HandleFunc("jobs", func(_ context.Context, m *warren.Message) error {
		fmt.Println(string(m.Body))
		if string(m.Body) == "first" {
			paused <- r.Pause("jobs")
		} else {
			stop()
		}
		return nil
	})
	go func() {
		fmt.Println(<-paused, r.Health().Routes[0].State)
		_ = r.Resume("jobs")
	}()
	fmt.Println(r.Run(ctx))
	// Output:
	// first
	// <nil> paused
	// second
	// <nil>
}

func ExampleUnpack() {
	r := exampleJobs("red\ngreen\nblue")
	ctx, stop := context.WithCancel(context.Background())
	defer stop()

	lines := func(m *warren.Message) (parts []*warren.Message, _ error) {
		for line := range bytes.SplitSeq(m.Body, []byte("\n")) {
			part := *m
			part.Body = line
			parts = append(parts, &part)
		}
		return parts, nil
	}
	r.HandleFunc("jobs", func(_ context.Context, m *warren.Message) error {
		fmt.Println(string(m.Body))
		stop() // a delivery that has begun is finished
		return nil
	}, warren.Unpack(lines))
	fmt.Println(r.Run(ctx))
	// Output:
	// red
	// green
	// blue
	// <nil>
}
