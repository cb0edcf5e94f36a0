package faults

import (
	"testing"
	"time"

	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/internal/servers"
)

const retryWait = 500 * time.Millisecond // long enough that a fault always finds retries waiting

func TestLedgerOnACluster(t *testing.T) {
	rt.URL(t)
	tr := newTrial(t, ownNodes(t, 3, impatient), service{Routes: clusterRoutes, Mixed: true, Retry: retryWait})
	tr.pace.Store(int64(30 * time.Millisecond))
	tr.begin(3, 10)
	tr.strike(0, map[*fault]int{connectedKill: 1, leaderKill: 1, rollingRestart: 1, cut: 1, serviceKill: 4})
	b := tr.end(rt.Patience)
	b.check(t)
	tr.checkShares(b)
}

// checkShares expects each instance to have done a fair part of the work.
func (tr *trial) checkShares(b balance) {
	tr.t.Log("handled by each instance:", tr.handledBy)
	for i, n := range tr.handledBy {
		if n < b.confirmed/20 {
			tr.t.Errorf("instance %d handled only %d of %d", i, n, b.confirmed)
		}
	}
}

func TestLedgerOnOneNode(t *testing.T) {
	tr := newTrial(t, []*servers.RabbitMQ{wholeNode(t)}, service{Routes: allRoutes, Mixed: true, Retry: retryWait})
	tr.begin(1, 50)
	tr.strike(0, map[*fault]int{brokerKill: 1}) // first, while the queues are new
	tr.strike(10_000, map[*fault]int{cut: 4, flapping: 3, outage: 1, silence: 1, serviceKill: 5, brokerRestart: 1})
	tr.end(rt.Patience).check(t)
}

// The control: a service that acknowledges before it has done the work loses
// messages when it is killed, and the ledger must say so.
func TestLedgerCatchesEarlyAcknowledgement(t *testing.T) {
	t.Parallel()
	node := sharedNode(t)
	for _, early := range []bool{false, true} {
		work := map[route]time.Duration{plain: 50 * time.Millisecond, batched: 50 * time.Millisecond}
		tr := newTrial(t, []*servers.RabbitMQ{node}, service{Routes: []route{plain, batched}, Work: work, AckEarly: early})
		tr.begin(1, 20)
		tr.strike(0, map[*fault]int{serviceKill: 3})
		if !early {
			tr.end(rt.Patience).check(t)
			continue
		}
		tr.stopPublishing()
		conn := rt.Dial(t, node.URL())
		for _, r := range tr.service.Routes {
			rt.AwaitDepth(t, conn, tr.service.queue(r), 0)
		}
		b := tr.end(2 * time.Second)
		for _, r := range tr.service.Routes { // so they are lost, and not late
			rt.AwaitDepth(t, conn, tr.service.queue(r), 0)
		}
		if t.Log(b); b.lost == 0 {
			t.Error("the ledger found nothing lost")
		}
	}
}
