package circuit_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/errorpolicy/breaker"
	"github.com/mulligan/mulligan/internal/circuit"
)

var errDown = errors.New("down")

func newBreaker(t *testing.T) *circuit.Breaker {
	b, err := breaker.New(breaker.Config{
		Errors:    []errorpolicy.Matcher{errorpolicy.Is(errDown)},
		Threshold: 3,
		Backoff:   errorpolicy.Linear(time.Minute, time.Hour),
	})
	require.NoError(t, err)
	return (*circuit.Breaker)(b)
}

func allow(t *testing.T, b *circuit.Breaker) circuit.Call {
	call, ok := b.Allow(t.Context())
	require.True(t, ok)
	return call
}

func fail(t *testing.T, b *circuit.Breaker, err error, ids ...string) (last circuit.Verdict) {
	for _, id := range ids {
		last = allow(t, b).Failed(t.Context(), err, func() string { return id })
	}
	return last
}

func TestItOpensOnDifferentMessagesWithNamedErrorsAndNoSuccessBetween(t *testing.T) {
	b := newBreaker(t)
	assert.Equal(t, circuit.Counts, fail(t, b, errDown, "a", "a", "a", "b", "b"))
	assert.Equal(t, circuit.Counts, fail(t, b, assert.AnError, "c", "d", "e"))
	assert.Equal(t, circuit.Counts, fail(t, b, errorpolicy.Unrecoverable(errDown), "f"))
	allow(t, b).Succeeded()
	assert.Equal(t, circuit.Counts, fail(t, b, errDown, "g", "h"))
	assert.False(t, b.State().Open)
	assert.Equal(t, circuit.Excused, fail(t, b, errDown, "i"))
	assert.True(t, b.State().Open)
}

func TestASuccessFromBeforeTheOutageClearsNoRepeatedFailure(t *testing.T) {
	b := newBreaker(t)
	early, earlier := allow(t, b), allow(t, b)
	fail(t, b, errDown, "a", "a", "b", "b")
	early.Succeeded()
	assert.Equal(t, circuit.Excused, fail(t, b, errDown, "c"))
	assert.False(t, earlier.Succeeded(), "nor does it close the breaker")
}

func TestProbesBackOffUntilOneSucceeds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, start := newBreaker(t), time.Now()
		fail(t, b, errDown, "a", "b", "c")
		var minutes []float64
		var verdicts []circuit.Verdict
		for range 4 {
			_, ok := b.Allow(t.Context())
			require.False(t, ok)
			b.Wait(t.Context())
			minutes, verdicts = append(minutes, time.Since(start).Minutes()), append(verdicts, fail(t, b, errDown, "a"))
		}
		assert.Equal(t, []float64{1, 3, 6, 10}, minutes)
		assert.Equal(t, []circuit.Verdict{circuit.Excused, circuit.Excused, circuit.Excused, circuit.Overdue}, verdicts)

		b.Wait(t.Context())
		allow(t, b) // it hangs
		b.Wait(t.Context())
		assert.True(t, allow(t, b).Succeeded())
		assert.Equal(t, circuit.State{}, b.State())
	})
}

func TestNewNamesItsMistakes(t *testing.T) {
	_, err := breaker.New(breaker.Config{Threshold: -1})
	assert.ErrorContains(t, err, "set Errors")
	assert.ErrorContains(t, err, "negative")
	_, err = breaker.New(breaker.Config{Errors: []errorpolicy.Matcher{errorpolicy.Is(nil)}})
	assert.ErrorContains(t, err, "Is(nil)")
}
