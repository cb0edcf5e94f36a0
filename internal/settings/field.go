package settings

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strings"
	"time"
)

// canonical parses the value of a variable for a field of type typ, and returns
// it as Go would write it, which is the only spelling that envconfig reads.
func canonical(name string, typ reflect.Type, text string) (string, error) {
	var value any
	var err error
	switch typ {
	case reflect.TypeFor[bool](), reflect.TypeFor[*bool]():
		value, err = Bool(text)
	case reflect.TypeFor[time.Duration]():
		value, err = Duration(text, 0)
	case reflect.TypeFor[int]():
		value, err = Int(text)
	case reflect.TypeFor[float64]():
		value, err = Float(text)
	case reflect.TypeFor[[]string]():
		items, err := list(text)
		return strings.Join(items, ","), err
	case reflect.TypeFor[map[string]string]():
		return pairs(text)
	default:
		if typ.Kind() == reflect.Map {
			_, err = JSONObject(text)
		}
		return text, err
	}
	if err == nil {
		err = CheckZero(name, value)
	}
	return fmt.Sprint(value), err
}

// CheckZero refuses a number or a duration of 0, which would be taken for a
// setting that was left out. The name is the setting's own, in any spelling and
// without what it is nested in, such as max-length.
func CheckZero(name string, value any) error {
	if value != 0 && value != 0.0 && value != time.Duration(0) {
		return nil
	}
	const ambiguous = "0 could mean no limit, or what it means to RabbitMQ; for the first leave the setting out, and for the second set the argument %s to 0"
	switch Relaxed(name) {
	case "jitter", "maxpriority", "partitions": // 0 means none, and so does leaving it out
		return nil
	case "ttl":
		return fmt.Errorf(ambiguous, "x-message-ttl")
	case "maxlength":
		return fmt.Errorf(ambiguous, "x-max-length")
	case "maxbytes":
		return fmt.Errorf(ambiguous, "x-max-length-bytes")
	case "deliverylimit":
		return errors.New("0 is not a limit that this setting takes; leave it out for the default, or set the argument x-delivery-limit to 0 for no redelivery")
	}
	return errors.New("cannot be 0; leave it out for the default")
}

var otherListSyntax = regexp.MustCompile(`[\s;"']|^\[[^:]*$|^[^\[]*\]$`) // brackets are allowed around an IPv6 address

// list reads names that are separated by commas.
func list(text string) ([]string, error) {
	var items []string
	for item := range strings.SplitSeq(text, ",") {
		if item = strings.TrimSpace(item); otherListSyntax.MatchString(item) {
			return nil, &ValueError{text, "is not a list such as a,b: separate the entries with commas, and use no quotes or brackets"}
		} else if item != "" {
			items = append(items, item)
		}
	}
	return items, nil
}

// pairs checks a=1,b=2, and returns it without empty entries.
func pairs(text string) (string, error) {
	var items []string
	for item := range strings.SplitSeq(text, ",") {
		if strings.TrimSpace(item) == "" {
			continue
		}
		if _, value, found := strings.Cut(item, "="); !found {
			return "", &ValueError{text, "is not a list such as a=1,b=2"}
		} else if err := CheckVariable(value); err != nil {
			return "", err
		}
		items = append(items, item)
	}
	return strings.Join(items, ","), nil
}

// JSONObject reads arguments, which is what a variable gives as JSON.
func JSONObject(text string) (map[string]any, error) {
	var object map[string]any
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	if !json.Valid([]byte(text)) || decoder.Decode(&object) != nil {
		return nil, &ValueError{text, `is not a JSON object such as {"x-expires":60000}`}
	}
	typeNumbers(object)
	return object, nil
}

// typeNumbers makes an int64 of each whole number in v, and a float64 of the others.
func typeNumbers(v any) any {
	switch v := v.(type) {
	case json.Number:
		if n, err := v.Int64(); err == nil {
			return n
		}
		f, _ := v.Float64()
		if f == float64(int64(f)) {
			return int64(f)
		}
		return f
	case []any:
		for i := range v {
			v[i] = typeNumbers(v[i])
		}
	case map[string]any:
		for name := range v {
			v[name] = typeNumbers(v[name])
		}
	}
	return v
}

// NeedsRoutingKey reports whether a binding to this exchange is a mistake if it
// states no key. That is so for a topic exchange, where it would match next to
// nothing. The type of someone else's exchange is known only if it is stated.
func NeedsRoutingKey(name, kind string, external bool) bool {
	if strings.HasPrefix(name, "amq.") {
		return name == "amq.topic"
	}
	return strings.EqualFold(kind, "topic") || kind == "" && !external
}
