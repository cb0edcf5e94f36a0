package rpc

import (
	"encoding/json"
	"errors"
	"fmt"
	"mime"
	"reflect"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/body"
)

// Format is how values become bodies and bodies values. [NewFormat] makes one.
type Format struct {
	contentType string
	marshal     func(any) ([]byte, error)
	read        body.Reader[any]
}

var jsonFormat = &Format{"application/json", json.Marshal, body.JSON}

// NewFormat returns the format of a pair of functions, such as xml.Marshal and
// xml.Unmarshal, or proto.Marshal and proto.Unmarshal.
func NewFormat[From, Into any](contentType string, marshal func(From) ([]byte, error), unmarshal func([]byte, Into) error) *Format {
	return &Format{
		contentType: contentType,
		marshal: func(v any) ([]byte, error) {
			from, ok := v.(From)
			if !ok {
				return nil, fmt.Errorf("the marshal function takes a %v", reflect.TypeFor[From]())
			}
			return marshal(from)
		},
		read: body.Unmarshaling(func(encoded []byte, p any) error {
			into, ok := p.(Into)
			if !ok {
				return fmt.Errorf("the unmarshal function takes a %v", reflect.TypeFor[Into]())
			}
			return unmarshal(encoded, into)
		}),
	}
}

// encode makes v the body of m. A string is sent as text if asText is set.
func (f *Format) encode(m *broker.Message, v any, asText bool) (err error) {
	switch v := v.(type) {
	case []byte:
		m.Body = v
		return nil
	case string:
		if asText {
			m.Body, m.ContentType, m.ContentEncoding = []byte(v), "text/plain", "UTF-8"
			return nil
		}
	case *broker.Message:
		if v == nil {
			return errors.New("the message is nil")
		}
		exchange, key := m.Exchange, m.RoutingKey
		*m = *v.Forward()
		m.Exchange, m.RoutingKey = exchange, key
		return nil
	}
	if m.Body, err = f.marshal(v); err != nil {
		return fmt.Errorf("encoding %T: %w", v, err)
	}
	m.ContentType, m.ContentEncoding = f.contentType, ""
	return nil
}

func decode[T any](f *Format, m *broker.Message) (v T, err error) {
	switch into := any(&v).(type) {
	case *struct{}:
		return v, nil
	case *[]byte:
		*into = m.Body
		return v, nil
	case **broker.Message:
		*into = m
		return v, nil
	case *string:
		if isText(m) {
			text, err := body.Text(m, body.MaxDecompressed)
			*into = string(text)
			return v, err
		}
	}
	return body.Value[T](m, f.read)
}

func isText(m *broker.Message) bool {
	if m.ContentType == "" || m.ContentType == jsonFormat.contentType {
		return false // the usual cases need no parsing
	}
	mediaType, _, _ := mime.ParseMediaType(m.ContentType)
	return mediaType == "text/plain"
}

// canBeNil reports whether JSON's null is a value of T, as a handler may return.
func canBeNil[T any]() bool {
	switch reflect.TypeFor[T]().Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Map, reflect.Interface:
		return true
	default:
		return false
	}
}
