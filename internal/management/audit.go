package management

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/ladder"
	"github.com/warren/warren/internal/migration"
	"github.com/warren/warren/topology"
)

// Finding is one thing on the broker that deserves a look.
type Finding struct {
	Kind    string `json:"kind"` // "binding", "queue" or "policy"
	Name    string `json:"name"`
	Problem string `json:"problem"`
	Remedy  string `json:"remedy"`

	// Harmless marks what may well be meant, such as a service that is not running.
	Harmless bool `json:"harmless,omitempty"`
}

// Audit returns what is wrong with the broker, for a service whose plan is p.
func (s *State) Audit(ctx context.Context, d topology.Declarer, p *topology.Plan) []Finding {
	return slices.Concat(s.auditArguments(p), s.auditBindings(p), s.auditConsumers(ctx, d, p), s.auditExits(), s.auditPolicies(p))
}

// Differences returns how the broker's queue differs from q in arguments that q
// does not accept, the type first.
func (s *State) Differences(q topology.QueueSpec) (found []topology.Difference) {
	have, exists := s.Queues[q.Name]
	if !exists || q.External {
		return nil
	}
	const typeArgument = "x-queue-type"
	differs := func(name string, want, have any) {
		if shown(want) != shown(have) {
			found = append(found, topology.Difference{Argument: name, Want: shown(want), Have: shown(have)})
		}
	}
	if _, stated := q.Arguments[typeArgument]; stated {
		differs(typeArgument, q.Type, have.Type)
	}
	differs("durable", q.Durable, have.Durable)
	differs("auto_delete", q.AutoDelete, have.AutoDelete)
	all := topology.Arguments{}
	maps.Copy(all, q.Arguments)
	maps.Copy(all, have.Arguments)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		accepts := func(other topology.Arguments) bool {
			value, listed := other[name]
			return listed && shown(value) == shown(have.Arguments[name])
		}
		if name != typeArgument && !accepts(q.Former) && !accepts(q.AlsoAccept) {
			differs(name, q.Arguments[name], have.Arguments[name])
		}
	}
	return found
}

// shown writes a value as a [topology.Difference] has it.
func shown(v any) string {
	if v == nil {
		return "none"
	}
	return fmt.Sprintf(`"%v"`, v)
}

func (s *State) auditArguments(p *topology.Plan) (findings []Finding) {
	for _, q := range p.Queues {
		var problems []string
		for _, d := range s.Differences(q) {
			problems = append(problems, fmt.Sprintf("%s is %s, not %s", d.Argument, d.Have, d.Want))
		}
		if len(problems) > 0 && q.Role != topology.RoleDelay && q.Role != topology.RolePartition && !q.Exclusive {
			findings = append(findings, Finding{Kind: "queue", Name: q.Name, Problem: strings.Join(problems, "; "), Remedy: "warren topology migrate " + quote(q.Name)})
		}
	}
	return findings
}

// BindingName describes b in a line, which is the same for bindings that are the same.
func BindingName(b topology.BindingSpec) string {
	name := fmt.Sprintf("%s to %s with key %q", b.Exchange, cmp.Or(b.Queue, "exchange "+b.ToExchange), b.RoutingKey)
	if len(b.Arguments) > 0 {
		name += fmt.Sprintf(" and arguments %v", map[string]any(b.Arguments))
	}
	return name
}

func namesOf(bindings []topology.BindingSpec) map[string]bool {
	names := map[string]bool{}
	for _, b := range bindings {
		names[BindingName(b)] = true
	}
	return names
}

// auditBindings compares the bindings to the plan's own queues and exchanges.
func (s *State) auditBindings(p *topology.Plan) (findings []Finding) {
	ownQueue, ownExchange := map[string]bool{}, map[string]bool{}
	for _, q := range p.Queues {
		_, migrating := s.Exchanges[migration.Of(q.Name).Unfinished]
		ownQueue[q.Name] = !q.External && q.Role != topology.RoleDelay && !migrating
	}
	for _, e := range p.Exchanges {
		ownExchange[e.Name] = !e.External && e.Role != topology.RoleDelay
	}
	own := func(b topology.BindingSpec) bool { return ownQueue[b.Queue] || ownExchange[b.ToExchange] }
	report := func(b topology.BindingSpec, problem, remedy string) {
		findings = append(findings, Finding{Kind: "binding", Name: BindingName(b), Problem: problem, Remedy: remedy})
	}
	listed, retired, present := namesOf(p.Bindings), namesOf(p.Retired), namesOf(s.Bindings)
	for _, b := range s.Bindings {
		switch name := BindingName(b); {
		case retired[name]:
			report(b, "is retired, and still delivers", "warren topology apply")
		case own(b) && !listed[name]:
			report(b, "is not in the topology, and still delivers", "list it with retired: true and run warren topology apply, or with external: true to keep it")
		}
	}
	for _, b := range p.Bindings {
		_, queueExists := s.Queues[b.Queue]
		_, exchangeExists := s.Exchanges[b.ToExchange]
		switch {
		case !own(b) || present[BindingName(b)] || !queueExists && (b.ToExchange == "" || !exchangeExists):
		case b.External:
			report(b, "is missing", "have its owner make it")
		default:
			report(b, "is missing", "warren topology apply")
		}
	}
	return findings
}

// auditConsumers finds the queues that fill from the plan's exchanges while
// nobody empties them.
func (s *State) auditConsumers(ctx context.Context, d topology.Declarer, p *topology.Plan) (findings []Finding) {
	sources, planned, expected := map[string]bool{}, map[string]bool{}, map[string]bool{}
	for _, e := range p.Exchanges {
		sources[e.Name] = e.Role == topology.RoleWork
	}
	for _, q := range p.Queues {
		planned[q.Name], expected[q.Name] = true, q.Role != topology.RoleWork
	}
	fed := map[string]bool{}
	for _, b := range s.Bindings {
		if b.Queue != "" && !expected[b.Queue] && (sources[b.Exchange] || planned[b.Queue]) {
			fed[b.Queue] = true
		}
	}
	for _, name := range slices.Sorted(maps.Keys(fed)) {
		state, err := d.InspectQueue(ctx, name) // the API's counts are seconds old
		if err != nil || state.Consumers > 0 || s.Queues[name].Type == "stream" {
			continue
		}
		f := Finding{Kind: "queue", Name: name, Problem: fmt.Sprintf("is bound, has no consumer, and holds %s", english.Plural(state.Messages, "message", "")), Harmless: planned[name]}
		if f.Remedy = "start its service"; !planned[name] {
			f.Problem += "; it is not in this topology"
			f.Remedy = "if no service needs it: warren topology retire " + quote(name)
		}
		findings = append(findings, f)
	}
	return findings
}

// auditExits finds the delay exits whose queue is gone. Retries pile up in them
// where AMQP does not count them.
func (s *State) auditExits() (findings []Finding) {
	for _, name := range slices.Sorted(maps.Keys(s.Queues)) {
		target := field.Text(s.Queues[name].Arguments["x-dead-letter-routing-key"])
		_, exists := s.Queues[target]
		_, migrating := s.Exchanges[migration.Of(target).Unfinished]
		if ladder.Owns(name) && target != "" && !exists && !migrating {
			findings = append(findings, Finding{
				Kind: "queue", Name: name, Problem: fmt.Sprintf("holds any retries of %q, which does not exist", target),
				Remedy: "warren topology retire " + quote(target),
			})
		}
	}
	return findings
}
