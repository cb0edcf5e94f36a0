package msgjson_test

import (
	"bytes"
	"math"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/msgjson"
)

// Stored data looks like this. Never change it.
const version1 = `{"v":1,"queue":"q","exchange":"e","routingKey":{"base64":"/w=="},"id":"i","timestamp":"2001-09-09T01:46:40.000000005Z",` +
	`"correlationId":"c","type":"t","contentType":"ct","contentEncoding":"ce","replyTo":"r","appId":"a","userId":"u","priority":3,` +
	`"ttl":"1.5s","delay":"1h0m0s","allowUnroutable":true,"transient":true,"attempt":2,"redelivered":true,"headers":{` +
	`"base64:/g==":{"base64":"/Q=="},"list":[null,true,"<é>",{"bytes":"AAE="},{"time":"@1000000000000.000000000"},{"decimal":{"scale":2,"value":-5}}],` +
	`"numbers":[{"int8":-1},{"uint8":2},{"int16":3},{"uint16":4},{"int32":5},{"uint32":6},{"int64":9223372036854775807},{"float32":0.1},{"float64":2}],` +
	`"table":{"table":{"int8":"x"}}},"body":"a\nb"}`

func TestVersion1(t *testing.T) {
	want := &broker.Message{
		Queue: "q", Exchange: "e", RoutingKey: "\xff", ID: "i", Timestamp: time.Unix(1e9, 5), CorrelationID: "c", Type: "t",
		ContentType: "ct", ContentEncoding: "ce", ReplyTo: "r", AppID: "a", UserID: "u", Priority: 3,
		TTL: 1500 * time.Millisecond, Delay: time.Hour, AllowUnroutable: true, Transient: true, Attempt: 2, Redelivered: true,
		Body: []byte("a\nb"),
		Headers: map[string]any{
			"\xfe":    "\xfd",
			"list":    []any{nil, true, "<é>", []byte{0, 1}, time.Unix(1e12, 0), broker.Decimal{Scale: 2, Value: -5}},
			"numbers": []any{int8(-1), uint8(2), int16(3), uint16(4), int32(5), uint32(6), int64(math.MaxInt64), float32(0.1), 2.0},
			"table":   map[string]any{"int8": "x"},
		},
	}
	for f, v := range reflect.ValueOf(*want).Fields() {
		if v.IsZero() {
			t.Errorf("Message.%s is not covered: does the format hold it?", f.Name)
		}
	}
	if got, err := msgjson.Unmarshal([]byte(version1)); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("read %+v, %v\nwant %+v", got, err, want)
	}
	if got, err := msgjson.Marshal(want); err != nil || string(got) != version1 {
		t.Errorf("wrote %s, %v\nwant  %s", got, err, version1)
	}
}

func TestRoundTrip(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		want := &broker.Message{
			ID: randomText(r), Body: []byte(randomText(r) + "."), Timestamp: randomTime(r), TTL: time.Duration(r.Uint64()),
			Headers: map[string]any{randomText(r): randomValue(r, 0)},
		}
		data, err := msgjson.Marshal(want)
		if err != nil || bytes.ContainsAny(data, "\r\n\x00") {
			t.Fatalf("wrote %q, %v", data, err)
		}
		if got, err := msgjson.Unmarshal(data); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("%s\nread %#v, %v\nwant %#v", data, got, err, want)
		}
	}
}

func randomText(r *rand.Rand) (s string) {
	parts := []string{"a", "base64:", "\xff", "\x00", "\n", `"`, `\`, "é", "\u2028", "\ufffd", "table", "\xed\xa0\x80"}
	for range r.IntN(4) {
		s += parts[r.IntN(len(parts))]
	}
	return s
}

func randomTime(r *rand.Rand) time.Time {
	return time.Unix(int64(r.Uint64())>>r.IntN(64), r.Int64N(1e9))
}

func randomValue(r *rand.Rand, depth int) any {
	n := r.Uint64()
	if depth < 3 && n%3 == 0 {
		list, table := []any{}, map[string]any{}
		for range r.IntN(4) {
			list, table[randomText(r)] = append(list, randomValue(r, depth+1)), randomValue(r, depth+1)
		}
		return []any{list, table}[r.IntN(2)]
	}
	values := []any{
		nil, n%2 == 0, randomText(r), []byte(randomText(r)), int8(n), uint8(n), int16(n), uint16(n), int32(n), uint32(n), int64(n),
		math.Float32frombits(uint32(n) &^ (1 << 23)), math.Float64frombits(n &^ (1 << 52)), // any finite value
		randomTime(r), broker.Decimal{Scale: uint8(n), Value: int32(n >> 8)},
	}
	return values[r.IntN(len(values))]
}

func TestBareNumbers(t *testing.T) {
	m, err := msgjson.Unmarshal([]byte(`{"v":1,"headers":{"n":7,"f":0.5}}` + "\r\n"))
	if err != nil || m.Headers["n"] != int64(7) || m.Headers["f"] != 0.5 {
		t.Errorf("read %+v, %v", m, err)
	}
}

func TestEverySpellingOfATimeInRFC3339(t *testing.T) {
	for _, typed := range []string{"2001-09-09T01:46:40Z", "2001-09-09 01:46:40Z", "2001-09-09t01:46:40z", "2001-09-09 03:46:40+02:00"} {
		m, err := msgjson.Unmarshal([]byte(`{"v":1,"timestamp":"` + typed + `"}`))
		if err != nil || m.Timestamp.Unix() != 1e9 {
			t.Errorf("%s: got %+v, %v", typed, m, err)
		}
	}
}

func TestBadInput(t *testing.T) {
	for in, want := range map[string]string{
		`{}`:                                     "version",
		`{"v":2,"new":1}`:                        "format 2",
		`{"v":1,"bdy":""}`:                       "bdy",
		`{"v":1} {"v":1}`:                        "more text",
		`{"v":1,"body":{"order":1}}`:             "must be a string",
		`{"v":1,"ttl":"soon"}`:                   "soon",
		`{"v":1,"headers":{"h":{"int8":300}}}`:   `"h": json: cannot unmarshal number 300`,
		`{"v":1,"headers":{"h":[{"a":1}]}}`:      `"h": element 0: an object must name one type`,
		`{"v":1,"headers":{"h":{"time":"now"}}}`: "now",
		`{"v":1,"headers":{"h":` + strings.Repeat("[", 99) + strings.Repeat("]", 99) + `}}`: "nested",
	} {
		if _, err := msgjson.Unmarshal([]byte(in)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", in, err, want)
		}
	}
}
