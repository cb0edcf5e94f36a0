package settings

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/sethvargo/go-envconfig"
)

// Area is the share of the WARREN_* variables that one package reads.
type Area int

// The areas.
const (
	Broker Area = iota + 1
	Topology
	Middleware
	tools // the warren command, and Warren's own tests
)

// areas says who reads a variable, by the word that follows WARREN_.
var areas = map[string]Area{
	"BROKER":   Broker,
	"EXCHANGE": Topology, "EXCHANGES": Topology, "QUEUE": Topology, "QUEUES": Topology, "BINDING": Topology, "BINDINGS": Topology,
	"DEFAULT": Topology, "DEAD": Topology, "REQUEUE": Topology, "EXTERNAL": Topology,
	"RETRY": Middleware, "INFO": Middleware, "REJECT": Middleware,
	"FILE": tools, "MANAGEMENT": tools, "TEST": tools,
}

// Env reads one area of the environment and gathers the mistakes that it meets.
type Env struct {
	area  Area
	asked map[string]bool
	errs  []error
}

// NewEnv returns a reader of the area.
func NewEnv(area Area) *Env { return &Env{area: area, asked: map[string]bool{}} }

// Read sets target's tagged fields from the variables that start with prefix. An
// empty variable counts as unset. A field with the tag secret:"true" may hold anything.
func (e *Env) Read(ctx context.Context, prefix string, target any) {
	fields := fieldsByVariable(reflect.TypeOf(target).Elem(), "")
	err := envconfig.ProcessWith(ctx, &envconfig.Config{
		Target:        target,
		DefaultNoInit: true,
		Lookuper:      envconfig.PrefixLookuper(prefix, envconfig.LookuperFunc(e.lookup)),
		Mutators: []envconfig.Mutator{envconfig.MutatorFunc(func(_ context.Context, name, variable, _, value string) (string, bool, error) {
			field := fields[strings.TrimPrefix(variable, prefix)]
			if field.Tag.Get("secret") != "" {
				return strings.TrimRight(value, "\r\n"), false, nil // a file or echo adds the line's end
			}
			// A mistake is recorded and not returned, since envconfig would stop at the first.
			return e.parse(variable, name, field.Type, value), false, nil
		})},
	})
	if err != nil {
		e.Fail(prefix+"*", err.Error())
	}
}

// List returns the entries of a variable that holds a list.
func (e *Env) List(variable string) []string {
	value, _ := e.lookup(variable)
	return strings.FieldsFunc(e.parse(variable, variable, reflect.TypeFor[[]string](), value), func(r rune) bool { return r == ',' })
}

func (e *Env) lookup(variable string) (value string, found bool) {
	e.asked[variable] = true
	value = os.Getenv(variable)
	return value, value != ""
}

// parse returns value in Go's spelling. If it is a mistake, parse records that and returns "".
func (e *Env) parse(variable, name string, typ reflect.Type, value string) string {
	if value = strings.TrimSpace(value); value == "" {
		return ""
	}
	err := CheckVariable(value)
	if err == nil {
		value, err = canonical(name, typ, value)
	}
	if e.area == Broker {
		err = WithoutValue(err)
	}
	if err != nil {
		e.Fail(variable, err.Error())
		return ""
	}
	return value
}

// fieldsByVariable finds the field of each variable, which envconfig does not
// tell a mutator. Without its type, 010 could be a number or a name.
func fieldsByVariable(typ reflect.Type, prefix string) map[string]reflect.StructField {
	fields := map[string]reflect.StructField{}
	for field := range typ.Fields() {
		name, option, _ := strings.Cut(field.Tag.Get("env"), ",")
		if inner, nested := strings.CutPrefix(strings.TrimSpace(option), "prefix="); nested {
			maps.Copy(fields, fieldsByVariable(field.Type, prefix+inner))
		} else if name != "" {
			fields[prefix+name] = field
		}
	}
	return fields
}

// Fail records a mistake.
func (e *Env) Fail(variable, problem string) {
	e.errs = append(e.errs, &variableError{variable, problem})
}

type variableError struct{ variable, problem string }

// Error spells out what is invisible in the name, such as a byte order mark.
func (e *variableError) Error() string {
	return strings.Trim(fmt.Sprintf("%+q", e.variable), `"`) + ": " + e.problem
}

