package logsize_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer/internal/logsize"
)

const limit = 10_000_000

// sampled returns the estimate of a partition that fetched once from a log with
// messages of these sizes, and then only took samples.
func sampled(sizes ...[]int) *logsize.Estimate {
	log, e := slices.Concat(sizes...), &logsize.Estimate{Limit: limit}
	fetch := func(from int64) broker.Fetched {
		b := broker.Fetched{From: from, Next: from, End: int64(len(log))}
		for ; b.Next < b.End && b.StoredBytes < 16_000; b.Next++ {
			b.StoredBytes += log[b.Next]
		}
		return b
	}
	e.Add(fetch(0), false)
	for from, ok := e.Unmeasured(int64(len(log))); ok; from, ok = e.Unmeasured(int64(len(log))) {
		e.Add(fetch(from), true)
	}
	return e
}

func messages(n, size int) []int { return slices.Repeat([]int{size}, n) }

func TestAnOffsetIsNearOnceThoseAfterItFillNineTenths(t *testing.T) {
	assert.False(t, sampled(messages(8900, 1000)).Near(0))
	e := sampled(messages(30_000, 1000))
	assert.True(t, e.Near(20_900))
	assert.False(t, e.Near(21_100))
}

func TestTheFirstMessagesDoNotStandForTheRest(t *testing.T) {
	assert.True(t, sampled(messages(100, 200), messages(4700, 2000)).Near(0), "small, and then large")
	assert.False(t, sampled(messages(1, 900_000), messages(50_000, 20)).Near(0), "large, and then small")
}

func TestWithNoLimitNothingIsSampled(t *testing.T) {
	var e logsize.Estimate
	e.Add(broker.Fetched{Next: 5, End: 100, StoredBytes: 1 << 30}, false)
	_, wanted := e.Unmeasured(100)
	assert.False(t, wanted || e.Near(0))
}
