// Package field turns Go values into the values that an AMQP table can hold.
// Message headers and declaration arguments both pass through it.
package field

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"
	"time"
	"unicode/utf8"
)

// The AMQP client drops its connection on a table past these limits.
const (
	MaxName       = 255
	ReadableDepth = 32
	maxDepth      = ReadableDepth - 2 // of what is sent
	MaxElements   = 8192
	maxBytes      = 1 << 20 // far past any frame; ends the walk of a huge value early
)

// OneLine reports whether the broker reads name as it is written. It closes the
// connection over one that is not UTF-8, and takes line breaks out.
func OneLine(name string) bool { return utf8.ValidString(name) && !strings.ContainsAny(name, "\r\n") }

// Decimal has the shape of an AMQP decimal.
type Decimal = struct {
	Scale uint8
	Value int32
}

// Normalize returns t with every value in a type that AMQP carries without
// loss, and its encoded size. Nested tables become T and decimals D. It never
// changes t, and returns t itself when nothing needs converting.
func Normalize[T ~map[string]any, D ~Decimal](t map[string]any) (T, int, error) {
	var n normalizer[T, D]
	out, err := n.table(t, 0)
	return out, n.size, err
}

type normalizer[T ~map[string]any, D ~Decimal] struct{ size int }

func (n *normalizer[T, D]) container(length, depth int) error {
	n.size += 4
	switch {
	case depth > maxDepth:
		return fmt.Errorf("nested more than %d deep", maxDepth)
	case length > MaxElements:
		return fmt.Errorf("%d elements, over the limit of %d", length, MaxElements)
	case n.size > maxBytes:
		return errors.New("too large for a frame")
	}
	return nil
}

func (n *normalizer[T, D]) table(t map[string]any, depth int) (T, error) {
	if err := n.container(len(t), depth); err != nil {
		return nil, err
	}
	out, shared := t, true
	for name, v := range t {
		if len(name) > MaxName {
			return nil, fmt.Errorf("name %.32q... is %d bytes, over the limit of %d", name, len(name), MaxName)
		}
		n.size += 1 + len(name)
		v, changed, err := n.value(v, depth)
		if err != nil {
			return nil, fmt.Errorf("%q: %w", name, err)
		}
		if changed {
			if shared {
				out, shared = maps.Clone(t), false
			}
			out[name] = v
		}
	}
	return out, nil
}

func (n *normalizer[T, D]) value(v any, depth int) (out any, changed bool, err error) {
	n.size++
	switch v := v.(type) {
	case nil:
	case string:
		n.size += 4 + len(v)
	case []byte:
		n.size += 4 + len(v)
	case bool, int8, uint8:
		n.size++
	case int16, uint16:
		n.size += 2
	case int32, uint32:
		n.size += 4
	case int64, time.Time:
		n.size += 8
	case float32:
		n.size += 4
		err = finite(float64(v))
	case float64:
		n.size += 8
		err = finite(v)
	case D:
		n.size += 5
	case map[string]any:
		out, err = n.table(v, depth+1)
		return out, true, err
	default:
		n.size-- // counted again once converted
		out, err = n.convert(reflect.ValueOf(v), depth)
		return out, true, err
	}
	return v, false, err
}

// convert handles the types that AMQP lacks, by their kind.
func (n *normalizer[T, D]) convert(v reflect.Value, depth int) (any, error) {
	var plain any
	switch kind := v.Kind(); {
	case v.CanInt():
		plain = v.Int()
	case v.CanUint():
		if v.Uint() > math.MaxInt64 {
			return nil, fmt.Errorf("%d does not fit a signed 64-bit integer", v.Uint())
		}
		plain = int64(v.Uint())
	case v.CanFloat():
		plain = v.Float()
	case kind == reflect.String:
		plain = v.String()
	case kind == reflect.Bool:
		plain = v.Bool()
	case kind == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8:
		plain = v.Bytes()
	case kind == reflect.Slice || kind == reflect.Array:
		return n.array(v, depth+1)
	case kind == reflect.Map && v.Type().Key().Kind() == reflect.String:
		t := make(map[string]any, v.Len())
		for name, element := range v.Seq2() {
			t[name.String()] = element.Interface()
		}
		plain = t
	case v.CanConvert(reflect.TypeFor[D]()):
		plain = v.Convert(reflect.TypeFor[D]()).Interface()
	default:
		return nil, fmt.Errorf("unsupported type %s; use a string, number, bool, time, slice or map", v.Type())
	}
	out, _, err := n.value(plain, depth)
	return out, err
}

func (n *normalizer[T, D]) array(v reflect.Value, depth int) ([]any, error) {
	n.size++
	if err := n.container(v.Len(), depth); err != nil {
		return nil, err
	}
	out := make([]any, v.Len())
	for i := range out {
		var err error
		if out[i], _, err = n.value(v.Index(i).Interface(), depth); err != nil {
			return nil, fmt.Errorf("element %d: %w", i, err)
		}
	}
	return out, nil
}

func finite(f float64) error {
	if math.IsNaN(f) || math.IsInf(f, 0) {
		return fmt.Errorf("unsupported value %v", f)
	}
	return nil
}

// Int reads an integer of any width.
func Int(v any) (int64, bool) {
	switch r := reflect.ValueOf(v); {
	case r.CanInt():
		return r.Int(), true
	case r.CanUint() && r.Uint() <= math.MaxInt64:
		return int64(r.Uint()), true
	}
	return 0, false
}

// Text reads text, which some clients send as bytes. Any other value reads as "".
func Text(v any) string {
	text, _ := asText(v)
	return text
}

// LookupText is [Text] for a header whose empty value differs from its absence.
func LookupText(headers map[string]any, name string) (text string, ok bool) {
	return asText(headers[name])
}

func asText(v any) (string, bool) {
	if b, ok := v.([]byte); ok {
		return string(b), true
	}
	s, ok := v.(string)
	return s, ok
}

// TraceID returns the id in a W3C traceparent header, or "".
func TraceID(headers map[string]any) string {
	if parts := strings.SplitN(Text(headers["traceparent"]), "-", 4); len(parts) == 4 && len(parts[1]) == 32 {
		return parts[1]
	}
	return ""
}

// Clone copies a normalized value so deeply that the two share nothing.
func Clone(v any) any {
	switch v := v.(type) {
	case []byte:
		return slices.Clone(v)
	case []any:
		out := make([]any, len(v))
		for i := range v {
			out[i] = Clone(v[i])
		}
		return out
	case map[string]any:
		out := make(map[string]any, len(v))
		for name := range v {
			out[name] = Clone(v[name])
		}
		return out
	}
	return v
}
