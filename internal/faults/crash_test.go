package faults

import (
	"testing"
	"time"

	rt "github.com/warren/warren/internal/rabbittest"
	"github.com/warren/warren/internal/servers"
)

func TestAttemptsCarryOnAcrossKills(t *testing.T) {
	t.Parallel()
	tr := newTrial(t, []*servers.RabbitMQ{sharedNode(t)}, service{Routes: quorumRoutes, Mixed: true, Retry: time.Second})
	tr.fill(10) // one of each fate
	failsAlwaysID := uint32(5)
	expect(t, "the fate", tr.service.fate(plain, failsAlwaysID), failsAlways)
	for attempt := range maxAttempts - 1 {
		p := tr.instance(0)
		rt.Eventually(t, "the attempt is made", func() (made bool) {
			tr.locked(func() { made = tr.accounts[plain][failsAlwaysID].attempts&(1<<attempt) != 0 })
			return made
		})
		tr.pause(100 * time.Millisecond)
		p.kill()
	}
	tr.processes = []*process{tr.instance(0)}
	tr.end(rt.Patience).check(t)
}

// The service is restarted whenever it dies, as a supervisor would. Its
// handlers take long enough that others are always running when it does.
func TestAMessageThatCrashesTheProcessIsDeadLetteredAlone(t *testing.T) {
	t.Parallel()
	const brief, lengthy = 5 * time.Millisecond, 300 * time.Millisecond
	one := func(r route, id uint32) service {
		return service{Routes: []route{r}, Crash: map[route]uint32{r: id}, Work: map[route]time.Duration{r: brief}}
	}
	for name, c := range map[string]struct {
		service
		messages int
	}{
		"plain":   {one(plain, 30), 200},
		"batched": {one(batched, 30), 200},
		"ordered": {one(ordered, 30), 200},
		"packed":  {one(packed, 30), 200},
		"beside a slower route": {service{
			Routes: []route{plain, ordered}, Crash: map[route]uint32{plain: 0}, Work: map[route]time.Duration{ordered: lengthy},
		}, 8},
		"beside a slower packed route": {service{
			Routes: []route{plain, packed}, Crash: map[route]uint32{plain: 0}, Work: map[route]time.Duration{packed: lengthy},
		}, 4},
	} {
		t.Run(name, func(t *testing.T) {
			c.Queue.Delays = new(false) // it starts sooner
			tr := newTrial(t, []*servers.RabbitMQ{sharedNode(t)}, c.service)
			tr.fill(c.messages)
			p, crashes := tr.instance(0), 0
			tr.settle(t, tr.nodes[0].URL(), rt.Patience, func() {
				if !p.running() {
					p, crashes = tr.instance(0), crashes+1
				}
			})
			tr.processes = []*process{p}
			b := tr.end(rt.Patience)
			b.check(t)
			expect(t, "dead letters", b.dead, 1)
			// The least is the delivery limit and one. Until it can be told from its
			// neighbours, of any route, it may be replaced by a copy that starts again from none.
			const least = 21
			if most := 2 * least * len(c.Routes); crashes < least || crashes > most {
				t.Errorf("%d crashes, want %d to %d", crashes, least, most)
			}
		})
	}
}
