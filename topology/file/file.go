// Package file reads a topology from a YAML file.
//
// The keys are the fields of [topology.Config] in the spelling of the Spring
// starter's auto-config block, and what a file leaves out gets Warren's
// defaults. A value may hold ${VARIABLE} or ${VARIABLE:default}. The file
// schema.json, beside this package, describes the keys to editors.
//
// For an application.yml that a Java service also uses, see package spring.
package file

import (
	"cmp"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/warren/warren/internal/configfile"
	"github.com/warren/warren/internal/settings"
	"github.com/warren/warren/topology"
)

// Config is what a file holds.
type Config struct {
	Topology topology.Config

	// Info holds the info-headers, for the field of that name in middleware.Config.
	Info map[string]string
}

// Load reads and checks the file at path, which may be up to 4 MiB. The error
// lists the mistakes, each with its line and key.
func Load(path string) (Config, error) {
	data, err := configfile.Read(path)
	if err != nil {
		return Config{}, err
	}
	return Parse(path, data)
}

// Parse is [Load] for a file that is already in memory, such as an embedded one.
// Errors call it name.
func Parse(name string, data []byte) (Config, error) {
	documents, err := configfile.ParseYAML(name, data)
	switch {
	case err != nil:
		return Config{}, err
	case len(documents) == 0:
		return Config{}, &configfile.Error{Place: configfile.Place{Source: name}, Problem: "the file holds no settings"}
	case len(documents) > 1:
		return Config{}, &configfile.Error{Place: documents[1].Place, Problem: "a second document begins here; a file holds one"}
	}
	d := &decoder{places: map[string]configfile.Place{"": {Source: name}}}
	d.placeholders.Lookup = variable
	var doc document
	d.decode(documents[0], "", doc.keys())
	doc.applySwitches(d)
	doc.requireRoutingKeys(d)
	if d.errs.Err() == nil {
		d.errs.Check(doc.Topology, func(path []string) (configfile.Place, string, bool) {
			key := strings.Join(path, ".")
			at, found := d.places[key]
			return at, key, found
		})
	}
	if err := d.errs.Err(); err != nil {
		return Config{}, err
	}
	return doc.Config, nil
}

// variable gives a placeholder its value. An empty variable counts as unset.
func variable(name string) (value string, found bool, err error) {
	value = strings.TrimRight(os.Getenv(name), "\r\n")
	return value, value != "", settings.CheckVariable(value)
}

// document is a Config, and the starter's switches that have no field in it.
type document struct {
	Config
	enabled, requeue, autoRequeue *bool
}

// requireRoutingKeys refuses a binding to a topic exchange that states no key.
func (doc *document) requireRoutingKeys(d *decoder) {
	is := func(flag *bool) bool { return flag != nil && *flag }
	for _, id := range slices.Sorted(maps.Keys(doc.Topology.Bindings)) {
		b, path := doc.Topology.Bindings[id], "bindings."+id
		e, listed := doc.Topology.Exchanges[b.Exchange]
		e = settings.Fill(e, doc.Topology.DefaultExchange)
		if _, stated := d.places[path+".routing-key"]; !stated && listed && !is(b.External) && !is(b.Retired) &&
			settings.NeedsRoutingKey(cmp.Or(e.Name, b.Exchange), string(e.Type), is(e.External)) {
			d.errs.Addf(d.places[path], path+".routing-key", `is required on a topic exchange; "#" matches every message, and "" only the empty key`)
		}
	}
}

func (doc *document) applySwitches(d *decoder) {
	c := &doc.Topology
	if doc.enabled != nil {
		if c.External != nil && *c.External == *doc.enabled {
			d.failAt("enabled", "contradicts external; keep one of them")
		}
		c.External = new(!*doc.enabled)
	}
	switch {
	case doc.requeue != nil && !*doc.requeue:
		c.Requeue = topology.Requeue{}
		return
	case doc.autoRequeue != nil && !*doc.autoRequeue:
		c.Requeue.Cron = ""
	case doc.autoRequeue != nil && c.Requeue.Cron == "":
		d.failAt("re-queue-config.auto-requeue-enabled", "needs cron")
	}
	if doc.requeue != nil && c.Requeue.RoutingKey == "" {
		d.failAt("re-queue-config.enabled", "needs exchange, queue and routing-key")
	}
}
