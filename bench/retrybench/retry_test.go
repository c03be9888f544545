// Package retrybench times function retry beside failsafe-go and cenkalti/backoff.
package retrybench

import (
	"context"
	"errors"
	"testing"

	"github.com/cenkalti/backoff/v5"
	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/retrypolicy"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/errorpolicy/retry"
)

const tries = 3

var errFlaky = errors.New("flaky")

// flaky fails its first calls.
type flaky struct{ failures, calls int }

func (f *flaky) call() (int, error) {
	if f.calls++; f.calls <= f.failures {
		return 0, errFlaky
	}
	return f.calls, nil
}

type library struct {
	name string
	do   func() (int, error)
}

// libraries each try f three times with no wait, under a context that can end.
// Whatever can be built once is.
func libraries(tb testing.TB, f *flaky) []library {
	ctx, call := tb.Context(), f.call
	withContext := func(context.Context) (int, error) { return f.call() }

	retrier, err := retry.New(retry.Config{Policy: errorpolicy.Retry().MaxFailedAttempts(tries - 1).Backoff(errorpolicy.Fixed(0))})
	require.NoError(tb, err)
	executor := failsafe.With(retrypolicy.NewBuilder[int]().WithMaxAttempts(tries).Build()).WithContext(ctx)
	options := []backoff.RetryOption{backoff.WithBackOff(&backoff.ZeroBackOff{}), backoff.WithMaxTries(tries)}

	return []library{
		{"mulligan", func() (int, error) { return retry.Do(ctx, retrier, withContext) }},
		{"failsafe-go", func() (int, error) { return executor.Get(call) }},
		{"backoff", func() (int, error) { return backoff.Retry(ctx, call, options...) }},
	}
}

var cases = []struct {
	name     string
	failures int
}{{"succeeds", 0}, {"fails-twice", tries - 1}, {"gives-up", tries}}

func BenchmarkRetry(b *testing.B) {
	for _, c := range cases {
		f := &flaky{failures: c.failures}
		for _, l := range libraries(b, f) {
			b.Run(c.name+"/"+l.name, func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					f.calls = 0
					_, _ = l.do()
				}
			})
		}
	}
}

func TestTheLibrariesDoTheSameWork(t *testing.T) {
	for _, c := range cases {
		f := &flaky{failures: c.failures}
		for _, l := range libraries(t, f) {
			f.calls = 0
			_, err := l.do()
			assert.Equal(t, min(c.failures+1, tries), f.calls, "%s %s", l.name, c.name)
			assert.Equal(t, c.failures == tries, err != nil, "%s %s", l.name, c.name)
		}
	}
}

func TestASuccessAllocatesNothing(t *testing.T) {
	ours := libraries(t, &flaky{})[0]
	assert.Zero(t, testing.AllocsPerRun(100, func() { _, _ = ours.do() }))
}
