package msgjson

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/field"
)

const binaryName = "base64:"

type decimal struct {
	Scale uint8 `json:"scale"`
	Value int32 `json:"value"`
}

func encodeTable(table map[string]any) map[string]any {
	out := make(map[string]any, len(table))
	for name, v := range table {
		if !utf8.ValidString(name) || strings.HasPrefix(name, binaryName) {
			name = binaryName + base64.StdEncoding.EncodeToString([]byte(name))
		}
		out[name] = encodeValue(v)
	}
	return out
}

// encodeValue takes a normalized value.
func encodeValue(v any) any {
	switch v := v.(type) {
	case nil, bool:
		return v
	case string:
		return encodeText(v)
	case []any:
		out := make([]any, len(v))
		for i := range v {
			out[i] = encodeValue(v[i])
		}
		return out
	case []byte:
		return map[string]any{"bytes": base64.StdEncoding.EncodeToString(v)}
	case time.Time:
		return map[string]any{"time": instant(v)}
	case broker.Decimal:
		return map[string]any{"decimal": decimal(v)}
	case map[string]any:
		return map[string]any{"table": encodeTable(v)}
	}
	return map[string]any{fmt.Sprintf("%T", v): v} // a number
}

func decodeTable(table map[string]any, depth int) (map[string]any, error) {
	out := make(map[string]any, len(table))
	for name, v := range table {
		if encoded, ok := strings.CutPrefix(name, binaryName); ok {
			decoded, err := base64.StdEncoding.DecodeString(encoded)
			if err != nil {
				return nil, fmt.Errorf("name %.64q: %w", name, err)
			}
			name = string(decoded)
		}
		var err error
		if out[name], err = decodeValue(v, depth); err != nil {
			return nil, fmt.Errorf("%.64q: %w", name, err)
		}
	}
	return out, nil
}

func decodeValue(v any, depth int) (any, error) {
	if depth > field.ReadableDepth {
		return nil, fmt.Errorf("nested more than %d deep", field.ReadableDepth)
	}
	switch v := v.(type) {
	case json.Number:
		if strings.ContainsAny(string(v), ".eE") {
			return v.Float64()
		}
		return v.Int64()
	case []any:
		for i := range v {
			var err error
			if v[i], err = decodeValue(v[i], depth+1); err != nil {
				return nil, fmt.Errorf("element %d: %w", i, err)
			}
		}
	case map[string]any:
		for kind, content := range v {
			if table, ok := content.(map[string]any); ok && kind == "table" && len(v) == 1 {
				return decodeTable(table, depth+1)
			}
			if decode := decoders[kind]; decode != nil && content != nil && len(v) == 1 {
				return decode(content)
			}
		}
		return nil, errors.New(`an object must name one type, as in {"int32":7} or {"table":{"name":"value"}}`)
	}
	return v, nil
}

var decoders = map[string]func(any) (any, error){
	"int8": same[int8], "uint8": same[uint8], "int16": same[int16], "uint16": same[uint16],
	"int32": same[int32], "uint32": same[uint32], "int64": same[int64],
	"float32": same[float32], "float64": same[float64], "bytes": same[[]byte],
	"base64":  func(v any) (any, error) { b, err := as[[]byte](v); return string(b), err },
	"time":    func(v any) (any, error) { t, err := as[instant](v); return time.Time(t), err },
	"decimal": func(v any) (any, error) { d, err := as[decimal](v); return broker.Decimal(d), err },
}

func same[T any](v any) (any, error) { return as[T](v) }

// as reads a decoded JSON value again, as a T.
func as[T any](v any) (out T, err error) {
	data, err := json.Marshal(v)
	if err == nil {
		err = json.Unmarshal(data, &out)
	}
	return out, err
}
