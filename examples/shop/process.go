package main

import (
	"context"
	"errors"

	"github.com/warren/warren"
	"github.com/warren/warren/rpc"
)

// An order's steps, each of which is one transaction with the events it publishes:
//
//	placed ──► priced ──► paid ──► shipped
//	   │          │         │ the shipment failed
//	   ▼          ▼         ▼
//	   cancelled ─────► refunding ──► refunded
//	          paid too late
//
// A step does nothing unless the order has the status that it starts from. So an
// event that comes twice, or too late, is harmless.

// place records the order, and starts the clock for its payment.
func (s *orders) place(ctx context.Context, o Order) error {
	timeout, err := orderTimedOut.Message(o)
	if err != nil {
		return err
	}
	timeout.ID, timeout.Delay = timeoutID(o), timeToPay
	return s.box.Transact(ctx, func(ctx context.Context) error {
		if _, err := s.box.Tx(ctx).ExecContext(ctx, `INSERT INTO orders VALUES ($1, $2, '')`, o.ID, placed); err != nil {
			return err
		}
		return errors.Join(orderPlaced.Publish(ctx, s.box, o), s.box.Publish(ctx, timeout))
	})
}

func (s *orders) price(ctx context.Context, o Order) error {
	price, err := s.askPrice(ctx, o.Item)
	if refusal, refused := errors.AsType[*rpc.Error](err); refused {
		return s.box.Transact(ctx, func(ctx context.Context) error { return s.cancelWith(refusal.Message)(ctx, o) })
	} else if err != nil {
		return warren.Requeue(err) // the warehouse is down, which is no fault of the order
	}
	o.Cents = price.Cents
	return s.box.Transact(ctx, func(ctx context.Context) error {
		if moved, err := s.move(ctx, o, placed, priced, ""); !moved {
			return err
		}
		return paymentRequested.Publish(ctx, s.box, o)
	})
}

func (s *orders) paymentSucceeded(ctx context.Context, o Order) error {
	moved, err := s.move(ctx, o, priced, paid, "")
	switch {
	case err != nil:
		return err
	case !moved:
		return s.refund(ctx, o, cancelled, "it was paid after it had been cancelled")
	}
	return errors.Join(s.stopTheClock(ctx, o), shipmentRequested.Publish(ctx, s.box, o))
}

func (s *orders) shipmentSucceeded(ctx context.Context, o Order) error {
	_, err := s.move(ctx, o, paid, shipped, "")
	return err
}

func (s *orders) shipmentFailed(ctx context.Context, o Order) error {
	return s.refund(ctx, o, paid, "it could not be shipped")
}

// refund is the compensation for a payment that bought nothing.
func (s *orders) refund(ctx context.Context, o Order, from status, why string) error {
	if moved, err := s.move(ctx, o, from, refunding, why); !moved {
		return err
	}
	return refundRequested.Publish(ctx, s.box, o)
}

func (s *orders) refundSucceeded(ctx context.Context, o Order) error {
	_, err := s.move(ctx, o, refunding, refunded, "")
	return err
}

// cancelWith returns the step that cancels an order which has not been paid.
func (s *orders) cancelWith(why string) func(context.Context, Order) error {
	return func(ctx context.Context, o Order) error {
		for _, from := range []status{placed, priced} {
			if _, err := s.move(ctx, o, from, cancelled, why); err != nil {
				return err
			}
		}
		return s.stopTheClock(ctx, o)
	}
}

// stopTheClock cancels the order's timeout. If that has been sent already, it will
// find the order past the statuses that it cancels.
func (s *orders) stopTheClock(ctx context.Context, o Order) error {
	_, err := s.box.Cancel(ctx, timeoutID(o))
	return err
}

func timeoutID(o Order) string { return "timeout-" + o.ID }

// move changes the order's status in the transaction of ctx, and reports whether
// it had the status from. An empty note keeps the one that it has.
func (s *orders) move(ctx context.Context, o Order, from, to status, note string) (bool, error) {
	result, err := s.box.Tx(ctx).ExecContext(ctx,
		`UPDATE orders SET status = $1, note = COALESCE(NULLIF($2, ''), note) WHERE id = $3 AND status = $4`, to, note, o.ID, from)
	if err != nil {
		return false, err
	}
	rows, err := result.RowsAffected()
	return rows == 1, err
}
