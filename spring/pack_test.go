package spring_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/spring"
)

// packs returns what Pack sends for msgs.
func packs(t testing.TB, p spring.Packing, msgs ...*broker.Message) (sent []*broker.Message) {
	t.Helper()
	must(t, spring.Pack(p)(broker.PublisherFunc(func(_ context.Context, msgs ...*broker.Message) error {
		sent = msgs
		return nil
	})).Publish(t.Context(), msgs...))
	return sent
}

func packed(body []byte) *broker.Message {
	return &broker.Message{ID: "m", Body: body, Headers: map[string]any{"springBatchFormat": "lengthHeader4"}}
}

func gzipped(t testing.TB, body []byte) []byte {
	var out bytes.Buffer
	w, _ := gzip.NewWriterLevel(&out, gzip.BestSpeed)
	_, err := w.Write(body)
	must(t, errors.Join(err, w.Close()))
	return out.Bytes()
}

func TestPackWritesSpringsFormat(t *testing.T) {
	a, bc := &broker.Message{Body: []byte("a")}, &broker.Message{Body: []byte("bc")}
	same(t, packs(t, spring.Packing{}, a, bc), []*broker.Message{{
		Body:    []byte{0, 0, 0, 1, 'a', 0, 0, 0, 2, 'b', 'c'},
		Headers: map[string]any{"springBatchFormat": "lengthHeader4", "amqp_batchSize": int32(2)},
	}})
	same(t, a, &broker.Message{Body: []byte("a")})
	same(t, packs(t, spring.Packing{}, a), []*broker.Message{a})
	same(t, packs(t, spring.Packing{}, a, nil, bc), []*broker.Message{a, nil, bc})
}

// This also fails if Message gains a field that Pack does not compare.
func TestPackMergesNothingThatDiffers(t *testing.T) {
	for field := range reflect.TypeFor[broker.Message]().Fields() {
		var plain, other broker.Message
		switch v := reflect.ValueOf(&other).Elem().FieldByIndex(field.Index); {
		case field.Name == "Body":
			continue
		case field.Name == "Headers":
			plain.Headers, other.Headers = map[string]any{"a": []any{1}}, map[string]any{"a": []any{2}}
		case field.Name == "Timestamp":
			other.Timestamp = time.Now()
		case v.Kind() == reflect.String:
			v.SetString("x")
		case v.Kind() == reflect.Bool:
			v.SetBool(true)
		default:
			v.Set(reflect.ValueOf(1).Convert(v.Type()))
		}
		if len(packs(t, spring.Packing{}, &plain, &other, &plain)) != 3 {
			t.Errorf("messages that differ in %s were merged", field.Name)
		}
	}
	for _, m := range []*broker.Message{
		{ID: "same"}, {ContentEncoding: "gzip, UTF-8"},
		{Headers: map[string]any{"springBatchFormat": "lengthHeader4"}}, {Headers: map[string]any{broker.HeaderOriginalQueue: "q"}},
	} {
		same(t, len(packs(t, spring.Packing{}, m, m)), 2)
	}
}

func TestPackThenSplitKeepsEveryMessageAndItsFate(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		limits := spring.Packing{MaxMessages: 1 + random.IntN(8), MaxBytes: 1 + random.IntN(200)}
		msgs := make([]*broker.Message, 2+random.IntN(40))
		for i := range msgs {
			msgs[i] = &broker.Message{RoutingKey: fmt.Sprint(random.IntN(9) / 8), Body: bytes.Repeat([]byte{byte(i)}, random.IntN(40))}
		}
		var arrived []*broker.Message
		var fates []error
		err := spring.Pack(limits)(broker.PublisherFunc(func(_ context.Context, sent ...*broker.Message) error {
			var failures []broker.Failure
			for i, m := range sent {
				parts, err := spring.Split(m)
				must(t, err)
				if parts == nil {
					parts = []*broker.Message{m}
				} else if len(parts) > limits.MaxMessages || len(m.Body) > limits.MaxBytes {
					t.Errorf("%d messages in %d bytes are over %+v", len(parts), len(m.Body), limits)
				}
				fate := []error{nil, broker.ErrUnroutable, broker.ErrOutcomeUnknown}[random.IntN(3)]
				if fate != nil {
					failures = append(failures, broker.Failure{Index: i, Message: m, Err: fate})
				}
				for _, part := range parts {
					arrived, fates = append(arrived, part), append(fates, fate)
				}
			}
			if failures == nil {
				return nil
			}
			return &broker.PublishError{Failures: failures}
		})).Publish(t.Context(), msgs...)

		same(t, broker.Errors(err, len(msgs)), fates)
		for i, m := range msgs {
			same(t, []any{arrived[i].RoutingKey, arrived[i].Body}, []any{m.RoutingKey, m.Body})
		}
		if e, ok := errors.AsType[*broker.PublishError](err); ok && e.Failures[0].Message != msgs[e.Failures[0].Index] {
			t.Error("a failure does not hold the caller's message")
		}
	}
}

func TestPackMakesNothingThatSplitRefuses(t *testing.T) {
	for _, header := range []int{0, 100_000} {
		m := &broker.Message{Headers: map[string]any{"a": strings.Repeat("x", header)}}
		msgs := make([]*broker.Message, 10_002)
		for i := range msgs {
			msgs[i] = m
		}
		for _, pack := range packs(t, spring.Packing{MaxMessages: 1 << 30, MaxBytes: 1 << 30}, msgs...) {
			_, err := spring.Split(pack)
			must(t, err)
		}
	}
}

