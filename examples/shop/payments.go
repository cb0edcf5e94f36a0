package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
)

// gateway moves money. It takes the order's id as an idempotency key, so the
// payment service needs no database to make a repeated message harmless.
type gateway interface {
	Charge(ctx context.Context, o Order) error
	Refund(ctx context.Context, o Order) error
}

var errDeclined = errors.New("the card was declined")

// tooManyRequests is the gateway's HTTP 429.
type tooManyRequests struct{ retryAfter time.Duration }

func (e tooManyRequests) Error() string {
	return fmt.Sprintf("too many requests; retry after %v", e.retryAfter)
}

// payments is the payment service.
type payments struct {
	gateway gateway
	events  broker.Publisher
}

func (s payments) mount(r *warren.Router) {
	var mux warren.Mux
	paymentRequested.Handle(&mux, s.charge)
	refundRequested.Handle(&mux, s.refund)
	r.Handle("payments", &mux, warren.OrderBy(customerOf), warren.Concurrency(8))
}

func (s payments) charge(ctx context.Context, o Order) error {
	err := s.gateway.Charge(ctx, o)
	switch {
	case errors.Is(err, errDeclined):
		return paymentFailed.Publish(ctx, s.events, o)
	case err != nil:
		return throttled(err)
	}
	return paymentSucceeded.Publish(ctx, s.events, o)
}

func (s payments) refund(ctx context.Context, o Order) error {
	if err := s.gateway.Refund(ctx, o); err != nil {
		return throttled(err)
	}
	return refundSucceeded.Publish(ctx, s.events, o)
}

// throttled holds the whole route for as long as the gateway asks, and counts no
// attempt. Any other error is retried, and then dead-lettered.
func throttled(err error) error {
	if limit, ok := errors.AsType[tooManyRequests](err); ok {
		return warren.Throttle(err, limit.retryAfter)
	}
	return err
}
