package spring

import (
	"encoding/json"
	"fmt"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/body"
)

// HeaderTypeID names the Java class of a JSON body.
const HeaderTypeID = body.HeaderTypeID

// JSONMessage returns v as Spring's JSON converter would send it. The class is
// the Java class that v stands for, such as "com.acme.Order".
func JSONMessage(exchange, routingKey, class string, v any) (*broker.Message, error) {
	encoded, err := json.Marshal(v)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", broker.ErrInvalid, err)
	}
	return &broker.Message{
		Exchange: exchange, RoutingKey: routingKey, Body: encoded,
		ContentType: "application/json", ContentEncoding: "UTF-8",
		Headers: map[string]any{HeaderTypeID: class},
	}, nil
}

// TypeID returns the Java class that m names, or "".
func TypeID(m *broker.Message) string { return body.TypeID(m) }
