package faults

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/warren/warren/broker"
	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/internal/release"
	"github.com/warren/warren/internal/servers"
	"github.com/warren/warren/internal/wait"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/topology"
)

// trial is publishers and service processes at work, behind a proxy for each
// node, with a ledger between them.
type trial struct {
	*ledger
	launcher
	rand      *rand.Rand
	nodes     []*servers.RabbitMQ
	proxies   []*proxy
	processes []*process

	pace           atomic.Int64 // a publisher's pause between bursts
	stopPublishing func()
	recoveries     recoveries
}

// newTrial declares the service's topology, and starts nothing yet.
func newTrial(t *testing.T, nodes []*servers.RabbitMQ, s service) *trial {
	t.Log("seed", *seed)
	s.Name = unique("trial")
	tr := &trial{nodes: nodes, rand: rand.New(rand.NewPCG(*seed, 0)), stopPublishing: func() {}, recoveries: recoveries{}}
	for _, node := range nodes {
		p := newProxy(t, address(node))
		tr.proxies, s.Addresses = append(tr.proxies, p), append(s.Addresses, p.address)
	}
	tr.pace.Store(int64(2 * time.Millisecond))
	tr.ledger = newLedger(s)
	tr.launcher = newLauncher(t, tr.ledger, newTranscript(t))
	b := rt.Dial(t, nodes[0].URL())
	rt.Must(t, topology.Declare(t.Context(), b, s.topology()))
	rt.Must(t, b.Close())
	return tr
}

// instance starts the service's instance i. Each tries another node first.
func (tr *trial) instance(i int) *process {
	s, first := tr.service, i%len(tr.nodes)
	s.Instance, s.Addresses = uint8(i), slices.Concat(s.Addresses[first:], s.Addresses[:first])
	return tr.start(s)
}

func (tr *trial) dial() *broker.Conn {
	config := broker.Config{Addresses: tr.service.Addresses, Heartbeat: heartbeat, Logger: tr.log.logger().With("by", "publisher")}
	return rt.Dial(tr.t, "", config, broker.Use(middleware.Outgoing()...))
}

// fill publishes n messages to each route.
func (tr *trial) fill(n int) {
	b := rt.Dial(tr.t, tr.nodes[0].URL())
	defer b.Close()
	for _, r := range tr.service.Routes {
		for left := n; left > 0; left -= 10_000 {
			rt.Must(tr.t, tr.publish(tr.t.Context(), b, r, min(left, 10_000)))
		}
	}
}

// begin starts the instances, and a publisher for each route that sends burst
// messages at a time and keeps at most three bursts ahead of the handlers.
func (tr *trial) begin(instances, burst int) {
	for i := range instances {
		tr.processes = append(tr.processes, tr.instance(i))
	}
	b := tr.dial()
	ctx, cancel := context.WithCancel(tr.t.Context())
	var publishers sync.WaitGroup
	for _, r := range tr.service.Routes {
		publishers.Go(func() {
			sent, at := 0, time.Now() // the last burst that was confirmed whole
			for wait.Sleep(ctx, time.Duration(tr.pace.Load())) {
				// Handlers never reach what was lost, so it does not wait for ever.
				if sent-tr.progress()[r] > 2*burst*r.parts() && time.Since(at) < 2*time.Second {
					continue
				}
				if tr.publish(ctx, b, r, burst) == nil {
					sent, at = tr.issued()[r], time.Now()
				} else {
					wait.Sleep(ctx, 20*time.Millisecond)
				}
			}
		})
	}
	tr.stopPublishing = func() {
		cancel()
		publishers.Wait()
	}
	tr.t.Cleanup(tr.stopPublishing)
	tr.resumed("the start")
}

// resumed waits until new messages are being published and handled everywhere,
// and returns how long that took.
func (tr *trial) resumed(after string) time.Duration {
	tr.t.Helper()
	start, from := time.Now(), tr.issued()
	for ; !tr.past(from, len(tr.processes)); time.Sleep(2 * time.Millisecond) {
		if tr.expectRunning(); time.Since(start) > 2*rt.Patience {
			tr.t.Fatalf("stalled after %s: published up to %v then and %v now, handled up to %v", after, from, tr.issued(), tr.progress())
		}
	}
	return time.Since(start)
}

