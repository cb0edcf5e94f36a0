package migrate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/management"
	"github.com/warren/warren/internal/migration"
	"github.com/warren/warren/topology"
)

// Change is the migration of one queue.
type Change struct {
	Queue       string                `json:"queue"`
	Differences []topology.Difference `json:"differences"`
	Unfinished  bool                  `json:"unfinished"` // an earlier run began it
	Messages    int                   `json:"messages"`   // ready before this run
	Consumers   int                   `json:"consumers"`

	// OtherBindings describes the bindings to the queue that the config does not
	// list. They are kept.
	OtherBindings []string `json:"otherBindings,omitempty"`

	// Late, which Run sets, is how many messages were published as the new queue
	// took over. A Warren router handles them in order. Another consumer may get
	// some of them after newer ones.
	Late int `json:"late"`

	// Rejected, which Run sets, is how many messages were left to the broker's
	// dead-lettering because they cannot be sent again.
	Rejected int `json:"rejected"`

	spec     topology.QueueSpec
	outdated []string // its partitions, if they must be made again
}

// Plan returns the changes that [Run] would make, and makes none. If one would
// not be safe, the error wraps [ErrRefused] and says why.
//
// A queue that is named is also rid of the differences that are accepted at start,
// such as those of [topology.Queue.AlsoAccept].
func Plan(ctx context.Context, b broker.Broker, c topology.Config, opts Options, queues ...string) ([]Change, error) {
	s, err := newSession(b, c, opts)
	if err != nil {
		return nil, err
	}
	return s.changes(ctx, queues)
}

// ownQueues returns the queues that are named, or all that a migration may change.
func (s *session) ownQueues(names []string) (queues []topology.QueueSpec, err error) {
	for _, q := range s.plan.Queues {
		if q.Role != topology.RoleDelay && q.Role != topology.RolePartition && !q.External && !q.Exclusive {
			queues = append(queues, q)
		}
	}
	if len(names) == 0 {
		return queues, nil
	}
	var named []topology.QueueSpec
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		i := slices.IndexFunc(queues, func(q topology.QueueSpec) bool { return q.Name == name })
		if i < 0 {
			return nil, fmt.Errorf("the topology declares no queue named %q that is neither external nor exclusive", name)
		}
		q := queues[i]
		q.Former, q.AlsoAccept = nil, nil
		named = append(named, q)
	}
	return named, nil
}

func (s *session) changes(ctx context.Context, names []string) (changes []Change, err error) {
	queues, err := s.ownQueues(names)
	if err != nil {
		return nil, err
	}
	var state *management.State
	if s.api != nil {
		if state, err = s.api.Read(ctx); err != nil {
			return nil, err
		}
	}
	var refusals []error
	for _, f := range (&topology.Plan{Exchanges: s.plan.Exchanges}).Compare(ctx, s.broker) {
		if f.Status == topology.Conflicting {
			refusals = append(refusals, fmt.Errorf("%w: only queues can be migrated, so give the exchange a new name: %w", ErrRefused, f.Err))
		}
	}
	for _, q := range queues {
		change, err := s.compare(ctx, q, state)
		if err != nil {
			return nil, err
		} else if len(change.Differences) == 0 && !change.Unfinished {
			continue
		}
		reasons, err := s.obstacles(ctx, &change, state)
		if err != nil {
			return nil, err
		}
		for _, reason := range reasons {
			refusals = append(refusals, fmt.Errorf("queue %q: %w: %s", q.Name, ErrRefused, reason))
		}
		changes = append(changes, change)
	}
	return changes, errors.Join(refusals...)
}

// compare finds how the broker's queue differs from q. The state may be nil.
func (s *session) compare(ctx context.Context, q topology.QueueSpec, state *management.State) (Change, error) {
	change, names := Change{Queue: q.Name, spec: q}, migration.Of(q.Name)
	unfinished, err := s.hasExchange(ctx, names.Unfinished)
	if err != nil {
		return change, err
	}
	holders := []string{q.Name}
	if change.Unfinished = unfinished; unfinished {
		holders = append(holders, names.Backlog, names.Arrivals)
	}
	for _, name := range holders {
		load, err := s.inspect(ctx, name)
		if _, err := exists(err); err != nil {
			return change, err
		}
		change.Messages, change.Consumers = change.Messages+load.Messages, change.Consumers+load.Consumers
	}
	if change.Differences, err = q.Differences(ctx, s.broker); err != nil || state == nil {
		return change, err
	}
	if all := state.Differences(q); len(all) > len(change.Differences) {
		change.Differences = all // it has the arguments that AMQP does not compare
	}
	return change, nil
}

