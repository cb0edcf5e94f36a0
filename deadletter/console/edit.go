package console

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"strings"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/deadletter"
	"github.com/warren/warren/internal/body"
	"github.com/warren/warren/internal/display"
	"github.com/warren/warren/internal/msgjson"
)

// headerEditedBy names the person beside [deadletter.HeaderEdited], if the service says who it is.
const headerEditedBy = "x-warren-edited-by"

// draft is a letter as text to edit.
type draft struct {
	Form    display.Form `json:"form"` // of the body; empty if it is too large to edit
	Body    string       `json:"body"`
	Headers string       `json:"headers"` // as an export writes them, without the record of failure
}

// edit holds the parts of a draft that were changed.
type edit struct {
	Body    *string `json:"body"`
	Headers *string `json:"headers"`
}

func (c *Console) draft(r *http.Request) (*draft, error) {
	l, err := c.requestedLetter(r)
	if err != nil {
		return nil, err
	}
	line, err := msgjson.MarshalDelivered(&broker.Message{Headers: l.Forward().Headers})
	if err != nil {
		return nil, err
	}
	record := struct{ Headers json.RawMessage }{[]byte("{}")}
	var headers bytes.Buffer
	if err := errors.Join(json.Unmarshal(line, &record), json.Indent(&headers, record.Headers, "", "  ")); err != nil {
		return nil, err
	}
	d := &draft{Headers: headers.String()}
	d.Form, d.Body = draftBody(l)
	return d, nil
}

func draftBody(l *deadletter.Letter) (display.Form, string) {
	content, _ := body.Legible(&l.Message)
	_, corrupt := body.Decompress(&l.Message, body.MaxDecompressed)
	if corrupt != nil || display.IsBinary(content) {
		if len(l.Body) > maxShownBody/16 {
			return "", ""
		}
		return display.FormHex, fmt.Sprintf("% x", l.Body)
	}
	if len(content) > maxShownBody {
		return "", ""
	}
	if indented, ok := display.Indent(content); ok {
		return display.FormJSON, string(indented)
	}
	return display.FormText, strings.ToValidUTF8(string(content), "\uFFFD")
}

// mender checks an edit of the one letter that ch replays, and returns the
// function that makes it. It returns nil if nothing was changed.
func (c *Console) mender(ch *change, e *edit, user string) (func(*broker.Message) error, error) {
	if e == nil || *e == (edit{}) {
		return nil, nil
	}
	if ch.action != actionReplay || ch.subject.Letter == "" {
		return nil, refusal(http.StatusBadRequest, "Only the replay of one letter can be edited.")
	}
	l, err := c.letterIn(ch.queue.name, ch.subject.Letter)
	if err != nil {
		return nil, err
	}
	mended := l.Forward()
	if e.Body != nil {
		if mended.Body, err = parseBody(l, *e.Body); err != nil {
			return nil, refusal(http.StatusBadRequest, "The body cannot be sent: %v.", err)
		}
	}
	if e.Headers != nil {
		if mended.Headers, err = parseHeaders(*e.Headers); err != nil {
			return nil, refusal(http.StatusBadRequest, "The headers cannot be sent: %v.", err)
		}
	}
	if delete(mended.Headers, headerEditedBy); user != "" {
		mended.Headers[headerEditedBy] = user
	}
	return func(m *broker.Message) error {
		m.Body, m.Headers = mended.Body, mended.Headers
		return nil
	}, nil
}

// parseBody returns typed as a body in the form that l's has, so that its consumer can read it.
func parseBody(l *deadletter.Letter, typed string) ([]byte, error) {
	form, original := draftBody(l)
	switch {
	case form == "":
		return nil, errors.New("it is too large to edit here; export the letter, change it and import it")
	case form == display.FormHex:
		decoded, err := hex.DecodeString(strings.Join(strings.Fields(typed), ""))
		if err != nil {
			return nil, errors.New("each byte must be two hexadecimal digits")
		}
		return decoded, nil
	case strings.Contains(strings.ToLower(l.ContentType), "json") && form == display.FormJSON:
		if err := checkJSON(typed); err != nil {
			return nil, err
		}
	}
	// A browser's text box turns every line end into a line feed.
	if n := strings.Count(original, "\r\n"); n > 0 && n == strings.Count(original, "\n") && !strings.Contains(typed, "\r") {
		typed = strings.ReplaceAll(typed, "\n", "\r\n")
	}
	return body.Encode(&l.Message, []byte(typed))
}

func parseHeaders(typed string) (map[string]any, error) {
	if strings.TrimSpace(typed) == "" {
		typed = "{}"
	}
	if err := checkJSON(typed); err != nil {
		return nil, err
	}
	if !strings.HasPrefix(strings.TrimSpace(typed), "{") {
		return nil, errors.New(`they must be one JSON object, such as {"tenant": "acme"}`)
	}
	m, err := msgjson.Unmarshal([]byte(`{"v":1,"headers":` + typed + "}"))
	if err != nil {
		return nil, err
	}
	headers := map[string]any{}
	maps.Copy(headers, m.Headers)
	return headers, nil
}

// checkJSON names the line of a syntax error.
func checkJSON(text string) error {
	err := json.Unmarshal([]byte(text), new(json.RawMessage))
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("line %d is not valid JSON: %w", 1+strings.Count(text[:max(syntax.Offset-1, 0)], "\n"), err)
	}
	return err
}