func (tr *trial) expectRunning() {
	for i, p := range tr.processes {
		if !p.running() {
			tr.t.Fatalf("instance %d ended by itself with %v", i, p.cmd.ProcessState)
		}
	}
}

// pause waits for a random time.
func (tr *trial) pause(most time.Duration) { time.Sleep(time.Duration(tr.rand.Int64N(int64(most)))) }

// strike has each fault strike so many times, in random order. With a number of
// messages, they are spread over that many.
func (tr *trial) strike(messages int, times map[*fault]int) {
	var faults []*fault
	for _, f := range slices.SortedFunc(maps.Keys(times), func(a, b *fault) int { return strings.Compare(a.name, b.name) }) {
		faults = append(faults, slices.Repeat([]*fault{f}, times[f])...)
	}
	tr.rand.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
	reach := func(n int) {
		for confirmed := 0; ; tr.resumed("no fault") {
			if tr.locked(func() { confirmed = tr.messages }); confirmed >= n {
				return
			}
		}
	}
	for i, f := range faults {
		reach(messages * i / len(faults))
		tr.pause(300 * time.Millisecond)
		log := tr.log.logger().With("n", i+1, "fault", f.name)
		log.Info("trial: strikes")
		f.strike(tr, func() {
			log.Info("trial: reachable")
			took := tr.resumed(f.name)
			tr.recoveries[f] = append(tr.recoveries[f], took)
			log.Info("trial: recovered", "took", took, "duplicates", tr.duplicates())
		})
	}
	reach(messages)
}

// end stops publishing, lets the service finish, and shuts it down.
func (tr *trial) end(patience time.Duration) balance {
	tr.t.Helper()
	tr.stopPublishing()
	tr.settle(tr.t, tr.nodes[0].URL(), patience, tr.expectRunning)
	tr.awaitHealthy()
	for _, p := range tr.processes {
		p.stop()
	}
	// The broker's answer to a tag that a channel did not give out, or has seen settled.
	if strings.Contains(tr.log.String(), "unknown delivery tag") {
		tr.t.Error("a stale delivery tag reached the broker")
	}
	if len(tr.recoveries) > 0 {
		tr.t.Logf("slowest retry %v; recovery:\n%v", tr.slowestRetry.Round(time.Millisecond), tr.recoveries)
	}
	return tr.settle(tr.t, tr.nodes[0].URL(), 0, func() {})
}

// awaitHealthy waits for every instance to say so afresh.
func (tr *trial) awaitHealthy() {
	tr.t.Helper()
	tr.locked(func() { clear(tr.pulses[:]) })
	rt.Eventually(tr.t, "every instance reports that it is healthy", func() (all bool) {
		tr.expectRunning()
		tr.locked(func() {
			all = !slices.ContainsFunc(tr.pulses[:len(tr.processes)], func(e entry) bool { return e.Event != ready })
		})
		return all
	})
}

// fault is one thing that goes wrong. Its strike calls reachable at the moment
// from which the service could be working again.
type fault struct {
	name   string
	strike func(tr *trial, reachable func())
}

