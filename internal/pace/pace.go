// Package pace spaces out Mulligan's own retries: reconnects, writes and hooks.
package pace

import (
	"context"
	"time"

	"github.com/mulligan/mulligan/errorpolicy"
)

var backoff = errorpolicy.Exponential(50*time.Millisecond, 3*time.Second)

// Delay returns the wait after the nth failure in a row.
func Delay(n int) time.Duration { return backoff.Wait(n) }

// Sleep waits for d, and reports whether ctx is still live.
func Sleep(ctx context.Context, d time.Duration) bool {
	if d > 0 {
		timer := time.NewTimer(d)
		defer timer.Stop()
		select {
		case <-timer.C:
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}

// Retry calls try until it succeeds, again refuses its error, or ctx ends. It
// returns the last error that the end of ctx did not itself cause, if there is
// one, since that names what was wrong.
func Retry(ctx context.Context, again func(error) bool, try func() error) error {
	var last error
	for n := 1; ; n++ {
		err := try()
		if err != nil && last != nil && ctx.Err() != nil {
			return last
		}
		if err == nil || ctx.Err() != nil || !again(err) || !Sleep(ctx, Delay(n)) {
			return err
		}
		last = err
	}
}
