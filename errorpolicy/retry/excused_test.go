package retry_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	ep "github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/errorpolicy/breaker"
	"github.com/mulligan/mulligan/errorpolicy/retry"
)

// openBreaker returns a breaker whose next probe is due.
func openBreaker(t *testing.T) *breaker.Breaker {
	b := newBreaker(t, 1)
	err := must(t, retry.Config{Policy: thrice, Breaker: b, FailWhileOpen: true}).Run(t.Context(), func(context.Context) error { return errA })
	require.ErrorIs(t, err, retry.ErrOpen)
	time.Sleep(time.Until(b.State().NextProbe))
	return b
}

// inTurn returns the errors one after another, and then the last again.
func inTurn(errs ...error) func(context.Context) error {
	calls := 0
	return func(context.Context) error {
		calls++
		return errs[min(calls, len(errs))-1]
	}
}

func TestAnErrorThatIsNotRetriedMakesOneCallWhileTheBreakerIsOpen(t *testing.T) {
	for _, err := range []error{errA, errB, ep.After(time.Second, errB), ep.Throttled(time.Second, errB)} {
		for _, policy := range []ep.RetryPolicy{
			thrice.Exclude(ep.Is(errA), ep.Is(errB)),
			thrice.ApplyTo(ep.Is(context.DeadlineExceeded)),
			thrice.ApplyWhen(func(ep.Failure) bool { return false }),
		} {
			synctest.Test(t, func(t *testing.T) {
				got := must(t, retry.Config{Policy: policy, Breaker: openBreaker(t)}).Run(t.Context(), inTurn(err))
				assert.Equal(t, &retry.Error{Attempts: 1, Err: err}, got, policy)
			})
		}
	}
}

func TestAnOpenBreakerKeepsToWithinAndToAfter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// Each call outlasts the gap between probes, so one is always due.
		err := must(t, retry.Config{Policy: thrice.Within(time.Minute), Breaker: openBreaker(t)}).Run(t.Context(), func(context.Context) error {
			time.Sleep(61 * time.Second)
			return errA
		})
		assert.EqualError(t, err, "after 1 attempt (the breaker is open): A")

		r, start := must(t, retry.Config{Policy: ep.Retry().MaxFailedAttempts(1), Breaker: openBreaker(t)}), time.Now()
		later := ep.After(time.Minute, errA)
		assert.NoError(t, r.Run(t.Context(), inTurn(later, later, later, nil)))
		assert.Equal(t, 3*time.Minute, time.Since(start))
	})
}

func TestThrottledSpendsNoAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slower, start := ep.Throttled(time.Minute, errA), time.Now()
		b := newBreaker(t, 1)
		err := must(t, retry.Config{Policy: thrice, Breaker: b}).Run(t.Context(), inTurn(slower, errB, slower, errB, errB, slower, slower, errB))

		assert.EqualError(t, err, "after 8 attempts: B")
		assert.Equal(t, 4*time.Minute+3*time.Second, time.Since(start))
		assert.False(t, b.State().Open)
	})
}

func TestWhatEndsAThrottledCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slower := inTurn(ep.Throttled(time.Minute, errA))
		assert.EqualError(t, must(t, retry.Config{Policy: thrice.Within(10 * time.Minute)}).Run(t.Context(), slower), "after 11 attempts: A")
		assert.EqualError(t, must(t, retry.Config{Disabled: true}).Run(t.Context(), slower), "after 1 attempt: A")
		assert.EqualError(t, (*retry.Retrier)(nil).Run(t.Context(), slower), "after 1 attempt: A")

		ctx, cancel := context.WithTimeout(t.Context(), 330*time.Second)
		defer cancel()
		assert.EqualError(t, must(t, retry.Config{Policy: thrice}).Run(ctx, slower), "after 6 attempts (context deadline exceeded): A")
	})
}
