package settings

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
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

// Read sets the fields of the struct that target points to. A field with the tag
// env:"NAME" is read from the variable prefix+NAME, and a struct with the tag
// env:", prefix=INNER_" from those that start with prefix+INNER_. An empty
// variable counts as unset. A field with the tag secret:"true" may hold anything.
func (e *Env) Read(prefix string, target any) {
	for field, value := range reflect.ValueOf(target).Elem().Fields() {
		name, option, _ := strings.Cut(field.Tag.Get("env"), ",")
		if inner, nested := strings.CutPrefix(strings.TrimSpace(option), "prefix="); nested {
			e.Read(prefix+inner, value.Addr().Interface())
		} else if field.Tag.Get("secret") != "" {
			e.asked[prefix+name] = true
			value.SetString(strings.TrimRight(os.Getenv(prefix+name), "\r\n")) // a file or echo adds the line's end
		} else if name != "" {
			e.ReadOne(prefix, name, value.Addr().Interface())
		}
	}
}

// ReadOne sets what target points to from the variable prefix+name, if that is set.
func (e *Env) ReadOne(prefix, name string, target any) {
	e.asked[prefix+name] = true
	text := strings.TrimSpace(os.Getenv(prefix + name))
	if text == "" {
		return
	}
	err := CheckVariable(text)
	if err == nil {
		err = Set(name, target, text)
	}
	if e.area == Broker {
		err = WithoutValue(err)
	}
	if err != nil {
		e.Fail(prefix+name, err.Error())
	}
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
