package management

import (
	"context"
	"fmt"
	"time"

	"github.com/dlclark/regexp2"
	rabbithole "github.com/michaelklishin/rabbit-hole/v3"

	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/topology"
)

// policy is a policy or an operator policy.
type policy struct {
	name, applyTo string
	operator      bool
	priority      int
	pattern       *regexp2.Regexp // the broker's patterns may look ahead, which package regexp cannot
	definition    topology.Arguments
}

func (c *Client) readPolicies(ctx context.Context, s *State) error {
	policies, err := call(ctx, c, "policies", (*rabbithole.Client).ListPoliciesIn)
	if err != nil {
		return err
	}
	for _, p := range policies {
		if err := add(&s.policies, p.Pattern, policy{name: p.Name, applyTo: p.ApplyTo, priority: p.Priority, definition: arguments(p.Definition)}); err != nil {
			return err
		}
	}
	operators, err := call(ctx, c, "operator policies", (*rabbithole.Client).ListOperatorPoliciesIn)
	for _, p := range operators {
		if err := add(&s.operatorPolicies, p.Pattern, policy{name: p.Name, applyTo: p.ApplyTo, operator: true, priority: p.Priority, definition: arguments(p.Definition)}); err != nil {
			return err
		}
	}
	return err
}

func add(list *[]policy, pattern string, p policy) (err error) {
	if p.pattern, err = regexp2.Compile(pattern, regexp2.RE2); err != nil {
		return fmt.Errorf("the pattern of policy %q: %w", p.name, err)
	}
	p.pattern.MatchTimeout = time.Second
	*list = append(*list, p)
	return nil
}

// applying returns the policy and the operator policy that count for an object:
// of each sort, the match with the highest priority. Its kind is "exchanges", or
// a type of queue such as "quorum_queues".
func (s *State) applying(name, kind string) (found []*policy) {
	for _, policies := range [][]policy{s.policies, s.operatorPolicies} {
		var best *policy
		for i, p := range policies {
			applies := p.applyTo == "all" || p.applyTo == kind || p.applyTo == "queues" && kind != "exchanges"
			// A pattern that takes too long is reported, and not passed over.
			if matches, err := p.pattern.MatchString(name); applies && (matches || err != nil) && (best == nil || p.priority > best.priority) {
				best = &policies[i]
			}
		}
		if best != nil {
			found = append(found, best)
		}
	}
	return found
}

// PolicyOf returns the keys that policies give to a queue of this name and type.
func (s *State) PolicyOf(name string, kind topology.QueueType) topology.Arguments {
	merged := topology.Arguments{}
	for _, p := range s.applying(name, string(kind)+"_queues") {
		for key, value := range p.definition {
			earlier, limited := field.Int(merged[key])
			if limit, _ := field.Int(value); !limited || limit < earlier {
				merged[key] = value
			}
		}
	}
	return merged
}
