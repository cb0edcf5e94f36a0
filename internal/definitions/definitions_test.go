package definitions_test

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/warren/warren/internal/definitions"
	rt "github.com/warren/warren/internal/rabbittest"
)

const converted = `default-queue:
  delays: false
exchanges:
  amq.headers:
    type: headers
    external: true
  orders:
    type: topic
queues:
  Zoë's mail:
    type: classic
    max-length: 500
    arguments:
      x-dead-letter-exchange: ""
      x-dead-letter-routing-key: "billing"
      x-overflow: null
      x-queue-type: null
  billing:
    ttl: 24h0m0s
    dead-letter-enabled: false
    arguments:
      x-delivery-limit: null
bindings:
  amq.headers-to-Zoë's mail:
    exchange: amq.headers
    queue: Zoë's mail
    routing-key: ""
    arguments:
      code: "3"
      level: 3
      x-match: "any"
  orders-to-billing:
    exchange: orders
    queue: billing
    routing-key: '#'
`

func sample(t testing.TB) string {
	data, err := os.ReadFile("testdata/definitions.json")
	rt.Must(t, err)
	return string(data)
}

func TestAnExportAsItIsSaved(t *testing.T) {
	clean := sample(t)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	rt.Must(t, err)
	for name, text := range map[string]string{
		"clean": clean, "CRLF": strings.ReplaceAll(clean, "\n", "\r\n"), "byte order mark": "\uFEFF" + clean, "UTF-16": utf16,
		"of one virtual host": strings.ReplaceAll(clean, `"vhost": "/", `, ""),
	} {
		yaml, notes, err := definitions.Convert([]byte(text), "")
		if string(yaml) != converted || len(notes) != 1 || err != nil {
			t.Errorf("%s: got %v, %q and\n%s", name, err, notes, yaml)
		}
	}
}

func TestMistakesAreNamed(t *testing.T) {
	clean := sample(t)
	for text, want := range map[string]string{
		"":                  "not JSON",
		"{\n\n  queues: []": "line 3",
		`{"a": 1}`:          "lists no exchanges",
		`{"queues": 7}`:     "not an export",
		`{"queues": []}`:    "no exchanges, queues or bindings to import",
		strings.Replace(clean, `"orders", "vhost": "/"`, `"orders", "vhost": "eu"`, 1): `choose one of ["/" "eu"]`,
		strings.ReplaceAll(clean, "ë", "\xeb"):                                         "line 9: it is not UTF-8",
	} {
		if _, _, err := definitions.Convert([]byte(text), ""); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %q", text, err, want)
		}
	}
}

func FuzzConvert(f *testing.F) {
	f.Add(sample(f))
	f.Fuzz(func(t *testing.T, text string) {
		if yaml, _, err := definitions.Convert([]byte(text), ""); err == nil && len(yaml) == 0 {
			t.Error("neither a file nor an error")
		}
	})
}
