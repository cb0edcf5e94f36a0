package broker

import (
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// publishing converts a prepared message.
func publishing(m *Message) amqp.Publishing {
	p := amqp.Publishing{
		Headers: m.Headers, Body: m.Body, DeliveryMode: amqp.Persistent, Priority: m.Priority,
		MessageId: m.ID, Timestamp: m.Timestamp, CorrelationId: m.CorrelationID, Type: m.Type,
		ContentType: m.ContentType, ContentEncoding: m.ContentEncoding,
		ReplyTo: wireReplyTo(m.ReplyTo), AppId: m.AppID, UserId: m.UserID,
	}
	if m.Transient {
		p.DeliveryMode = amqp.Transient
	}
	if m.TTL > 0 {
		p.Expiration = strconv.FormatInt(int64((m.TTL+time.Millisecond-1)/time.Millisecond), 10)
	}
	return p
}

func delivery(queue string, in *amqp.Delivery) *Delivery {
	d := &Delivery{Tag: in.DeliveryTag, Message: Message{
		Exchange: in.Exchange, RoutingKey: in.RoutingKey, Redelivered: in.Redelivered,
		Headers: in.Headers, Body: in.Body, Transient: in.DeliveryMode != amqp.Persistent, Priority: in.Priority,
		ID: in.MessageId, Timestamp: in.Timestamp, CorrelationID: in.CorrelationId, Type: in.Type,
		ContentType: in.ContentType, ContentEncoding: in.ContentEncoding,
		ReplyTo: in.ReplyTo, AppID: in.AppId, UserID: in.UserId,
	}}
	if in.Expiration != "" {
		ms, _ := strconv.ParseInt(in.Expiration, 10, 64) // the broker has checked it
		d.TTL = time.Duration(ms) * time.Millisecond
	}
	withoutClientTypes(in.Headers)
	d.arrive(queue)
	return d
}

// withoutClientTypes replaces the client's own types within v, in place where it can.
func withoutClientTypes(v any) (out any, replaced bool) {
	switch v := v.(type) {
	case amqp.Decimal:
		return Decimal(v), true
	case amqp.Table:
		for name, element := range v {
			if element, replaced := withoutClientTypes(element); replaced {
				v[name] = element
			}
		}
		return map[string]any(v), true
	case []any:
		for i := range v {
			v[i], _ = withoutClientTypes(v[i])
		}
	}
	return v, false
}