// JoinOnce joins the errors of several readers, and names each variable once,
// although every reader may have stumbled on it.
func JoinOnce(errs ...error) error {
	var kept []error
	named := map[string]bool{}
	var add func(errs []error)
	add = func(errs []error) {
		for _, err := range errs {
			if joined, ok := err.(interface{ Unwrap() []error }); ok {
				add(joined.Unwrap())
			} else if mistake, ok := errors.AsType[*variableError](err); !ok {
				kept = append(kept, err)
			} else if !named[mistake.variable] {
				named[mistake.variable], kept = true, append(kept, err)
			}
		}
	}
	add(errs)
	return errors.Join(kept...)
}

// Err ends the reading. It returns every mistake, and names each variable that looks like a
// misspelled setting. Any other WARREN_* variable may be the program's own.
func (e *Env) Err() error {
	known := slices.Sorted(maps.Keys(e.asked))
	for _, variable := range slices.Sorted(slices.Values(os.Environ())) {
		name, value, _ := strings.Cut(variable, "=")
		words := word.FindAllString(strings.ToUpper(name), 2)
		if e.asked[name] || len(words) < 2 || !oneSlipFrom(words[0], "WARREN") || isServiceLink(name, value) {
			continue
		}
		prefixed := strings.HasPrefix(name, "WARREN_")
		area := areas[words[1]]
		if prefixed && area != 0 && area != e.area && name == strings.ToUpper(name) {
			continue // it is for another reader to judge
		}
		switch meant := meantBy(name, known); {
		case brokerAddress.MatchString(name):
			e.Fail(name, "no such setting; the address goes in AMQP_URL, or in WARREN_BROKER_ADDRESSES as host:port")
		case meant != "":
			e.Fail(name, "no such setting; the nearest is "+meant)
		case !prefixed: // it belongs to another program
		case area == Topology:
			e.Fail(name, "no such setting, or its id is not listed")
		case area == e.area:
			e.Fail(name, "no such setting")
		case areaMeantBy(words[1]) != "":
			e.Fail(name, "no such setting; the nearest prefix is WARREN_"+areaMeantBy(words[1]))
		}
	}
	return errors.Join(e.errs...)
}

// Strays returns the WARREN_* variables that belong to no area.
func Strays() []string {
	var names []string
	for _, variable := range slices.Sorted(slices.Values(os.Environ())) {
		name, value, _ := strings.Cut(variable, "=")
		if rest, prefixed := strings.CutPrefix(name, "WARREN_"); prefixed && areas[word.FindString(strings.ToUpper(rest))] == 0 && !isServiceLink(name, value) {
			names = append(names, name)
		}
	}
	return names
}

var (
	word          = regexp.MustCompile(`[A-Z0-9]+`)
	brokerAddress = regexp.MustCompile(`^WARREN_(BROKER_(HOSTS?|PORT)|(BROKER_|AMQP_)?UR[LI])$`)
)

// meantBy returns the known variable that name is a misspelling of, or that it
// equals but for the words after WARREN_ that were left out. It returns "" for none.
func meantBy(name string, known []string) string {
	if nearest, edits := nearestBy(name, known, levenshtein.ComputeDistance); nearest != "" && edits <= 2 {
		return nearest
	}
	for _, candidate := range known {
		if end, prefixed := strings.CutPrefix(name, "WARREN"); prefixed && strings.HasSuffix(candidate, end) {
			return candidate
		}
	}
	return ""
}

// areaMeantBy returns the word of a library's area that typed is a misspelling of, or "".
func areaMeantBy(typed string) string {
	for _, word := range slices.Backward(slices.Sorted(maps.Keys(areas))) { // QUEUES before QUEUE
		if areas[word] != tools && oneSlipFrom(typed, word) {
			return word
		}
	}
	return ""
}

var serviceLink = regexp.MustCompile(`_(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT_\d+_(TCP|UDP|SCTP)(_ADDR|_PORT|_PROTO)?)$`)

// isServiceLink reports whether Kubernetes set the variable. It gives every pod
// a few for each Service, which may well be named warren or warren-broker.
func isServiceLink(name, value string) bool {
	service, isPort := strings.CutSuffix(name, "_PORT")
	protocol, _, _ := strings.Cut(value, "://")
	return serviceLink.MatchString(name) ||
		isPort && (slices.Contains([]string{"tcp", "udp", "sctp"}, protocol) || os.Getenv(service+"_SERVICE_HOST") != "")
}