func TestPartsShareNothing(t *testing.T) {
	m := packed([]byte{0, 0, 0, 1, 'a', 0, 0, 0, 1, 'b'})
	m.Headers["amqp_batchSize"], m.Headers["info"] = int32(2), map[string]any{"a": "b"}
	parts, err := spring.Split(m)
	must(t, err)
	parts[0].Headers["info"].(map[string]any)["a"] = "changed"
	parts[0].Body = append(parts[0].Body, "overflow"[:5]...)
	same(t, parts[1], &broker.Message{ID: "m#1", Body: []byte("b"), Headers: map[string]any{"info": map[string]any{"a": "b"}}})
	same(t, len(m.Headers), 3)
}

func TestPartIDs(t *testing.T) {
	id := func(id, correlation string, content byte) string {
		m := packed([]byte{0, 0, 0, 1, content, 0, 0, 0, 0})
		m.ID, m.CorrelationID = id, correlation
		parts, err := spring.Split(m)
		must(t, err)
		if parts[0].ID == parts[1].ID || len(parts[1].ID) > 255 {
			t.Errorf("the ids are %q and %q", parts[0].ID, parts[1].ID)
		}
		return parts[1].ID
	}
	long := strings.Repeat("x", 254)
	same(t, id(long+"a", "", 1), id(long+"a", "", 1))
	same(t, id("", "c", 1), "9a64b47b1fcea3b272455d9b40d0554d#1") // stored ids must match in every release
	for _, pair := range [][2]string{
		{id(long+"a", "", 1), id(long+"b", "", 1)}, {id("", "c", 1), id("", "d", 1)}, {id("", "c", 1), id("", "c", 2)}, {id("", "", 1), id("", "", 1)},
	} {
		if pair[0] == pair[1] {
			t.Errorf("parts of different messages have the id %q", pair[0])
		}
	}
}

func TestSplitRefuses(t *testing.T) {
	bomb, wide := packed(gzipped(t, make([]byte, 16<<20+1))), packed(make([]byte, 4*1000))
	bomb.ContentEncoding, wide.Headers["a"] = "gzip", strings.Repeat("x", 100_000)
	for want, m := range map[string]*broker.Message{
		"the body is empty":                     packed(nil),
		"ends within the length of part 1":      packed([]byte{0, 0, 0, 0, 0}),
		"part 0 claims 2 bytes, and 1 are left": packed([]byte{0, 0, 0, 2, 'a'}),
		"part 0 claims -1 bytes":                packed([]byte{255, 255, 255, 255}),
		"over the limit of 10000 parts":         packed(make([]byte, 4*10_001)),
		"over the limit of 16777216 bytes":      bomb,
		"bytes of headers each":                 wide,
	} {
		_, err := spring.Split(m)
		mentions(t, err, want)
	}
}

func TestDecompress(t *testing.T) {
	var got *warren.Message
	h := spring.Decompress(4)(warren.HandlerFunc(func(_ context.Context, m *warren.Message) error { got = m; return nil }))
	must(t, h.Handle(t.Context(), &warren.Message{ContentEncoding: "GZIP:UTF-8", Body: gzipped(t, []byte("four")), Headers: map[string]any{"springAutoDecompress": true}}))
	same(t, got, &warren.Message{ContentEncoding: "UTF-8", Body: []byte("four"), Headers: map[string]any{}})
	must(t, h.Handle(t.Context(), &warren.Message{ContentEncoding: "br", Body: []byte("untouched")}))
	same(t, got, &warren.Message{ContentEncoding: "br", Body: []byte("untouched")})

	for want, m := range map[string]*warren.Message{
		"over the limit of 4 bytes": {ContentEncoding: "gzip", Body: gzipped(t, []byte("five!"))},
		"reading the gzip body":     {ContentEncoding: "gzip", Body: gzipped(t, []byte("cut"))[:20]},
		"reading the deflate body":  {ContentEncoding: "deflate", Body: []byte("plain")},
		"reading the zip body":      {ContentEncoding: "zip"},
	} {
		err := h.Handle(t.Context(), m)
		mentions(t, err, want)
		same(t, warren.OutcomeOf(err).Permanent, true)
	}
}

func FuzzSplit(f *testing.F) {
	f.Add([]byte{0, 0, 0, 1, 'a', 0, 0, 0, 2, 'b', 'c'}, "UTF-8")
	f.Add(gzipped(f, []byte{0, 0, 0, 0}), "gzip:UTF-8")
	f.Add([]byte{128, 0, 0, 0}, "zip")
	f.Fuzz(func(t *testing.T, body []byte, encoding string) {
		m := packed(body)
		m.ContentEncoding = encoding
		parts, err := spring.Split(m)
		if (err == nil) == (len(parts) == 0) {
			t.Fatalf("%d parts and error %v", len(parts), err)
		}
		var again []byte
		for _, part := range parts {
			again = append(binary.BigEndian.AppendUint32(again, uint32(len(part.Body))), part.Body...)
		}
		if err == nil && parts[0].ContentEncoding == encoding && !bytes.Equal(again, body) {
			t.Errorf("% x was read as % x", body, again)
		}
	})
}
