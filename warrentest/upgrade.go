package warrentest

import (
	"maps"
	"reflect"
	"slices"
	"testing"

	"github.com/warren/warren/broker/memory"
	"github.com/warren/warren/topology"
)

// CheckUpgrade fails the test unless a release with the topology after can be
// deployed where one with the topology before has run. It reports a queue or
// exchange whose settings change, a binding that is dropped without being retired,
// and a queue that is dropped. Name in handled the queues that the deployment
// migrates or retires.
func CheckUpgrade(t testing.TB, before, after topology.Config, handled ...string) {
	t.Helper()
	old, err := before.Resolve()
	if err != nil {
		t.Fatalf("warrentest: the topology before: %v", err)
	}
	next, err := after.Resolve()
	if err != nil {
		t.Fatalf("warrentest: the topology after: %v", err)
	}
	queues, exempt := map[string]topology.QueueSpec{}, slices.Clone(handled)
	for _, q := range next.Queues {
		queues[q.Name] = q
		for _, partition := range q.PartitionQueues() { // they conflict only if their queue does
			exempt = append(exempt, partition.Name)
		}
	}
	reported := checkConflicts(t, old, next.Without(exempt...))
	vanishes := map[string]bool{}
	for _, was := range old.Queues {
		is, stays := queues[was.Name]
		vanishes[was.Name] = !stays || was.Exclusive || was.AutoDelete
		switch {
		case was.Role != topology.RoleWork || was.External || was.Exclusive || was.AutoDelete || reported[was.Name] || slices.Contains(handled, was.Name):
		case !stays:
			t.Errorf("queue %q is no longer listed, and would stay bound and fill; run \"warren topology retire\", and name it as handled", was.Name)
		case was.Partitions != is.Partitions && was.Partitions > 0:
			t.Errorf("queue %q changes its Partitions, so its instances must all stop first; name it as handled if they do", was.Name)
		case !is.External:
			checkUncompared(t, was, is)
		}
	}
	for _, b := range old.Bindings {
		if b.Role == topology.RoleWork && !b.External && !vanishes[b.Queue] && !slices.ContainsFunc(slices.Concat(next.Bindings, next.Retired), b.Same) {
			t.Errorf("the binding from %q to %q with key %q is no longer listed, and would still deliver; keep it with Retired", b.Exchange, b.Queue+b.ToExchange, b.RoutingKey)
		}
	}
}

// checkConflicts declares old on a broker in memory, and returns the queues of
// next that conflict with it.
func checkConflicts(t testing.TB, old, next *topology.Plan) (queues map[string]bool) {
	t.Helper()
	b := memory.New()
	defer b.Close()
	oldRelease := b.Connect() // its exclusive queues go with it
	for _, e := range old.Exchanges {
		if !e.External {
			if err := oldRelease.DeclareExchange(t.Context(), e); err != nil {
				t.Fatalf("warrentest: the topology before: %v", err)
			}
		}
	}
	for _, q := range old.Queues {
		if !q.External {
			if err := oldRelease.DeclareQueue(t.Context(), q); err != nil {
				t.Fatalf("warrentest: the topology before: %v", err)
			}
		}
	}
	_ = oldRelease.Close() // it never fails
	queues = map[string]bool{}
	for _, f := range next.Compare(t.Context(), b) {
		if f.Status == topology.Conflicting {
			t.Errorf("the release would not start: %v", f.Err)
			queues[f.Name] = queues[f.Name] || f.Kind == "queue"
		}
	}
	return queues
}

// checkUncompared reports the arguments that change without the broker noticing.
func checkUncompared(t testing.TB, was, is topology.QueueSpec) {
	t.Helper()
	all := topology.Arguments{}
	maps.Copy(all, was.Arguments)
	maps.Copy(all, is.Arguments)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		_, former := is.Former[name]
		if !former && is.AlsoAccept[name] == nil && !reflect.DeepEqual(was.Arguments[name], is.Arguments[name]) {
			t.Errorf("queue %q would silently keep %s = %v; run \"warren topology migrate\", and name it as handled", was.Name, name, was.Arguments[name])
		}
	}
}
