package topology

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/warren/warren/internal/settings"
)

// FromEnv reads a whole topology from the environment. WARREN_EXCHANGES,
// WARREN_QUEUES and WARREN_BINDINGS list the ids, and variables such as
// WARREN_QUEUE_BILLING_TTL set the fields. In a variable's name an id is in
// upper case, with an underscore for anything but a letter or digit.
func FromEnv(ctx context.Context) (Config, error) { return Config{}.WithEnv(ctx) }

// WithEnv returns c overridden by the variables that [FromEnv] reads. The ids
// that c has need not be listed. A misspelled variable is an error.
func (c Config) WithEnv(ctx context.Context) (Config, error) {
	env := settings.NewEnv(settings.Topology)
	var out Config
	env.Read(ctx, "WARREN_", &out)
	out = settings.Fill(out, c)
	out.Exchanges = objectsFromEnv(ctx, env, "EXCHANGE", c.Exchanges)
	out.Queues = objectsFromEnv(ctx, env, "QUEUE", c.Queues)
	out.Bindings = objectsFromEnv(ctx, env, "BINDING", c.Bindings)

	for _, id := range slices.Sorted(maps.Keys(out.Bindings)) {
		variable := envPrefix("BINDING", id) + "ROUTING_KEY"
		_, coded := c.Bindings[id]
		if _, set := os.LookupEnv(variable); !coded && !set && out.lacksRoutingKey(out.Bindings[id]) {
			env.Fail(variable, "is required on a topic exchange; # matches every message")
		}
	}
	if err := env.Err(); err != nil {
		return Config{}, err
	}
	return out, nil
}

var notInVariable = regexp.MustCompile(`[^A-Z0-9]`)

// envPrefix returns what the variables of one object start with.
func envPrefix(kind, id string) string {
	return "WARREN_" + kind + "_" + notInVariable.ReplaceAllString(strings.ToUpper(id), "_") + "_"
}

func objectsFromEnv[T any](ctx context.Context, env *settings.Env, kind string, coded map[string]T) map[string]T {
	objects := cloned(coded)
	for _, id := range env.List("WARREN_" + kind + "S") {
		objects[id] = coded[id]
	}
	idByPrefix := map[string]string{}
	for _, id := range slices.Sorted(maps.Keys(objects)) {
		prefix := envPrefix(kind, id)
		var own T
		env.Read(ctx, prefix, &own)
		if other, taken := idByPrefix[prefix]; taken && !reflect.ValueOf(own).IsZero() {
			env.Fail(prefix+"*", fmt.Sprintf("could mean the id %q or %q; rename one", other, id))
		}
		idByPrefix[prefix] = id
		objects[id] = settings.Fill(own, objects[id])
	}
	return objects
}

// EnvDecode reads arguments from a JSON object, which is how a variable gives them.
func (a *Arguments) EnvDecode(text string) (err error) {
	if text != "" {
		*a, err = settings.JSONObject(text)
	}
	return err
}

func (c Config) lacksRoutingKey(b Binding) bool {
	e, listed := c.Exchanges[b.Exchange]
	e = settings.Fill(e, c.DefaultExchange)
	return listed && !is(b.External) && !is(b.Retired) &&
		settings.NeedsRoutingKey(cmp.Or(e.Name, b.Exchange), string(e.Type), is(e.External))
}
