package warren_test

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"context"
	"encoding/json"
	"encoding/xml"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"unicode/utf8"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	"github.com/warren/warren/middleware"
	"github.com/warren/warren/topology"
	"github.com/warren/warren/warrentest"
)

type person struct{ Name string }

func compressed[W io.WriteCloser](newWriter func(io.Writer) W, plain string) string {
	var out bytes.Buffer
	w := newWriter(&out)
	_, _ = io.WriteString(w, plain)
	_ = w.Close()
	return out.String()
}

// widened writes each byte of latin1 in place of the dot in unit.
func widened(latin1, unit string) string {
	var out strings.Builder
	for i := range len(latin1) {
		out.WriteString(strings.Replace(unit, ".", latin1[i:i+1], 1))
	}
	return out.String()
}

const zoeUTF8, zoeLatin1 = `{"name":"Zoë"}`, "{\"name\":\"Zo\xEB\"}"

func TestJSONReadsWhatTheProducerDeclared(t *testing.T) {
	for name, c := range map[string]struct{ contentType, encoding, body, want string }{
		"plain":                    {"", "", zoeUTF8, "Zoë"},
		"UTF-8 mark":               {"", "", "\xEF\xBB\xBF" + zoeUTF8, "Zoë"},
		"UTF-16LE mark":            {"", "", "\xFF\xFE" + widened(zoeLatin1, ".\x00"), "Zoë"},
		"UTF-16BE mark":            {"application/json; charset=UTF-16", "", "\xFE\xFF" + widened(zoeLatin1, "\x00."), "Zoë"},
		"UTF-32LE mark":            {"", "", "\xFF\xFE\x00\x00" + widened(zoeLatin1, ".\x00\x00\x00"), "Zoë"},
		"UTF-16LE declared":        {"application/json;charset=utf-16le", "", widened(zoeLatin1, ".\x00"), "Zoë"},
		"charset in the type":      {`Application/JSON; Charset="iso-8859-1"`, "", zoeLatin1, "Zoë"},
		"charset in the encoding":  {"application/json", "ISO-8859-1", zoeLatin1, "Zoë"},
		"the type comes first":     {"application/json; charset=latin1", "UTF-8", zoeLatin1, "Zoë"},
		"another spelling":         {"text/plain; charset=cp1252", "", "{\"name\":\"\x80\"}", "€"},
		"utf8":                     {"application/json; charset=utf8", "utf8", zoeUTF8, "Zoë"},
		"Shift JIS":                {"application/json; charset=Shift_JIS", "", "{\"name\":\"\x83\x5C\"}", "ソ"},
		"an encoding that is none": {"", "binary", zoeUTF8, "Zoë"},
		"gzip":                     {"", "GZIP", compressed(gzip.NewWriter, zoeUTF8), "Zoë"},
		"deflate":                  {"", "deflate", compressed(zlib.NewWriter, zoeUTF8), "Zoë"},
		"gzip and a mark":          {"", "x-gzip", compressed(gzip.NewWriter, "\xEF\xBB\xBF"+zoeUTF8), "Zoë"},
		"gzip and a charset":       {"", "gzip, ISO-8859-1", compressed(gzip.NewWriter, zoeLatin1), "Zoë"},
		"U+FFFD that was sent":     {"", "", "\xFF\xFE" + widened(`{"name":"`, ".\x00") + "\xFD\xFF" + widened(`"}`, ".\x00"), "\uFFFD"},
		"escapes":                  {"", "", `{"name":"\ud83d\uDE00\\ud83d\u00eb"}`, `😀\ud83dë`},
	} {
		t.Run(name, func(t *testing.T) {
			var got person
			h := warren.JSON(func(ctx context.Context, p person) error {
				if m := warren.MessageFrom(ctx); string(m.Body) != c.body || m.ContentEncoding != c.encoding {
					t.Errorf("the message was changed to %+v", m)
				}
				got = p
				return nil
			})
			err := h.Handle(t.Context(), &warren.Message{ContentType: c.contentType, ContentEncoding: c.encoding, Body: []byte(c.body)})
			if err != nil || got.Name != c.want {
				t.Errorf("got %q, %v; want %q", got.Name, err, c.want)
			}
		})
	}
}

