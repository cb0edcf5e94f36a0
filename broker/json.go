package broker

import (
	"context"
	"encoding/json"
	"fmt"
)

// PublishJSON publishes m with v, encoded as JSON, for its body.
func PublishJSON(ctx context.Context, p Publisher, m Message, v any) error {
	body, err := json.Marshal(v)
	if err != nil {
		return &PublishError{Failures: []Failure{{0, &m, fmt.Errorf("%w: %w", ErrInvalid, err)}}}
	}
	m.Body, m.ContentType, m.ContentEncoding = body, "application/json", ""
	return p.Publish(ctx, &m)
}
