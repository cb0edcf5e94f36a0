package main

import (
	"context"
	"time"

	"golang.org/x/time/rate"
)

// pretendGateway stands in for a payment provider. It allows a few requests a
// second, and declines the card "stolen".
type pretendGateway struct{ limit *rate.Limiter }

func newPretendGateway() pretendGateway { return pretendGateway{rate.NewLimiter(3, 3)} }

func (g pretendGateway) Charge(_ context.Context, o Order) error {
	if err := g.admit(); err != nil {
		return err
	}
	if o.Card == "stolen" {
		return errDeclined
	}
	return nil
}

func (g pretendGateway) Refund(context.Context, Order) error { return g.admit() }

func (g pretendGateway) admit() error {
	if !g.limit.Allow() {
		return tooManyRequests{time.Second}
	}
	return nil
}

// pretendCarrier stands in for a parcel service that cannot lift a piano.
type pretendCarrier struct{}

func (pretendCarrier) Ship(_ context.Context, o Order) error {
	if o.Item == "piano" {
		return errTooHeavy
	}
	return nil
}
