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

// Set reads text into what target points to. The name is the setting's own, in
// any spelling and without what it is nested in, such as max-length.
func Set(name string, target any, text string) error {
	field := reflect.ValueOf(target).Elem()
	if field.Kind() == reflect.Pointer {
		field.Set(reflect.New(field.Type().Elem()))
		return parse(field.Elem(), text)
	}
	if err := parse(field, text); err != nil {
		return err
	}
	if (field.CanInt() || field.CanFloat()) && field.IsZero() {
		return checkZero(name)
	}
	return nil
}

// checkZero refuses a 0 that would be taken for a setting that was left out.
func checkZero(name string) error {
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

func parse(field reflect.Value, text string) (err error) {
	var value any
	switch field.Interface().(type) {
	case time.Duration:
		value, err = Duration(text, 0)
	case bool:
		value, err = Bool(text)
	case int, int64:
		value, err = Int(text)
	case float64:
		value, err = Float(text)
	case []string:
		value, err = list(text)
	case map[string]string:
		value, err = pairs(text)
	default:
		if value = text; field.Kind() == reflect.Map {
			value, err = JSONObject(text)
		}
	}
	if err == nil {
		field.Set(reflect.ValueOf(value).Convert(field.Type()))
	}
	return err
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

// pairs reads a=1,b=2.
func pairs(text string) (map[string]string, error) {
	table := map[string]string{}
	for item := range strings.SplitSeq(text, ",") {
		if strings.TrimSpace(item) == "" {
			continue
		}
		name, value, found := strings.Cut(item, "=")
		if !found {
			return nil, &ValueError{text, "is not a list such as a=1,b=2"}
		} else if err := CheckVariable(value); err != nil {
			return nil, err
		}
		table[strings.TrimSpace(name)] = strings.TrimSpace(value)
	}
	return table, nil
}

// JSONObject reads a JSON object. Its whole numbers are int64, and the others float64.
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
