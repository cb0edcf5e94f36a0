// Package msgjson writes a message as one line of JSON, and reads it back with
// its body and the type of every header intact. Outbox rows and exported dead
// letters are stored this way, so every release must read version 1:
//
//	{"v":1,"routingKey":"billing","headers":{"tenant":"acme","n":{"int32":7}},"body":"hello"}
//
// Unset fields are left out. Text, the body included, is a JSON string if it is
// UTF-8 and otherwise {"base64":"..."}. A time is RFC 3339 in UTC or, outside the
// years 0 to 9999, "@seconds.nanoseconds". A duration is as Go prints it.
//
// A header that is nil, a boolean, text or a list is the same in JSON. Any other
// is an object whose one key names its type: int8, uint8, int16, uint16, int32,
// uint32, int64, float32, float64, bytes (base64), time, decimal or table. A
// header name that is not UTF-8, or begins with "base64:", is written as that
// prefix and its base64.
package msgjson

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/field"
)

const version = 1

type record struct {
	Version         int            `json:"v"`
	Queue           text           `json:"queue,omitempty"`
	Exchange        text           `json:"exchange,omitempty"`
	RoutingKey      text           `json:"routingKey,omitempty"`
	ID              text           `json:"id,omitempty"`
	Timestamp       instant        `json:"timestamp,omitzero"`
	CorrelationID   text           `json:"correlationId,omitempty"`
	Type            text           `json:"type,omitempty"`
	ContentType     text           `json:"contentType,omitempty"`
	ContentEncoding text           `json:"contentEncoding,omitempty"`
	ReplyTo         text           `json:"replyTo,omitempty"`
	AppID           text           `json:"appId,omitempty"`
	UserID          text           `json:"userId,omitempty"`
	Priority        uint8          `json:"priority,omitempty"`
	TTL             duration       `json:"ttl,omitempty"`
	Delay           duration       `json:"delay,omitempty"`
	AllowUnroutable bool           `json:"allowUnroutable,omitempty"`
	Transient       bool           `json:"transient,omitempty"`
	Attempt         int            `json:"attempt,omitempty"`
	Redelivered     bool           `json:"redelivered,omitempty"`
	Headers         map[string]any `json:"headers,omitempty"`
	Body            any            `json:"body,omitempty"` // as a text, it would be scanned twice more
}

// Marshal returns m as JSON with no line break. Headers are first given the
// types they would travel in, and one that cannot travel is an error.
func Marshal(m *broker.Message) ([]byte, error) {
	headers, _, err := field.Normalize[map[string]any, broker.Decimal](m.Headers)
	if err != nil {
		return nil, fmt.Errorf("headers: %w", err)
	}
	normal := *m
	normal.Headers = headers
	return MarshalDelivered(&normal)
}

// MarshalDelivered is Marshal for a message whose headers have travelled. Another
// client may have nested them deeper than Marshal allows.
func MarshalDelivered(m *broker.Message) ([]byte, error) {
	var body any
	if len(m.Body) > 0 {
		body = encodeText(string(m.Body))
	}
	return marshal(record{
		Version: version, Queue: text(m.Queue), Exchange: text(m.Exchange), RoutingKey: text(m.RoutingKey),
		ID: text(m.ID), Timestamp: instant(m.Timestamp), CorrelationID: text(m.CorrelationID), Type: text(m.Type),
		ContentType: text(m.ContentType), ContentEncoding: text(m.ContentEncoding),
		ReplyTo: text(m.ReplyTo), AppID: text(m.AppID), UserID: text(m.UserID), Priority: m.Priority,
		TTL: duration(m.TTL), Delay: duration(m.Delay), AllowUnroutable: m.AllowUnroutable, Transient: m.Transient,
		Attempt: m.Attempt, Redelivered: m.Redelivered, Headers: encodeTable(m.Headers), Body: body,
	})
}

// Unmarshal reads what Marshal wrote. Times come back in the local zone, as they
// do from the broker, and an empty body or set of headers as nil. A field that
// it does not know is an error. A header that is a bare number, as a person
// would type it, is an int64 or else a float64.
func Unmarshal(data []byte) (*broker.Message, error) {
	var r record
	in := json.NewDecoder(bytes.NewReader(data))
	in.DisallowUnknownFields()
	in.UseNumber()
	err := in.Decode(&r)
	mismatch, _ := errors.AsType[*json.UnmarshalTypeError](err)
	switch {
	case r.Version > version:
		return nil, fmt.Errorf("the message is in format %d, and this release reads up to %d", r.Version, version)
	case mismatch != nil && mismatch.Field != "":
		return nil, fmt.Errorf("%q must be %s, and is a JSON %s", mismatch.Field, describe(mismatch.Type), mismatch.Value)
	case err != nil:
		return nil, err
	case r.Version < 1:
		return nil, errors.New(`the format version, "v", is missing`)
	case len(bytes.TrimSpace(data[in.InputOffset():])) > 0:
		return nil, errors.New("more text follows the message")
	}
	m := &broker.Message{
		Queue: string(r.Queue), Exchange: string(r.Exchange), RoutingKey: string(r.RoutingKey),
		ID: string(r.ID), Timestamp: time.Time(r.Timestamp), CorrelationID: string(r.CorrelationID), Type: string(r.Type),
		ContentType: string(r.ContentType), ContentEncoding: string(r.ContentEncoding),
		ReplyTo: string(r.ReplyTo), AppID: string(r.AppID), UserID: string(r.UserID), Priority: r.Priority,
		TTL: time.Duration(r.TTL), Delay: time.Duration(r.Delay), AllowUnroutable: r.AllowUnroutable, Transient: r.Transient,
		Attempt: r.Attempt, Redelivered: r.Redelivered,
	}
	if m.Body, err = decodeText(r.Body); err != nil {
		return nil, fmt.Errorf("body: %w", err)
	}
	if len(r.Headers) > 0 {
		if m.Headers, err = decodeTable(r.Headers, 0); err != nil {
			return nil, fmt.Errorf("headers: %w", err)
		}
	}
	return m, nil
}

// describe says how a field of a record is written.
func describe(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Int:
		return "a whole number with no point or quotes"
	case reflect.Uint8:
		return "a whole number from 0 to 255 with no point or quotes"
	case reflect.Bool:
		return "true or false"
	case reflect.Map:
		return "an object"
	}
	return "text in quotes"
}

// marshal is json.Marshal, but leaves <, > and & readable.
func marshal(v any) ([]byte, error) {
	var out bytes.Buffer
	e := json.NewEncoder(&out)
	e.SetEscapeHTML(false)
	err := e.Encode(v)
	return bytes.TrimSuffix(out.Bytes(), []byte("\n")), err
}
