package faults

import (
	"testing"
	"time"
)

// brokerPatience outlasts two of the three-minute waits after which a broker
// with default settings tries again to move a delayed message on.
const brokerPatience = 7 * time.Minute

// TestLong runs on brokers with default settings.
func TestLong(t *testing.T) {
	if !*long {
		t.Skip("run with -long")
	}
	var total balance
	all := recoveries{}
	add := func(tr *trial) balance {
		b := tr.end(brokerPatience)
		b.check(tr.t)
		total.messages, total.lost, total.duplicated = total.messages+b.messages, total.lost+b.lost, total.duplicated+b.duplicated
		for f, times := range tr.recoveries {
			all[f] = append(all[f], times...)
		}
		return b
	}
	t.Run("one node", func(t *testing.T) {
		tr := newTrial(t, ownNodes(t, 1, ""), service{Routes: allRoutes, Mixed: true, Retry: retryWait})
		tr.begin(1, 100)
		tr.strike(700_000, map[*fault]int{cut: 55, flapping: 25, outage: 15, silence: 6, serviceKill: 45, brokerRestart: 3, brokerKill: 5})
		add(tr)
	})
	t.Run("cluster", func(t *testing.T) {
		tr := newTrial(t, ownNodes(t, 3, ""), service{Routes: clusterRoutes, Mixed: true, Retry: retryWait})
		tr.begin(3, 50)
		tr.strike(300_000, map[*fault]int{cut: 12, flapping: 6, outage: 4, silence: 2, serviceKill: 13, connectedKill: 3, leaderKill: 3, rollingRestart: 1})
		tr.checkShares(add(tr))
	})
	if !t.Failed() && len(all) > 0 {
		t.Logf("%d messages, %d faults, %d lost, %d duplicated; recovery:\n%v", total.messages, len(all.all()), total.lost, total.duplicated, all)
		if median(all.all()) > 2*time.Second {
			t.Error("the median recovery is over 2 s")
		}
	}
	t.Run("backlog", func(t *testing.T) { workOff(t, ownNodes(t, 1, "")[0], 1_000_000, 200) })
}
