package msgjson

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"
)

// text is a string of any bytes.
type text string

type binary struct {
	Base64 []byte `json:"base64"`
}

func (t text) MarshalJSON() ([]byte, error) { return marshal(encodeText(string(t))) }

func encodeText(s string) any {
	if utf8.ValidString(s) {
		return s
	}
	return binary{[]byte(s)}
}

func (t *text) UnmarshalJSON(data []byte) error {
	var v any
	if err := json.Unmarshal(data, &v); err != nil {
		return err
	}
	b, err := decodeText(v)
	*t = text(b)
	return err
}

// decodeText returns nil for no text.
func decodeText(v any) ([]byte, error) {
	switch v := v.(type) {
	case nil:
		return nil, nil
	case string:
		return append([]byte(nil), v...), nil
	case map[string]any:
		if encoded, ok := v["base64"].(string); ok && len(v) == 1 {
			return base64.StdEncoding.AppendDecode(nil, []byte(encoded))
		}
	}
	return nil, errors.New(`text must be a string or {"base64":"..."}`)
}

// instant is a time of any year. Publishers that mistake milliseconds for
// seconds send ones that RFC 3339 cannot hold.
type instant time.Time

func (i instant) IsZero() bool { return time.Time(i).IsZero() }

func (i instant) MarshalText() ([]byte, error) {
	t := time.Time(i).UTC()
	if year := t.Year(); year < 0 || year > 9999 {
		return fmt.Appendf(nil, "@%d.%09d", t.Unix(), t.Nanosecond()), nil
	}
	return t.MarshalText()
}

func (i *instant) UnmarshalText(data []byte) error {
	var seconds, nanos int64
	if _, err := fmt.Sscanf(string(data), "@%d.%d\n", &seconds, &nanos); err == nil {
		*i = instant(time.Unix(seconds, nanos))
		return nil
	}
	written := strings.ToUpper(strings.Replace(string(data), " ", "T", 1))      // RFC 3339 allows both
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05Z0700"} { // the second is how strftime writes a zone
		if t, err := time.Parse(layout, written); err == nil {
			*i = instant(t.Local())
			return nil
		}
	}
	return fmt.Errorf("%.64q is not a date, time and zone such as 2006-01-02T15:04:05Z", data)
}

type duration time.Duration

func (d duration) MarshalText() ([]byte, error) { return []byte(time.Duration(d).String()), nil }

func (d *duration) UnmarshalText(data []byte) error {
	parsed, err := time.ParseDuration(string(data))
	*d = duration(parsed)
	return err
}
