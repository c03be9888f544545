package retry_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	ep "github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/errorpolicy/breaker"
	"github.com/mulligan/mulligan/errorpolicy/retry"
)

var (
	errA, errB = errors.New("A"), errors.New("B")
	thrice     = ep.Retry().MaxFailedAttempts(3).Backoff(ep.Fixed(time.Second))
)

func must(t *testing.T, cfg retry.Config) *retry.Retrier {
	r, err := retry.New(cfg)
	require.NoError(t, err)
	return r
}

func TestOutcomes(t *testing.T) {
	for name, row := range map[string]struct {
		cfg     retry.Config
		errs    []error // the last repeats
		calls   int
		seconds float64
		text    string
	}{
		"success after failures":          {retry.Config{Policy: thrice}, []error{errA, errA, nil}, 3, 2, ""},
		"3 retries are 4 attempts":        {retry.Config{Policy: thrice}, []error{errB, errA}, 4, 3, "after 4 attempts: A"},
		"disabled is one call":            {retry.Config{Policy: thrice, Disabled: true}, []error{errA}, 1, 0, "after 1 attempt: A"},
		"only listed errors are retried":  {retry.Config{Policy: thrice.ApplyTo(ep.Is(errA))}, []error{errA, errB}, 2, 1, "after 2 attempts: B"},
		"excluded errors win":             {retry.Config{Policy: thrice.ApplyTo(ep.Is(errA)).Exclude(ep.Is(errA))}, []error{errA}, 1, 0, "after 1 attempt: A"},
		"unrecoverable errors win":        {retry.Config{Policy: thrice.ApplyTo(ep.Is(errA))}, []error{ep.Unrecoverable(errA)}, 1, 0, "after 1 attempt: A"},
		"an error names its own wait":     {retry.Config{Policy: thrice}, []error{ep.After(time.Minute, errA), ep.Throttled(time.Hour, errA), nil}, 3, 3660, ""},
		"no wait begins past the budget":  {retry.Config{Policy: thrice.Within(2500 * time.Millisecond)}, []error{errA}, 3, 2, "after 3 attempts: A"},
		"nor does a wait the error names": {retry.Config{Policy: thrice.Within(time.Minute)}, []error{ep.After(time.Hour, errA)}, 1, 0, "after 1 attempt: A"},
		"a filter sees the time":          {retry.Config{Policy: thrice.ApplyWhen(func(f ep.Failure) bool { return f.Elapsed < time.Second })}, []error{errA}, 2, 1, "after 2 attempts: A"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				calls, start := 0, time.Now()
				got, err := retry.Wrap(must(t, row.cfg), func(_ context.Context, in string) (string, error) {
					calls++
					return in, row.errs[min(calls, len(row.errs))-1]
				})(t.Context(), "value")
				assert.Equal(t, row.calls, calls)
				assert.InDelta(t, row.seconds, time.Since(start).Seconds(), 0)
				if row.text == "" {
					require.NoError(t, err)
					assert.Equal(t, "value", got)
					return
				}
				assert.EqualError(t, err, row.text)
				assert.ErrorIs(t, err, row.errs[len(row.errs)-1])
				assert.Empty(t, got)
			})
		})
	}
}

func TestEachAttemptHasItsOwnTimeoutAndTheHookHearsOfEachRetry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var heard []int
		start := time.Now()
		err := must(t, retry.Config{
			Policy:           thrice.ApplyTo(ep.Is(context.DeadlineExceeded)),
			ExecutionTimeout: time.Minute,
			OnRetry:          func(_ context.Context, a retry.Attempt) { heard = append(heard, a.Number) },
		}).Run(t.Context(), func(ctx context.Context) error { <-ctx.Done(); return errA })
		assert.ErrorIs(t, err, errA)
		assert.Equal(t, []int{1, 2, 3}, heard)
		assert.Equal(t, 4*time.Minute+3*time.Second, time.Since(start))
	})
}

func TestCancellationEndsAWaitAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancelCause(t.Context())
		time.AfterFunc(time.Second, func() { cancel(errB) })
		r, start := must(t, retry.Config{Policy: ep.Retry().Backoff(ep.Fixed(time.Hour))}), time.Now()
		fails := func(context.Context) error { return errA }
		err := r.Run(ctx, fails)
		assert.Equal(t, time.Second, time.Since(start))
		for _, want := range []error{errA, errB, context.Canceled} {
			assert.ErrorIs(t, err, want)
		}
		assert.ErrorContains(t, r.Run(ctx, fails), "no attempt was made")
	})
}

func newBreaker(t *testing.T, threshold int) *breaker.Breaker {
	b, err := breaker.New(breaker.Config{Errors: []ep.Matcher{ep.Is(errA)}, Threshold: threshold, Backoff: ep.Fixed(10 * time.Second)})
	require.NoError(t, err)
	return b
}

func TestCallsWaitOutAnOutageAtNoCost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, back := must(t, retry.Config{Policy: thrice, Breaker: newBreaker(t, 5)}), time.Now().Add(time.Minute)
		var calls atomic.Int64
		var all sync.WaitGroup
		for range 20 {
			all.Go(func() {
				assert.NoError(t, r.Run(t.Context(), func(context.Context) error {
					if calls.Add(1); time.Now().Before(back) {
						return errA
					}
					return nil
				}))
			})
		}
		all.Wait()
		assert.LessOrEqual(t, calls.Load(), int64(20+5+20))
	})
}

func TestAnOpenBreakerFailsThoseWhoCannotWait(t *testing.T) {
	for _, cfg := range []retry.Config{{Policy: thrice, FailWhileOpen: true}, {Policy: thrice.Within(time.Second)}} {
		cfg.Breaker = newBreaker(t, 1)
		err := must(t, cfg).Run(t.Context(), func(context.Context) error { return errA })
		assert.EqualError(t, err, "after 1 attempt (the breaker is open): A")
		assert.ErrorIs(t, err, retry.ErrOpen)
	}
}

func TestAProbeLendsItsLeaveToARetryInsideIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, start := must(t, retry.Config{Policy: thrice, Breaker: newBreaker(t, 1)}), time.Now()
		require.NoError(t, r.Run(t.Context(), func(ctx context.Context) error {
			if time.Since(start) == 0 {
				return errA
			}
			return r.Run(ctx, func(context.Context) error { return nil })
		}))
		assert.Equal(t, 10*time.Second, time.Since(start))
	})
}

func TestAFirstSuccessAllocatesNothing(t *testing.T) {
	r, ctx := must(t, retry.Config{Policy: thrice.Within(time.Minute), Breaker: newBreaker(t, 5)}), t.Context()
	double := retry.Wrap(r, func(_ context.Context, n int) (int, error) { return 2 * n, nil })
	n := 1
	assert.Zero(t, testing.AllocsPerRun(20, func() {
		n, _ = double(ctx, n)
		n, _ = retry.Do(ctx, r, func(context.Context) (int, error) { return n + 1, nil })
	}))
}

func TestNewNamesItsMistakes(t *testing.T) {
	hook := func(context.Context, ep.Failure) (*broker.Message, error) { return nil, nil }
	for want, cfg := range map[string]retry.Config{
		"no policy":            {},
		"has Publish":          {Policy: thrice.Publish("N", hook)},
		"MaxFailedAttempts(0)": {Policy: thrice.MaxFailedAttempts(0)},
		"negative":             {Policy: thrice, ExecutionTimeout: -1},
	} {
		_, err := retry.New(cfg)
		assert.ErrorContains(t, err, want)
	}
}
