package acceptance

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime/metrics"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/internal/routetest"
	"github.com/warren/warren/topology"
)

// The service runs in a process of its own with this GOMEMLIMIT, and no other setting.
const (
	goMemLimit, mostMemory = 100 << 20, 128 << 20
	largeBody              = 4 << 20

	// serviceVariable holds the service's queue, its prefetch and how many messages it is to handle.
	serviceVariable = "WARREN_ACCEPTANCE_SERVICE"
)

var memoryQueue = topology.Queue{Type: topology.Classic, Delays: new(false)}

func TestMain(m *testing.M) {
	spec := os.Getenv(serviceVariable)
	if spec == "" {
		m.Run()
		return
	}
	peak, err := measuredService(spec)
	if err != nil {
		fmt.Fprintln(os.Stderr, "service:", err)
		os.Exit(1)
	}
	fmt.Println(peak)
}

// measuredService handles its messages, the large ones slowly, and returns the most memory it had.
func measuredService(spec string) (peak uint64, err error) {
	var queue string
	var prefetch int
	var total int64
	if _, err := fmt.Sscan(spec, &queue, &prefetch, &total); err != nil {
		return 0, err
	}
	ctx, done := context.WithTimeout(context.Background(), 2*rt.Patience)
	defer done()
	conn, err := broker.Dial(ctx, os.Getenv("AMQP_URL"))
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	var handled atomic.Int64
	r := warren.NewRouter(conn, topology.Config{Queues: map[string]topology.Queue{queue: memoryQueue}})
	r.HandleFunc(queue, func(_ context.Context, m *warren.Message) error {
		time.Sleep(time.Duration(len(m.Body)) * 50 * time.Millisecond / largeBody)
		if handled.Add(1) == total {
			done()
		}
		return nil
	}, warren.Prefetch(prefetch), warren.Unpack(gunzip))
	r.Go(func(ctx context.Context) error {
		samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
		for ; ctx.Err() == nil; time.Sleep(2 * time.Millisecond) {
			metrics.Read(samples)
			peak = max(peak, samples[0].Value.Uint64()-samples[1].Value.Uint64())
		}
		return nil
	})
	if err = r.Run(ctx); err == nil && handled.Load() < total {
		err = fmt.Errorf("it handled %d of %d messages", handled.Load(), total)
	}
	return peak, err
}

const partsInAPack = 2

func gunzip(m *warren.Message) (parts []*warren.Message, err error) {
	if m.Type != "pack" {
		return nil, nil
	}
	r, err := gzip.NewReader(bytes.NewReader(m.Body))
	for i := 0; i < partsInAPack && err == nil; i++ {
		parts = append(parts, &warren.Message{Body: make([]byte, largeBody/partsInAPack)})
		_, err = io.ReadFull(r, parts[i].Body)
	}
	return parts, err
}

func TestMemoryStaysWithinGOMEMLIMIT(t *testing.T) {
	t.Parallel()
	large := &warren.Message{Body: make([]byte, largeBody), Transient: true}
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err := w.Write(large.Body)
	rt.Must(t, err)
	rt.Must(t, w.Close())

	for name, c := range map[string]struct {
		message                  *warren.Message
		prefetch, small, handles int
	}{
		"large bodies after small ones":  {large, 0, 3000, 3000 + 60},
		"large bodies in a fixed window": {large, 250, 0, 60},
		"packs in a fixed window":        {&warren.Message{Type: "pack", Body: packed.Bytes()}, 250, 0, 60 * partsInAPack},
	} {
		t.Run(name, func(t *testing.T) {
			g := newRigAt(t, rt.URL(t), rt.Name(t), memoryQueue)
			g.send(routetest.Numbers(c.small)...)
			c.message.RoutingKey = g.queue
			for msgs := range slices.Chunk(slices.Repeat([]*warren.Message{c.message}, 60), 4) {
				rt.Must(t, g.Publish(t.Context(), msgs...))
			}
			program, err := os.Executable()
			rt.Must(t, err)
			service := exec.CommandContext(t.Context(), program)
			service.Env = append(os.Environ(), fmt.Sprint("GOMEMLIMIT=", goMemLimit), fmt.Sprintln(serviceVariable+"="+g.queue, c.prefetch, c.handles))
			service.Stderr = t.Output()
			out, err := service.Output()
			rt.Must(t, err)
			peak, err := strconv.Atoi(strings.TrimSpace(string(out)))
			rt.Must(t, err)
			if t.Logf("the peak was %d MiB", peak>>20); peak == 0 || peak > mostMemory {
				t.Errorf("want at most %d MiB", mostMemory>>20)
			}
			g.left(0, 0)
		})
	}
}
