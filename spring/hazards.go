package spring

import (
	"strings"

	"github.com/warren/warren/topology"
)

// The starter's objects are declared as they are, or one side would be refused.
// These warnings say where that can lose messages.

func warnOfTransient(k key, q topology.Queue) {
	if !*q.Durable && !*q.Exclusive {
		k.warn("queue %q is not durable: a broker restart deletes it, and RabbitMQ 4.3 refuses it by default", q.Name)
	}
}

func warnOfDeadLetterQueue(k key, dlq topology.Queue) {
	has := func(argument string) bool { return dlq.Arguments[argument] != nil }
	limited := dlq.Arguments["x-overflow"] != "reject-publish"
	var reasons []string
	for _, hazard := range []struct {
		present bool
		reason  string
	}{
		{*dlq.AutoDelete, "it is auto-delete, so it goes with its last consumer"},
		{*dlq.Exclusive, "it is exclusive, so it goes with its connection"},
		{!*dlq.Durable, "it is not durable"},
		{has("x-message-ttl"), "it inherits x-message-ttl"},
		{has("x-expires"), "it inherits x-expires"},
		{has("x-max-length") && limited, "it inherits x-max-length"},
		{has("x-max-length-bytes") && limited, "it inherits x-max-length-bytes"},
		{dlq.Type == topology.Quorum, "it is a quorum queue, whose delivery limit counts each look at a message"},
	} {
		if hazard.present {
			reasons = append(reasons, hazard.reason)
		}
	}
	if len(reasons) > 0 {
		k.warn("dead-letter queue %q can lose dead letters: %s", dlq.Name, strings.Join(reasons, "; "))
	}
}

func warnOfDeadLetterExchange(k key, e topology.Exchange) {
	switch {
	case *e.AutoDelete:
		k.warn("dead-letter exchange %q is auto-delete: once its last binding goes, the broker drops what it would dead-letter", e.Name)
	case !*e.Durable:
		k.warn("dead-letter exchange %q is not durable: after a broker restart, dead letters are dropped until it is declared again", e.Name)
	}
}
