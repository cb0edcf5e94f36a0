package topology

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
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
	var env settings.Env
	var out Config
	env.Read(ctx, "WARREN_", &out)
	out = settings.Fill(out, c)

	var errs [3]error
	out.Exchanges, errs[0] = objectsFromEnv(ctx, &env, "WARREN_EXCHANGE", c.Exchanges)
	out.Queues, errs[1] = objectsFromEnv(ctx, &env, "WARREN_QUEUE", c.Queues)
	out.Bindings, errs[2] = objectsFromEnv(ctx, &env, "WARREN_BINDING", c.Bindings)
	err := env.Err("WARREN_EXCHANGE_", "WARREN_QUEUE_", "WARREN_BINDING_", "WARREN_DEFAULT_", "WARREN_DEAD_LETTER_", "WARREN_REQUEUE_")
	if err = errors.Join(err, errors.Join(errs[:]...)); err != nil {
		return Config{}, err
	}
	return out, nil
}

var notInVariable = regexp.MustCompile(`[^A-Z0-9]`)

func objectsFromEnv[T any](ctx context.Context, env *settings.Env, kind string, coded map[string]T) (map[string]T, error) {
	objects := cloned(coded)
	list, _ := env.Lookup(kind + "S")
	for id := range strings.SplitSeq(list, ",") {
		if id = strings.TrimSpace(id); id != "" {
			objects[id] = coded[id]
		}
	}
	var errs []error
	owners := map[string]string{}
	for _, id := range slices.Sorted(maps.Keys(objects)) {
		prefix := kind + "_" + notInVariable.ReplaceAllString(strings.ToUpper(id), "_") + "_"
		var own, unset T
		env.Read(ctx, prefix, &own)
		if other, taken := owners[prefix]; taken && fmt.Sprint(own) != fmt.Sprint(unset) {
			errs = append(errs, fmt.Errorf("%s*: could mean the id %q or %q; rename one", prefix, other, id))
		}
		owners[prefix] = id
		objects[id] = settings.Fill(own, objects[id])
	}
	return objects, errors.Join(errs...)
}

// EnvDecode reads arguments from a JSON object, which is how a variable gives them.
func (a *Arguments) EnvDecode(text string) error {
	if text == "" {
		return nil
	}
	var args map[string]any
	if err := json.Unmarshal([]byte(text), &args); err != nil {
		return fmt.Errorf(`want a JSON object such as {"x-expires":60000}: %w`, err)
	}
	wholeNumbers(args)
	*a = args
	return nil
}

// wholeNumbers makes integers of the floats that JSON gives for them.
func wholeNumbers(v any) any {
	switch v := v.(type) {
	case float64:
		if v == float64(int64(v)) {
			return int64(v)
		}
	case []any:
		for i := range v {
			v[i] = wholeNumbers(v[i])
		}
	case map[string]any:
		for name := range v {
			v[name] = wholeNumbers(v[name])
		}
	}
	return v
}
