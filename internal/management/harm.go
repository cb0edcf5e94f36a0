package management

import (
	"cmp"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/topology"
)

// harm says what a policy's key does to the dead letters or delayed messages of
// q, or is empty. Where a queue has an argument of its own for dead-lettering,
// that wins; of two limits the lower wins; and on a quorum queue a policy's
// overflow wins.
func harm(q topology.QueueSpec, key string, policy topology.Arguments) string {
	overflow := cmp.Or(field.Text(q.Arguments["x-overflow"]), field.Text(policy["overflow"]))
	if q.Type == topology.Quorum {
		overflow = cmp.Or(field.Text(policy["overflow"]), overflow)
	}
	drops := overflow != "reject-publish"
	lastStop := q.Role == topology.RoleDeadLetter && q.Arguments["x-dead-letter-exchange"] == nil
	limit, _ := field.Int(policy[key])
	ttl, hasTTL := field.Int(q.Arguments["x-message-ttl"])
	switch {
	case key == "overflow" && drops && q.Arguments["x-dead-letter-strategy"] == "at-least-once":
		return "lets the broker lose messages as it passes them on"
	case q.Role == topology.RoleWork || q.Role == topology.RolePartition:
		return ""
	case key == "expires" && limit < tenYears:
		return "deletes a queue that is not in use, with its messages"
	case key == "message-ttl" && lastStop:
		return "deletes dead letters"
	case key == "message-ttl" && q.Role == topology.RoleDelay && (!hasTTL || limit < ttl):
		return "cuts waits short"
	case (key == "max-length" || key == "max-length-bytes") && drops:
		return "drops the oldest messages"
	case key == "delivery-limit" && lastStop && q.Type == topology.Quorum && limit >= 0 && limit < 1_000_000:
		return "deletes dead letters that are looked at too often"
	case key == "dead-letter-routing-key" && q.Role == topology.RoleDelay && q.Arguments["x-dead-letter-routing-key"] == nil:
		return "overwrites the route of waiting messages"
	}
	return ""
}

const tenYears = 315_360_000_000 // in milliseconds, and the most that the broker accepts

// damage is what one policy does to the queues of a plan.
type damage struct {
	harms  map[string]string // by key
	queues map[string]bool   // as patterns
}

func (s *State) auditPolicies(p *topology.Plan) (findings []Finding) {
	damages := map[*policy]damage{}
	for _, q := range p.Queues {
		if have, exists := s.Queues[q.Name]; exists {
			q.Type, q.Arguments = have.Type, have.Arguments
		}
		pattern := regexp.QuoteMeta(q.Name)
		if q.Role == topology.RoleDelay {
			pattern = `warren\.delay\..*`
		}
		merged := s.PolicyOf(q.Name, q.Type)
		for _, policy := range s.applying(q.Name, string(q.Type)+"_queues") {
			for key := range policy.definition {
				if text := harm(q, key, merged); text != "" {
					if damages[policy].harms == nil {
						damages[policy] = damage{map[string]string{}, map[string]bool{}}
					}
					damages[policy].harms[key] = cmp.Or(damages[policy].harms[key], text)
					damages[policy].queues[pattern] = true
				}
			}
		}
	}
	for policy, d := range damages {
		findings = append(findings, s.policyFinding(policy, d))
	}
	slices.SortFunc(findings, func(a, b Finding) int { return cmp.Compare(a.Name, b.Name) })
	return findings
}

// policyFinding mends a policy with another of higher priority, which keeps its
// harmless keys, on the queues that it harms.
func (s *State) policyFinding(p *policy, d damage) Finding {
	var problems []string
	rest := maps.Clone(p.definition)
	for _, key := range slices.Sorted(maps.Keys(d.harms)) {
		problems = append(problems, fmt.Sprintf("%s = %v %s", key, p.definition[key], d.harms[key]))
		delete(rest, key)
	}
	if len(rest) == 0 {
		rest["expires"] = tenYears // a policy needs a key, and both sorts take this one
	}
	definition, _ := json.Marshal(rest) // it came as JSON
	pattern := "^(" + strings.Join(slices.Sorted(maps.Keys(d.queues)), "|") + ")$"
	command := "set_policy"
	if p.operator {
		command = "set_operator_policy"
	}
	name := fmt.Sprintf("%s-except-%08x", p.name, crc32.ChecksumIEEE([]byte(pattern))) // each service gets its own
	return Finding{
		Kind: "policy", Name: p.name,
		Problem: strings.Join(problems, "; ") + ", in the queues " + pattern,
		Remedy: fmt.Sprintf("rabbitmqctl %s -p %s --priority %d --apply-to queues %s %s %s",
			command, quote(s.VHost), p.priority+1, quote(name), quote(pattern), quote(string(definition))),
	}
}

var plainWord = regexp.MustCompile(`^[\w./][\w./-]*$`)

// quote makes one word of text for a POSIX shell.
func quote(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
