package consumer

import (
	"math"
	"slices"
	"time"

	"github.com/mulligan/mulligan/identity"
)

// usualSteps is the longest chain whose counts need no allocation.
const usualSteps = 4

// history is what a trouble needs again if a write is refused after it was recycled.
type history struct {
	attempts identity.Attempts
	counts   [usualSteps]int // holds attempts.Steps, if they fit
	since    time.Time       // of its first failure here
	elapsed  time.Duration   // from then to its last

	// Of a copy.
	renewAt   time.Time // zero if no time limit will delete it
	retryCopy bool
	noRoute   bool // the route that moved it is not in this consumer
}

// clockFailure notes that the last failure is now.
func (h *history) clockFailure() {
	if !h.since.IsZero() {
		h.elapsed = time.Since(h.since)
		return
	}
	now, a := time.Now(), &h.attempts
	if a.First.IsZero() {
		a.First = now
	}
	// The time goes on across hops where the counts do.
	if h.since = now; slices.ContainsFunc(a.Steps, func(n int) bool { return n > 0 }) {
		h.since = a.First
	}
	h.elapsed = now.Sub(h.since)
}

// packedHistory is a history in a third of the bytes.
type packedHistory struct {
	first, since, renewAt int64 // Unix microseconds
	elapsed               time.Duration
	counts                [usualSteps]int32
	failures              int32
	sinceNanos            int16 // beyond its microseconds, since Within is judged by it
	retryCopy, noRoute    bool
}

// pack also returns the counts that do not fit.
func (h *history) pack() (p packedHistory, moreCounts []int) {
	narrow := func(n int) int32 { return int32(min(n, math.MaxInt32)) }
	p = packedHistory{
		first: h.attempts.First.UnixMicro(), since: h.since.UnixMicro(), renewAt: h.renewAt.UnixMicro(),
		sinceNanos: int16(h.since.Nanosecond() % 1000), elapsed: h.elapsed, failures: narrow(h.attempts.Failures), retryCopy: h.retryCopy, noRoute: h.noRoute,
	}
	for i, n := range h.attempts.Steps {
		if i < usualSteps {
			p.counts[i] = narrow(n)
		} else {
			moreCounts = append(moreCounts, n)
		}
	}
	return p, moreCounts
}

// unpack undoes pack. h must have a count for each step already.
func (h *history) unpack(p packedHistory, moreCounts []int) {
	a := &h.attempts
	a.First, h.since, h.renewAt = time.UnixMicro(p.first), time.UnixMicro(p.since).Add(time.Duration(p.sinceNanos)), time.UnixMicro(p.renewAt)
	h.elapsed, a.Failures, h.retryCopy, h.noRoute = p.elapsed, int(p.failures), p.retryCopy, p.noRoute
	for i := range a.Steps {
		if i < usualSteps {
			a.Steps[i] = int(p.counts[i])
		} else {
			a.Steps[i] = moreCounts[i-usualSteps]
		}
	}
}
