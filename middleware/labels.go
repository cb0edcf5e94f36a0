package middleware

import (
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/topology"
)

// maxLabels bounds how many targets an operation keeps the labels of.
const maxLabels = 4096

// operation is publishing or processing. It keeps the labels of each target, as
// making them costs more than recording a measurement does.
type operation struct {
	name    string
	kind    attribute.KeyValue
	success []attribute.KeyValue // what else describes a message that did not fail

	mu    sync.RWMutex
	known map[target]*labels
}

// target is an exchange or a queue, and the host and port of its broker if known.
type target struct{ destination, server string }

// labels are the attributes that all messages of one target share. Its metrics
// have no routing key, since keys are unbounded.
type labels struct {
	spanName string
	span     []attribute.KeyValue
	metric   []attribute.KeyValue

	// These are the metric attributes of a success, and the destination alone.
	count    []metric.AddOption
	duration []metric.RecordOption
	age      []metric.RecordOption
}

func (o *operation) labels(t target) *labels {
	o.mu.RLock()
	l := o.known[t]
	o.mu.RUnlock()
	if l != nil {
		return l
	}
	shared := []attribute.KeyValue{semconv.MessagingSystemNameRabbitMQ, semconv.MessagingOperationName(o.name), o.kind}
	if host, port, err := net.SplitHostPort(t.server); err == nil {
		number, _ := strconv.Atoi(port) // the broker has been dialled with it
		shared = append(shared, semconv.ServerAddress(host), semconv.ServerPort(number))
	}
	name := semconv.MessagingDestinationName(t.destination)
	l = &labels{
		spanName: o.name + " " + t.destination,
		span:     slices.Concat(shared, o.success, []attribute.KeyValue{semconv.MessagingDestinationTemplate(t.destination)}),
		metric:   append(shared, name),
		age:      []metric.RecordOption{metric.WithAttributes(name)},
	}
	l.count, l.duration = l.with(o.success...)

	o.mu.Lock()
	defer o.mu.Unlock()
	if o.known == nil || len(o.known) >= maxLabels {
		o.known = map[target]*labels{}
	}
	o.known[t] = l
	return l
}

// with returns the metric attributes and more, as the options of both kinds of instrument.
func (l *labels) with(more ...attribute.KeyValue) ([]metric.AddOption, []metric.RecordOption) {
	set := metric.WithAttributeSet(attribute.NewSet(slices.Concat(l.metric, more)...))
	return []metric.AddOption{set}, []metric.RecordOption{set}
}

// describe appends the attributes of m's span. The queue is empty when publishing.
func (l *labels) describe(attrs []attribute.KeyValue, m *broker.Message, queue string) []attribute.KeyValue {
	if queue == m.RoutingKey {
		queue = ""
	}
	destination := strings.Join(slices.DeleteFunc([]string{m.Exchange, m.RoutingKey, queue}, func(s string) bool { return s == "" }), ":")
	if destination == "" {
		destination = topology.DefaultExchangeName
	}
	attrs = append(append(attrs, l.span...), semconv.MessagingDestinationName(destination))
	if m.RoutingKey != "" {
		attrs = append(attrs, semconv.RabbitMQDestinationRoutingKey(m.RoutingKey))
	}
	if m.ID != "" {
		attrs = append(attrs, semconv.MessagingMessageID(m.ID))
	}
	if id := correlationOf(m); id != "" {
		attrs = append(attrs, semconv.MessagingMessageConversationID(id))
	}
	return attrs
}
