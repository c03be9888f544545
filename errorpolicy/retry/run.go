package retry

import (
	"context"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/internal/attempt"
	"github.com/mulligan/mulligan/internal/circuit"
	"github.com/mulligan/mulligan/internal/pace"
)

var (
	once Retrier

	// runs tells one run from another for a breaker, which counts different ones.
	runs atomic.Uint64
)

// Run is [Do] for a function with no result.
func (r *Retrier) Run(ctx context.Context, f func(context.Context) error) error {
	if r == nil {
		r = &once
	}
	var (
		start        time.Time
		id           string
		calls, spent int
		last         error
	)
	if r.timed {
		start = time.Now()
	}
	for {
		call, err := r.admit(ctx, start)
		if err != nil {
			return &Error{calls, last, err}
		}
		late, err := attempt.Call(call.Context(ctx), r.cfg.ExecutionTimeout, f)
		if err == nil {
			call.Succeeded()
			return nil
		}
		calls, last = calls+1, attempt.Failure(err, late)
		if ctx.Err() != nil {
			continue // the caller's own end says nothing of the function or its dependency
		}
		wait, throttled := errorpolicy.WaitOf(last)
		excused := !throttled && call.Failed(ctx, last, func() string {
			if id == "" {
				id = strconv.FormatUint(runs.Add(1), 10)
			}
			return id
		}) == circuit.Excused

		failure := errorpolicy.Failure{Err: last, Attempts: spent + 1}
		if r.timed {
			failure.Elapsed = time.Since(start)
		}
		if excused && (wait == 0 || r.cfg.FailWhileOpen) { // the breaker sets the wait, and not the policy
			if r.filters.Decide(failure, nil).Action != errorpolicy.ActionRetry {
				return &Error{calls, last, nil}
			}
			if r.within > 0 && failure.Elapsed > r.within {
				return &Error{calls, last, ErrOpen}
			}
			continue
		}
		counts := []int{0} // a failure that spends no attempt is retried even when none is left
		if !throttled && !excused {
			counts[0], spent = spent, spent+1
		}
		d := r.chain.Decide(failure, counts)
		if d.Action != errorpolicy.ActionRetry {
			return &Error{calls, last, nil}
		}
		if r.cfg.OnRetry != nil {
			r.cfg.OnRetry(ctx, Attempt{calls, last, d.Wait})
		}
		pace.Sleep(ctx, d.Wait)
	}
}

// admit waits for the breaker's leave.
func (r *Retrier) admit(ctx context.Context, start time.Time) (circuit.Call, error) {
	for b := (*circuit.Breaker)(r.cfg.Breaker); ctx.Err() == nil; b.Wait(ctx) {
		if call, ok := b.Allow(ctx); ok {
			return call, nil
		}
		if r.cfg.FailWhileOpen || r.within > 0 && b.State().NextProbe.Sub(start) > r.within {
			return circuit.Call{}, ErrOpen
		}
	}
	return circuit.Call{}, attempt.ContextError(ctx)
}
