package outbox

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/internal/msgjson"
	"github.com/warren/warren/internal/text"
)

// columns are a message as it is stored. Its id, exchange and routing key have
// columns of their own, where people can query and correct them, unless they
// are not text. Then they stay among the properties.
type columns struct {
	messageID, exchange, routingKey string
	properties                      string
	payload                         []byte
}

func (c *columns) size() int { return len(c.properties) + len(c.payload) }

func encode(m broker.Message) (columns, error) {
	take := func(s *string) (column string) {
		if isText(*s) {
			column, *s = *s, ""
		}
		return column
	}
	c := columns{messageID: take(&m.ID), exchange: take(&m.Exchange), routingKey: take(&m.RoutingKey), payload: m.Body}
	if m.Body = nil; c.payload == nil {
		c.payload = []byte{} // nil would be NULL
	}
	properties, err := msgjson.Marshal(&m)
	c.properties = string(properties)
	return c, err
}

func (c *columns) decode() (*broker.Message, error) {
	m, err := msgjson.Unmarshal([]byte(c.properties))
	if err != nil {
		return nil, fmt.Errorf("%w: the properties column: %w", broker.ErrInvalid, err)
	}
	m.ID, m.Exchange, m.RoutingKey = cmp.Or(c.messageID, m.ID), cmp.Or(c.exchange, m.Exchange), cmp.Or(c.routingKey, m.RoutingKey)
	m.Body = c.payload
	return m, nil
}

// isText reports whether every database takes s in a text column.
func isText(s string) bool { return utf8.ValidString(s) && !strings.ContainsRune(s, 0) }

// errorText returns err as a text column can hold it.
func errorText(err error) string {
	return text.Cut(strings.ReplaceAll(fmt.Sprint(err), "\x00", ""), 1000)
}

// identifier returns s, or its hash if an indexed column could not hold it. No
// two strings have the same identifier. It is part of the stored format.
func identifier(s string) string {
	const hashed = "sha256:"
	if len(s) <= field.MaxName && isText(s) && !strings.HasPrefix(s, hashed) {
		return s
	}
	return fmt.Sprintf("%s%x", hashed, sha256.Sum256([]byte(s)))
}
