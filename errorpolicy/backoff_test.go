package errorpolicy_test

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	ep "github.com/mulligan/mulligan/errorpolicy"
)

func TestExponentialDrawsFromTheUpperHalfAndNeverOverflows(t *testing.T) {
	for _, c := range [][2]time.Duration{{200 * time.Millisecond, 5 * time.Second}, {1, math.MaxInt64}, {time.Hour, time.Hour}} {
		b, top := ep.Seeded(ep.Exponential(c[0], c[1]), 1), c[0]
		for n := 1; n <= 10_000; n++ {
			wait := b.Wait(n)
			require.True(t, wait > 0 && wait >= top/2 && wait <= top, "wait %d of %v is %v", n, b, wait)
			top += min(top, c[1]-top)
		}
	}
}

func TestASeedMakesTheDrawsRepeatable(t *testing.T) {
	draws := func(seed uint64) []time.Duration {
		b := ep.Seeded(ep.Exponential(time.Second, time.Hour), seed)
		return []time.Duration{b.Wait(1), b.Wait(1), b.Wait(5)}
	}
	first := draws(7)
	assert.Equal(t, first, draws(7))
	assert.NotEqual(t, first, draws(8))
}

func TestLinearGrowsToItsLimit(t *testing.T) {
	b := ep.Linear(2*time.Second, 5*time.Second)
	for n, want := range map[int]int{1: 2, 2: 4, 3: 5, math.MaxInt: 5} {
		assert.Equal(t, time.Duration(want)*time.Second, b.Wait(n))
	}
}

func TestRetryBacksOffByDefault(t *testing.T) {
	c := ep.Chain(ep.Retry())
	assert.InDelta(t, 75*time.Millisecond, c.Decide(ep.Failure{Err: errA}, nil).Wait, float64(25*time.Millisecond))
	assert.InDelta(t, 22500*time.Millisecond, c.Decide(ep.Failure{Err: errA}, []int{50}).Wait, float64(7500*time.Millisecond))
}

func TestARetryTopicKnowsItsLongestWait(t *testing.T) {
	p := ep.MoveMessage("R").RetryAfter(ep.Exponential(time.Minute, time.Hour))
	assert.Equal(t, time.Hour, ep.Chain(p).Steps()[0].LongestWait)
	assert.Equal(t, 4*time.Minute, ep.Chain(p.MaxFailedAttempts(3)).Steps()[0].LongestWait)
}
