package warrentest_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/warren/warren/topology"
	"github.com/warren/warren/warrentest"
)

// complaints collects the errors of a check.
type complaints struct {
	testing.TB
	all []string
}

func (c *complaints) Errorf(format string, args ...any) {
	c.all = append(c.all, fmt.Sprintf(format, args...))
}

func TestCheckUpgrade(t *testing.T) {
	release := func() topology.Config {
		return topology.Config{
			Exchanges: map[string]topology.Exchange{"orders": {}},
			Queues:    map[string]topology.Queue{"billing": {}, "mail": {}, "cache": {Exclusive: new(true)}},
			Bindings:  map[string]topology.Binding{"new": {Exchange: "orders", Queue: "billing", RoutingKey: "order.new"}},
		}
	}
	placed := topology.Binding{Exchange: "orders", Queue: "billing", RoutingKey: "order.placed"}
	for name, tc := range map[string]struct {
		change  func(topology.Config)
		handled []string
		want    string
	}{
		"a new queue":        {change: func(c topology.Config) { c.Queues["audit"] = topology.Queue{} }},
		"an exclusive queue": {change: func(c topology.Config) { c.Queues["cache"] = topology.Queue{Exclusive: new(true), MaxLength: 5} }},
		"a type":             {change: func(c topology.Config) { c.Queues["billing"] = topology.Queue{Type: topology.Classic} }, want: "x-queue-type"},
		"a migrated type":    {change: func(c topology.Config) { c.Queues["billing"] = topology.Queue{Type: topology.Classic} }, handled: []string{"billing"}},
		"an exchange":        {change: func(c topology.Config) { c.Exchanges["orders"] = topology.Exchange{Type: topology.Direct} }, want: `exchange "orders"`},
		"an argument that the broker does not compare": {change: func(c topology.Config) {
			c.Queues["mail"] = topology.Queue{Arguments: topology.Arguments{"x-consumer-timeout": 1000}}
		}, want: "silently keep x-consumer-timeout"},
		"a dropped queue": {change: func(c topology.Config) { delete(c.Queues, "mail") }, want: `queue "mail" is no longer listed`},
		"a retired queue": {change: func(c topology.Config) { delete(c.Queues, "mail") }, handled: []string{"mail"}},
		"a renamed key":   {change: func(c topology.Config) { c.Bindings["new"] = placed }, want: `"order.new" is no longer listed`},
		"a retired key": {change: func(c topology.Config) {
			old := c.Bindings["new"]
			old.Retired = new(true)
			c.Bindings["new"], c.Bindings["placed"] = old, placed
		}},
	} {
		after, got := release(), &complaints{TB: t}
		tc.change(after)
		warrentest.CheckUpgrade(got, release(), after, tc.handled...)
		if len(got.all) != min(len(tc.want), 1) || !strings.Contains(strings.Join(got.all, ""), tc.want) {
			t.Errorf("%s: got %q, want %q", name, got.all, tc.want)
		}
	}
}