// obstacles returns why a change is not safe, and notes its other bindings.
func (s *session) obstacles(ctx context.Context, change *Change, state *management.State) (reasons []string, err error) {
	q := change.spec
	refuse := func(format string, args ...any) { reasons = append(reasons, fmt.Sprintf(format, args...)) }
	if s.bindings == nil && !s.OnlyListedBindings {
		refuse("other services may have bound it, and AMQP cannot list bindings; give the management URL " +
			"(--management-url), or state that the topology lists them all (--only-listed-bindings)")
	}
	bindings, _, err := s.bindingsOf(ctx, q.Name)
	if err != nil {
		return nil, err
	}
	for _, b := range bindings {
		if !slices.ContainsFunc(s.plan.Bindings, b.Same) {
			change.OtherBindings = append(change.OtherBindings, management.BindingName(b))
		}
		if kind := s.exchangeType(b.Exchange, state); strings.HasPrefix(string(kind), "x-") && kind != "x-delayed-message" {
			refuse("exchange %q of type %s would route differently if its bindings were replaced; use a new queue, and retire this one", b.Exchange, kind)
		}
	}
	if change.Unfinished {
		return reasons, nil // whatever else is wrong, stopping here would be worse
	}
	if obstacle, err := s.checkPartitions(ctx, change); err != nil {
		return nil, err
	} else if obstacle != "" {
		refuse("%s", obstacle)
	}
	had := func(argument, value string) bool {
		return slices.ContainsFunc(change.Differences, func(d topology.Difference) bool { return d.Argument == argument && d.Have == value })
	}
	if q.Type == "stream" || had("x-queue-type", `"stream"`) {
		refuse("a stream cannot be migrated; use a new name")
	}
	if had("auto_delete", `"true"`) || q.AutoDelete && !had("auto_delete", `"false"`) {
		refuse("it is auto-delete, so it goes when its consumers stop; stop them all, and start the new release")
	}
	if limit, limited := field.Int(q.Arguments["x-max-length"]); limited && int64(change.Messages) > limit {
		refuse("it holds %d messages, and the new limit is %d; let it drain first", change.Messages, limit)
	}
	if state == nil {
		return reasons, nil
	}
	if _, listed := state.Queues[q.Name]; !listed {
		refuse("the management API does not list it, so it is that of another broker")
		return reasons, nil
	}
	own, names := state.PolicyOf(q.Name, q.Type), migration.Of(q.Name)
	for _, holder := range []string{names.Backlog, names.Arrivals} {
		policy := state.PolicyOf(holder, q.Type)
		for _, key := range []string{"expires", "message-ttl", "max-length", "max-length-bytes"} {
			if policy[key] != nil && policy[key] != own[key] {
				refuse("a policy would give %s = %v to %q, where its messages wait; exempt that queue", key, policy[key], holder)
			}
		}
	}
	if others := s.otherConsumers(ctx, q.Name); change.Consumers > 0 && len(others) > 0 {
		refuse("stop its consumers that are not Warren's: %s", strings.Join(others, ", "))
	}
	return reasons, nil
}

func (s *session) exchangeType(name string, state *management.State) topology.ExchangeType {
	if state != nil {
		return state.Exchanges[name]
	}
	for _, e := range s.plan.Exchanges {
		if e.Name == name {
			return e.Type
		}
	}
	return ""
}

// consumers describes those of queue for an error message, as far as they are known.
func (s *session) consumers(ctx context.Context, queue string) (described []string) {
	if s.api == nil {
		return nil
	}
	consumers, _ := s.api.Consumers(ctx, queue) // AMQP's count decides; these are only names
	for _, c := range consumers {
		described = append(described, c.String())
	}
	return described
}

func (s *session) otherConsumers(ctx context.Context, queue string) []string {
	return slices.DeleteFunc(s.consumers(ctx, queue), func(c string) bool { return strings.HasPrefix(c, `"warren-`) })
}

// bindingsOf returns the bindings that queue must have in the end, and those that
// lead straight to it now. The first include those that its switch has taken over.
func (s *session) bindingsOf(ctx context.Context, queue string) (wanted, direct []topology.BindingSpec, err error) {
	for _, b := range slices.Concat(s.plan.Bindings, s.plan.Retired) {
		if b.Queue == queue && (s.bindings == nil || !b.External) {
			wanted = append(wanted, b)
		}
	}
	if s.bindings == nil {
		direct = slices.Clone(wanted)
	} else {
		listed, err := s.bindings.Bindings(ctx)
		if err != nil {
			return nil, nil, err
		}
		names := migration.Of(queue)
		for _, b := range listed {
			switch {
			case b.Exchange == names.Switch || migration.IsLoader(b.Exchange):
				continue
			case b.Queue == queue:
				direct = append(direct, b)
			case b.ToExchange == names.Switch:
				b.Queue, b.ToExchange = queue, ""
			default:
				continue
			}
			if !slices.ContainsFunc(wanted, b.Same) {
				wanted = append(wanted, b)
			}
		}
	}
	retired := func(b topology.BindingSpec) bool { return slices.ContainsFunc(s.plan.Retired, b.Same) }
	return slices.DeleteFunc(wanted, retired), direct, nil
}

// declareUnchanged declares what the plan adds, such as the exchange of a new
// binding or a new dead-letter queue.
func (s *session) declareUnchanged(ctx context.Context) error {
	var skipped []string
	for _, q := range s.plan.Queues {
		if q.Exclusive || q.AutoDelete {
			skipped = append(skipped, q.Name) // these belong to a running service
		}
	}
	rest := s.plan.Without(skipped...)
	for _, f := range rest.Compare(ctx, s.broker) {
		if f.Kind == "queue" && f.Status == topology.Conflicting {
			skipped = append(skipped, f.Name)
		}
	}
	return rest.Without(skipped...).Declare(ctx, s.broker)
}