var (
	cut = &fault{"connections cut", func(tr *trial, reachable func()) {
		tr.eachProxy((*proxy).cut)
		reachable()
	}}
	flapping = &fault{"cut again while recovering", func(tr *trial, reachable func()) {
		for range 3 {
			tr.eachProxy((*proxy).cut)
			tr.pause(150 * time.Millisecond)
		}
		cut.strike(tr, reachable)
	}}
	outage = &fault{"connections refused", func(tr *trial, reachable func()) {
		tr.eachProxy(func(p *proxy) { p.set(refusing) })
		tr.pause(2 * time.Second)
		tr.eachProxy(func(p *proxy) { p.set(working) })
		reachable()
	}}
	silence = &fault{"bytes dropped", func(tr *trial, reachable func()) {
		tr.eachProxy(func(p *proxy) { p.set(silent) })
		tr.eachProxy(func(p *proxy) {
			rt.Eventually(tr.t, "heartbeats time out at both ends", func() bool { return p.open() == 0 })
		})
		tr.eachProxy(func(p *proxy) { p.set(working) })
		reachable()
	}}
	serviceKill = &fault{"service killed", func(tr *trial, reachable func()) {
		i := tr.rand.IntN(len(tr.processes))
		tr.processes[i].kill()
		if tr.rand.IntN(3) == 0 { // and again while it starts
			tr.processes[i] = tr.instance(i)
			tr.pause(500 * time.Millisecond)
			tr.processes[i].kill()
		}
		tr.processes[i] = tr.instance(i)
		reachable()
	}}
	brokerRestart = &fault{"broker restarted", func(tr *trial, reachable func()) { tr.restart(syscall.SIGTERM, reachable) }}
	brokerKill    = &fault{"broker killed", func(tr *trial, reachable func()) { tr.restart(syscall.SIGKILL, reachable) }}

	connectedKill = &fault{"connected node killed", func(tr *trial, reachable func()) {
		busiest := slices.MaxFunc(tr.proxies, func(a, b *proxy) int { return a.open() - b.open() })
		tr.without(tr.nodes[slices.Index(tr.proxies, busiest)], syscall.SIGKILL, reachable)
	}}
	leaderKill = &fault{"leader killed", func(tr *trial, reachable func()) {
		tr.without(leaderOf(tr.t, tr.nodes, tr.service.queue(plain)), syscall.SIGKILL, reachable)
	}}
	rollingRestart = &fault{"node of a rolling restart", func(tr *trial, reachable func()) {
		for _, node := range tr.nodes {
			tr.without(node, syscall.SIGTERM, reachable)
		}
	}}
)

func (tr *trial) eachProxy(f func(*proxy)) {
	for _, p := range tr.proxies {
		f(p)
	}
}

func (tr *trial) restart(sig syscall.Signal, reachable func()) {
	rt.Eventually(tr.t, "a retry is waiting", tr.retryWaiting)
	tr.nodes[0].Stop(sig)
	rt.Must(tr.t, tr.nodes[0].Start(tr.t.Context()))
	reachable()
}

// without has the rest of a cluster carry on, and only then brings node back. An
// ordered route cannot carry on if the broker keeps earlier messages for that node.
// It must say so, and then the node is brought back at once, as an operator would.
// Before RabbitMQ 4.2 ordered routes always wait for the node, as docs/ordering.md
// says, so there it is brought back once the other routes have had time to recover.
func (tr *trial) without(node *servers.RabbitMQ, sig syscall.Signal, reachable func()) {
	requests := func() int { return strings.Count(tr.log.String(), "held through a broker node that is down") }
	before, start := requests(), sync.OnceValue(func() error { return node.Start(tr.t.Context()) })
	conn := rt.Dial(tr.t, node.URL())
	takesOver := release.AtLeast(conn.Status().Version, 4, 2)
	rt.Must(tr.t, conn.Close())
	node.Stop(sig)
	stopped := time.Now()
	outage, recovered := context.WithCancel(tr.t.Context())
	var operator sync.WaitGroup
	defer operator.Wait()
	defer recovered()
	operator.Go(func() {
		for wait.Sleep(outage, time.Second) {
			if requests() > before || !takesOver && time.Since(stopped) > 10*time.Second {
				tr.t.Log("ordered routes are waiting for the node")
				_ = start() // the error is checked below
				return
			}
		}
	})
	reachable()
	pace := tr.pace.Swap(int64(250 * time.Millisecond)) // a trickle leaves the node some processor to start on
	rt.Must(tr.t, start())
	tr.pace.Store(pace)
	tr.resumed("a node came back")
}

// recoveries holds how long each recovery took.
type recoveries map[*fault][]time.Duration

func median(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)/2]
}

func (r recoveries) all() []time.Duration { return slices.Concat(slices.Collect(maps.Values(r))...) }

func (r recoveries) String() string {
	line := func(name string, times []time.Duration) string {
		return fmt.Sprintf("%-28s %4d times, median %5.2f s, worst %5.2f s\n", name, len(times), median(times).Seconds(), slices.Max(times).Seconds())
	}
	var lines []string
	for f, times := range r {
		lines = append(lines, line(f.name, times))
	}
	slices.Sort(lines)
	return strings.Join(lines, "") + line("all", r.all())
}
