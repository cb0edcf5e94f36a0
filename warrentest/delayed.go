package warrentest

import (
	"crypto/rand"
	"maps"
	"time"

	"github.com/warren/warren/broker"
)

// headerTicket marks a delayed message on the wire, as ids need not be unique.
// It is removed before the service or the test sees the message.
const headerTicket = "x-warrentest-ticket"

// delayed holds, by queue, the delayed messages that have been sent and not yet
// seen again. The broker cannot be asked: its delay queues are shared, and a
// message that is moving between them is in none.
type delayed map[string]*inbound

type inbound struct {
	tickets map[string]bool
	last    time.Time // none is due later
}

// expect returns a copy of m that has a ticket.
func (d delayed) expect(m broker.Message) *broker.Message {
	in, ticket := d[m.RoutingKey], rand.Text()
	if in == nil {
		in = &inbound{tickets: map[string]bool{}}
		d[m.RoutingKey] = in
	}
	in.tickets[ticket], in.last = true, later(in.last, time.Now().Add(m.Delay))
	headers := map[string]any{}
	maps.Copy(headers, m.Headers)
	headers[headerTicket], m.Headers = ticket, headers
	return &m
}

// collect takes m's ticket, if it has one, and stops expecting it in queue.
func (d delayed) collect(queue string, m *broker.Message) {
	ticket, ok := m.Headers[headerTicket].(string)
	if !ok {
		return
	}
	delete(m.Headers, headerTicket)
	if in := d[queue]; in != nil {
		if delete(in.tickets, ticket); len(in.tickets) == 0 {
			delete(d, queue)
		}
	}
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
