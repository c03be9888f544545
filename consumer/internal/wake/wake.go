// Package wake lets any goroutine wake one that waits, without blocking.
package wake

import (
	"context"
	"time"
)

// Signal wakes one goroutine. Signals that it has not yet received count as one.
type Signal chan struct{}

// New returns a Signal.
func New() Signal { return make(Signal, 1) }

// Send never blocks.
func (s Signal) Send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Wait returns after a signal, or after limit if that is positive. It reports
// whether ctx is still live.
func (s Signal) Wait(ctx context.Context, limit time.Duration) bool {
	var timeout <-chan time.Time
	if limit > 0 {
		timeout = time.After(limit)
	}
	select {
	case <-s:
	case <-timeout:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
