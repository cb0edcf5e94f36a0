package display

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/warren/warren/broker"
)

// Row is a name and its value, each on one line.
type Row [2]string

// Rows returns those of rows that have a value, safe to show.
func Rows(rows ...Row) []Row {
	shown := []Row{}
	for _, row := range rows {
		if row[1] != "" {
			shown = append(shown, Row{row[0], Line(row[1])})
		}
	}
	return shown
}

// Count returns n for a [Row], where zero is left out.
func Count(n int) string {
	if n == 0 {
		return ""
	}
	return strconv.Itoa(n)
}

// Properties returns each property that m has, apart from its id and its time.
func Properties(m *broker.Message) []Row {
	mode, ttl := "persistent", ""
	if m.Transient {
		mode = "transient"
	}
	if m.TTL > 0 {
		ttl = m.TTL.String()
	}
	return Rows(
		Row{"Type", m.Type}, Row{"Correlation id", m.CorrelationID}, Row{"Reply to", m.ReplyTo},
		Row{"Content type", m.ContentType}, Row{"Content encoding", m.ContentEncoding},
		Row{"App id", m.AppID}, Row{"User id", m.UserID}, Row{"Priority", Count(int(m.Priority))},
		Row{"TTL", ttl}, Row{"Delivery mode", mode},
	)
}

// Headers returns each header's name and value, sorted by name.
func Headers(headers map[string]any, except ...string) []Row {
	rows := []Row{}
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		if !slices.Contains(except, name) {
			rows = append(rows, Row{Line(name), Value(headers[name])})
		}
	}
	return rows
}

// Value returns a header's value on one line.
func Value(v any) string {
	var parts []string
	switch v := v.(type) {
	case nil:
		return "null"
	case []byte:
		return Line(string(v))
	case time.Time:
		return v.UTC().Format(time.RFC3339)
	case []any:
		for _, element := range v {
			parts = append(parts, Value(element))
		}
		return "[" + strings.Join(parts, ", ") + "]"
	case map[string]any:
		for _, row := range Headers(v) {
			parts = append(parts, row[0]+": "+row[1])
		}
		return "{" + strings.Join(parts, ", ") + "}"
	}
	return Line(fmt.Sprintf("%+v", v))
}
