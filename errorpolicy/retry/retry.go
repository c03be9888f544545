// Package retry calls a function under a Retry policy: the same matchers,
// backoffs, marks and breaker as a consumer's chain.
//
//	r, err := retry.New(retry.Config{Policy: errorpolicy.Retry().MaxFailedAttempts(3)})
//	order, err := retry.Do(ctx, r, func(ctx context.Context) (Order, error) { return fetch(ctx, id) })
//
// A call that succeeds first time, with no ExecutionTimeout, allocates nothing.
// A panic is not caught.
package retry

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/errorpolicy/breaker"
)

// Config describes how to retry. Only Policy is required.
type Config struct {
	// Policy says which errors are retried, how often, after what wait and for
	// how long. It may not Publish.
	Policy errorpolicy.RetryPolicy

	// Disabled makes one call, with no retry and no breaker.
	Disabled bool

	// ExecutionTimeout cancels the context of an attempt that runs longer. Nil is
	// still success; an error then also matches context.DeadlineExceeded. Default
	// none.
	ExecutionTimeout time.Duration

	// Breaker makes calls wait while it is open, for as long as their context
	// and the policy's Within allow. A failure then spends no attempt, and is
	// still returned at once if the policy does not retry that error.
	Breaker *breaker.Breaker

	// FailWhileOpen returns [ErrOpen] in place of waiting for the breaker.
	FailWhileOpen bool

	// OnRetry is called before each wait that the policy decides.
	OnRetry func(context.Context, Attempt)
}

// Attempt is a failed call that will be retried.
type Attempt struct {
	Number int // from 1
	Err    error
	Wait   time.Duration
}

// Retrier is a checked [Config], safe for concurrent use. A nil one makes one
// call.
type Retrier struct {
	cfg     Config
	chain   errorpolicy.ErrorPolicyChain
	filters errorpolicy.ErrorPolicyChain // chain with no backoff or Within: says only which errors are retried
	within  time.Duration
	timed   bool // the policy looks at the time, so each run must read the clock
}

// New returns a Retrier, or every mistake in cfg.
func New(cfg Config) (*Retrier, error) {
	chain := errorpolicy.Chain(cfg.Policy)
	step := chain.Steps()[0]
	var errs []error
	if step.Action == errorpolicy.ActionRetry {
		errs = append(errs, chain.Validate())
	} else if !cfg.Disabled {
		errs = append(errs, errors.New("no policy: Policy is a zero RetryPolicy; start from errorpolicy.Retry()"))
	}
	if len(step.Notifications) > 0 {
		errs = append(errs, errors.New("the policy has Publish, which needs a broker; use OnRetry"))
	}
	if cfg.ExecutionTimeout < 0 {
		errs = append(errs, errors.New("ExecutionTimeout is negative"))
	}
	if err := errors.Join(errs...); err != nil {
		return nil, fmt.Errorf("retry.Config: %w", err)
	}
	if cfg.Disabled {
		return &Retrier{cfg: Config{ExecutionTimeout: cfg.ExecutionTimeout}}, nil
	}
	filters := errorpolicy.Chain(cfg.Policy.Backoff(errorpolicy.Fixed(0)).Within(math.MaxInt64))
	return &Retrier{cfg, chain, filters, step.Within, step.Within > 0 || step.Conditional}, nil
}

// Do calls f until it succeeds or r gives up. Then it returns the zero value
// and an [*Error].
func Do[T any](ctx context.Context, r *Retrier, f func(context.Context) (T, error)) (T, error) {
	var value, zero T
	err := r.Run(ctx, func(ctx context.Context) (err error) {
		value, err = f(ctx)
		return err
	})
	if err != nil {
		return zero, err
	}
	return value, nil
}

// Wrap returns f with [Do] around it.
func Wrap[In, Out any](r *Retrier, f func(context.Context, In) (Out, error)) func(context.Context, In) (Out, error) {
	return func(ctx context.Context, in In) (Out, error) {
		return Do(ctx, r, func(ctx context.Context) (Out, error) { return f(ctx, in) })
	}
}

// ErrOpen is in an [Error] when the breaker kept a call from being made.
var ErrOpen = errors.New("the breaker is open")

// Error is why a function was given up on.
type Error struct {
	Attempts int   // calls made
	Err      error // of the last; nil if there was none

	// Interrupt is what cut the retries short, if anything did: the context's
	// error, or [ErrOpen].
	Interrupt error
}

func (e *Error) Error() string {
	if e.Err == nil {
		return fmt.Sprintf("no attempt was made: %v", e.Interrupt)
	}
	text := fmt.Sprintf("after %d attempts", e.Attempts)
	if e.Attempts == 1 {
		text = "after 1 attempt"
	}
	if e.Interrupt != nil {
		text += fmt.Sprintf(" (%v)", e.Interrupt)
	}
	return fmt.Sprintf("%s: %v", text, e.Err)
}

// Unwrap returns Err and Interrupt, those that are not nil.
func (e *Error) Unwrap() []error {
	return slices.DeleteFunc([]error{e.Err, e.Interrupt}, func(err error) bool { return err == nil })
}
