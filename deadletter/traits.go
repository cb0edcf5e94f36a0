package deadletter

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/warren/warren/internal/field"
	"github.com/warren/warren/topology"
)

const (
	argType      = "x-queue-type"
	argLimit     = "x-delivery-limit"
	argMaxLength = "x-max-length"

	generatedLimit = 1_000_000_000 // that of the dead-letter queues Warren declares
	harmlessLimit  = 1_000_000
)

// traits is what matters about a queue to someone who looks into it.
type traits struct {
	classic           bool   // it puts letters back in their places, and counts no returns
	outlivesConsumers bool   // it is known not to be auto-delete
	risk              string // why looking may harm it, if it may
}

// findTraits finds out how the queue was declared. AMQP cannot ask that, but declaring
// an existing queue changes nothing and names the first difference. So it starts
// from what Warren would declare, and corrects one difference at a time.
func (q Queue) findTraits(ctx context.Context) (traits, error) {
	args := topology.Arguments{argType: string(topology.Quorum), argLimit: int64(generatedLimit)}
	corrected := map[string]bool{}
	for {
		err := q.Broker.DeclareQueue(ctx, topology.QueueSpec{Name: q.Name, Durable: true, Type: topology.Quorum, Arguments: args})
		conflict, differs := errors.AsType[*topology.ConflictError](err)
		switch {
		case err == nil:
			return traits{outlivesConsumers: true, risk: q.limitRisk(args[argLimit])}, nil
		case errors.Is(err, topology.ErrAccessRefused):
			return traits{risk: "without the configure permission there is no telling whether it is a quorum queue, " +
				"where each look changes the order and counts against a delivery limit"}, nil
		case errors.Is(err, topology.ErrLocked): // exclusive, and ours, since it could be inspected
			return traits{classic: true}, nil
		case !differs:
			return traits{}, err
		}
		name, have := conflict.Argument, strings.Trim(conflict.Have, `"`)
		switch {
		case !strings.HasPrefix(name, "x-"): // transient or auto-delete
			return traits{classic: true}, nil
		case name == argType && have == "stream":
			return traits{}, fmt.Errorf("queue %q is a stream, from which nothing can be taken", q.Name)
		case name == argType && (have == string(topology.Classic) || have == "none"):
			return traits{classic: true, outlivesConsumers: true}, nil
		case corrected[name] || have == conflict.Have && have != "none": // the broker cut its answer short
			return traits{outlivesConsumers: true, risk: "it may be a quorum queue, where each look counts against a delivery limit"}, nil
		}
		correct(args, conflict)
		corrected[name] = true
	}
}

// maxLength returns the length limit that the queue was declared with, if it has
// one and this user may find that out. It asks in the same way as findTraits.
func (q Queue) maxLength(ctx context.Context) (limit int64, limited bool) {
	args := topology.Arguments{argType: string(topology.Quorum), argLimit: int64(generatedLimit)}
	for corrected := map[string]bool{}; ; {
		err := q.Broker.DeclareQueue(ctx, topology.QueueSpec{Name: q.Name, Durable: true, Arguments: args})
		conflict, differs := errors.AsType[*topology.ConflictError](err)
		if !differs || corrected[conflict.Argument] || !strings.HasPrefix(conflict.Argument, "x-") {
			return field.Int(args[argMaxLength])
		}
		corrected[conflict.Argument] = true
		if correct(args, conflict); args[argType] != string(topology.Quorum) {
			delete(args, argLimit) // which a classic queue refuses
		}
	}
}

// correct gives args the value that the broker says the queue has.
func correct(args topology.Arguments, conflict *topology.ConflictError) {
	if conflict.Have == "none" {
		delete(args, conflict.Argument)
	} else {
		args[conflict.Argument] = argument(conflict.Argument, strings.Trim(conflict.Have, `"`))
	}
}

// argument gives a value that the broker quoted its type back.
func argument(name, value string) any {
	if strings.HasPrefix(name, "x-dead-letter-") {
		return value
	}
	if n, err := strconv.ParseInt(value, 10, 64); err == nil {
		return n
	}
	if b, err := strconv.ParseBool(value); err == nil {
		return b
	}
	return value
}

func (q Queue) limitRisk(argument any) string {
	const counts = "each look counts as a delivery of every letter, and one that passes the limit is deleted or dead-lettered"
	limit, set := field.Int(argument)
	switch {
	case !set:
		return "it is a quorum queue with the broker's own delivery limit (20 from RabbitMQ 4.0); " + counts
	case limit >= harmlessLimit, limit < 0 && !strings.HasPrefix(q.Broker.Status().Version, "3."):
		return ""
	}
	return fmt.Sprintf("it is a quorum queue with a delivery limit of %d; %s", max(limit, 0), counts)
}
