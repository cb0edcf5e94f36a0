package settings

import (
	"fmt"
	"strings"
	"testing"
	"testing/quick"
	"time"
)

// check compares what parse makes of each text. A want that starts with ! is part of an error.
func check[T any](t *testing.T, parse func(string) (T, error), cases map[string]string) {
	t.Helper()
	for text, want := range cases {
		got, err := parse(text)
		if problem, refused := strings.CutPrefix(want, "!"); refused {
			if err == nil || !strings.Contains(err.Error(), problem) {
				t.Errorf("%q: got %v and error %v, want an error with %q", text, got, err, problem)
			}
		} else if err != nil || fmt.Sprint(got) != want {
			t.Errorf("%q: got %v and error %v, want %s", text, got, err, want)
		}
	}
}

func TestBool(t *testing.T) {
	check(t, Bool, map[string]string{
		"true": "true", "YES": "true", "On\r\n": "true", "1": "true", "T": "true",
		"False": "false", "no": "false", "off": "false", "0": "false",
		"enabled": "!is not true or false", "2": "!is not true or false",
	})
}

func TestInt(t *testing.T) {
	const bad = "!is not a whole number"
	check(t, Int, map[string]string{
		"010": "10", "08": "8", "1_000": "1000", "-1": "-1", "+5": "5", "1e+06": "1000000", "1.048576e+06": "1048576",
		"1.000": bad, "1,000": bad, "0x10": bad, "10k": bad, "1e-1": bad, "1e30": bad, "99999999999999999999": bad, "": bad,
	})
}

func TestFloat(t *testing.T) {
	const bad = "!is not a number"
	check(t, Float, map[string]string{"2": "2", ".5": "0.5", "010.5": "10.5", "1,5": bad, "NaN": bad, "inf": bad, "0x1p2": bad, "1e999": bad})
}

func TestDuration(t *testing.T) {
	const bad = "!is not a duration such as"
	check(t, func(text string) (time.Duration, error) { return Duration(text, 0) }, map[string]string{
		"500ms": "500ms", "1h30m": "1h30m0s", "1h 30m": "1h30m0s", "30 s": "30s", "24H": "24h0m0s", "0": "0s",
		"7d": "168h0m0s", "1.5d": "36h0m0s", "1d12h": "36h0m0s", "-1d": "-24h0m0s", "PT30S": "30s", "pt1.5s": "1.5s", "P2D": "48h0m0s",
		"30": "!needs a unit", "1 0s": bad, "P": bad, "P1M": bad, "1week": bad, "999999999d": bad, "1,5s": bad,
	})
	err := quick.Check(func(d time.Duration) bool {
		got, err := Duration(d.String(), 0)
		return err == nil && got == d
	}, nil)
	if err != nil {
		t.Error(err)
	}
}

func TestHostPort(t *testing.T) {
	const bad = "!is not host or host:port"
	check(t, func(text string) (string, error) {
		host, port, err := HostPort(text)
		return fmt.Sprint(host, " ", port), err
	}, map[string]string{
		"mq": "mq 0", "rabbit_1.internal:5673": "rabbit_1.internal 5673", "::1": "::1 0", "[::1]": "::1 0", "[fe80::1%eth0]:1": "fe80::1%eth0 1", ":1": " 1",
		"mq:1:1": bad, "[mq:1]:1": bad, "mq:0": bad, "mq:70000": bad, "mq:amqp": bad, "a b": bad,
	})
}