func TestJSONDeadLettersGarbageWithItsCause(t *testing.T) {
	for name, c := range map[string]struct{ contentType, encoding, body, cause string }{
		"null":                {"", "", " null\r\n", "the body is null"},
		"null behind a mark":  {"", "gzip", compressed(gzip.NewWriter, "\xEF\xBB\xBFnull"), "the body is null"},
		"empty":               {"", "", "", "unexpected end"},
		"undeclared Latin-1":  {"", "", zoeLatin1, "not valid UTF-8: byte 0xeb at offset 11"},
		"not as declared":     {"application/json; charset=utf-8", "", zoeLatin1, "not valid UTF-8"},
		"not ASCII":           {"application/json; charset=us-ascii", "", zoeLatin1, "not valid us-ascii"},
		"half a UTF-16 pair":  {"", "", "\xFF\xFE" + widened(`{"name":"`, ".\x00") + "\x3D\xD8" + widened(`"}`, ".\x00"), "not valid UTF-16LE"},
		"half an escape pair": {"", "", `{"name":"\ud83d"}`, `\ud83d at offset 9`},
		"unknown charset":     {"application/json; charset=klingon", "", zoeUTF8, `"klingon" is not supported`},
		"unknown compression": {"", "zstd", "\x28\xB5\x2F\xFD", `"zstd"`},
		"undeclared gzip":     {"", "", compressed(gzip.NewWriter, zoeUTF8), "not valid UTF-8"},
		"cut gzip":            {"", "gzip", compressed(gzip.NewWriter, zoeUTF8)[:30], "reading the gzip body"},
		"gzip bomb":           {"", "gzip", strings.Repeat(compressed(gzip.NewWriter, strings.Repeat(" ", 1<<20)), 4096), "over the limit"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b := warrentest.New(t)
				r := warren.NewRouter(b, topology.Config{Queues: map[string]topology.Queue{"people": {}}})
				r.Use(middleware.Standard()...)
				r.Handle("people", warren.JSON(func(_ context.Context, p *person) error {
					t.Errorf("the handler got %+v", p)
					return nil
				}))
				b.Start(r)
				b.Send(&warren.Message{RoutingKey: "people", ContentType: c.contentType, ContentEncoding: c.encoding, Body: []byte(c.body)})
				dead := b.Queued("people.dlq")
				if len(dead) != 1 || string(dead[0].Body) != c.body {
					t.Fatalf("got %d dead letters, want the message as it came", len(dead))
				}
				if cause, _ := dead[0].Headers[broker.HeaderException].(string); !strings.Contains(cause, c.cause) {
					t.Errorf("the cause is %q, want %q in it", cause, c.cause)
				}
			})
		})
	}
}

var errNoName = errors.New("no name")

type validatedByValue person

func (v validatedByValue) Validate() error { return (*validatedByPointer)(&v).Validate() }

type validatedByPointer person

func (v *validatedByPointer) Validate() error {
	if v.Name == "" {
		return warren.Requeue(errNoName) // whatever it asks for, the failure is permanent
	}
	return nil
}

func accept[T any](context.Context, T) error { return nil }

func TestValidateIsCalledAndItsErrorIsPermanent(t *testing.T) {
	for i, c := range []struct {
		h         warren.Handler
		good, bad string
	}{
		{warren.JSON(accept[validatedByValue]), zoeUTF8, `{}`},
		{warren.JSON(accept[*validatedByValue]), zoeUTF8, `{}`},
		{warren.JSON(accept[validatedByPointer]), zoeUTF8, `{}`},
		{warren.JSON(accept[*validatedByPointer]), zoeUTF8, `{}`},
		{warren.Decode(xml.Unmarshal, accept[validatedByPointer]), `<p><Name>Zoë</Name></p>`, `<p/>`},
	} {
		if err := c.h.Handle(t.Context(), &warren.Message{ContentEncoding: "gzip", Body: []byte(compressed(gzip.NewWriter, c.good))}); err != nil {
			t.Errorf("handler %d refused a valid body: %v", i, err)
		}
		if err := c.h.Handle(t.Context(), &warren.Message{Body: []byte(c.bad)}); !errors.Is(err, errNoName) || !warren.OutcomeOf(err).Permanent {
			t.Errorf("handler %d gave %v, %+v for an invalid body", i, err, warren.OutcomeOf(err))
		}
	}
}

func FuzzJSON(f *testing.F) {
	f.Add([]byte(zoeLatin1), "a/b; charset=latin1", "")
	f.Add([]byte(`"\ud83d\ude00\\u"`), "", "UTF-16")
	f.Add([]byte(`["\ud83d\ude00\\u"]`), "", "")
	f.Add([]byte(compressed(gzip.NewWriter, zoeUTF8)), "", "gzip:UTF-8")
	f.Fuzz(func(t *testing.T, body []byte, contentType, encoding string) {
		err := warren.JSON(func(_ context.Context, raw json.RawMessage) error {
			if !utf8.Valid(raw) || !json.Valid(raw) || string(raw) == "null" {
				t.Errorf("the handler got %q", raw)
			}
			return nil
		}).Handle(t.Context(), &warren.Message{ContentType: contentType, ContentEncoding: encoding, Body: body})
		if err != nil && !warren.OutcomeOf(err).Permanent {
			t.Errorf("%v is not permanent", err)
		}
	})
}
