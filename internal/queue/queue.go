// Package queue is what the brokers with no offsets share: a subscription that
// reconnects, an [Inbox] that presents pushed deliveries as a session, and a
// writer that sees each message confirmed. A broker adds only its protocol.
package queue

import (
	"context"
	"errors"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/pace"
)

// startTimeout is how long a start keeps trying a broker that is not there.
const startTimeout = 10 * time.Second

type finalError struct{ error }

func (e finalError) Unwrap() error { return e.error }

// Final marks a failure that trying again cannot cure. All others are passing.
func Final(err error) error { return finalError{err} }

type refusal struct{ error }

func (e refusal) Unwrap() error { return e.error }

// Refused marks a broker's or a client's refusal of credentials or a certificate.
// At start it is final. Later it is waited out, because those get renewed.
func Refused(err error) error { return refusal{err} }

// IsRefused reports whether err is marked by [Refused].
func IsRefused(err error) bool {
	_, refused := errors.AsType[refusal](err)
	return refused
}

func passing(err error) bool {
	_, final := errors.AsType[finalError](err)
	return !final && !errors.Is(err, broker.ErrClosed)
}

// Start repeats try through passing failures, for as long as a start may take.
func Start(ctx context.Context, try func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	return pace.Retry(ctx, func(err error) bool { return !IsRefused(err) && passing(err) }, func() error { return try(ctx) })
}
