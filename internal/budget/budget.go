// Package budget shares a consumer's memory among its partitions.
//
// Memory is in one of two states. Buffered bytes are fetched and not yet read,
// and can be dropped and fetched again. Held bytes belong to messages that are
// read and unsettled, and cannot.
package budget

import (
	"strings"
	"sync/atomic"
)

const (
	minFetch = 16 << 10
	maxFetch = 4 << 20

	minCeiling = 128 << 20

	// greed is how many times the unclaimed room one partition may hold. A lone
	// one gets four fifths of it, and there is always some left for the next.
	greed = 4
)

// Budget is safe for concurrent use. Its answers are advice: two callers that
// ask at once may overshoot by a batch each.
type Budget struct {
	limit, partitions int64
	fetched           atomic.Int64 // since the last tick
	ballast           atomic.Pointer[strings.Builder]
	buffered, held    atomic.Int64
}

// New returns a budget of limit bytes for some partitions.
func New(limit, partitions int) *Budget {
	return &Budget{limit: int64(limit), partitions: int64(max(partitions, 1))}
}

// FetchSize is how much each partition asks for at a time. With one such
// batch being read and one waiting, they fill half the budget at most.
func (b *Budget) FetchSize() int {
	return int(min(max(b.limit/4/b.partitions, minFetch), b.limit/16, maxFetch))
}

// Buffer counts n more bytes as buffered, or fewer if n is negative.
func (b *Budget) Buffer(n int) { b.buffered.Add(int64(n)) }

// Hold counts n more bytes as held, or fewer if n is negative.
func (b *Budget) Hold(n int) { b.held.Add(int64(n)) }

// Used returns the bytes that are buffered or held.
func (b *Budget) Used() int { return int(b.buffered.Load() + b.held.Load()) }

// Fetched notes that a batch of n bytes has come.
//
// A consumer that keeps up with a fast backlog holds almost nothing, and Go then
// collects garbage after every few batches, which costs more than handling them.
// So for as long as that lasts, an idle part of the budget is kept allocated
// and untouched, which spaces the collections out.
func (b *Budget) Fetched(n int) {
	fetched := b.fetched.Add(int64(n))
	if b.buffered.Load()+b.held.Load() > b.limit/2+b.limit/8 {
		b.ballast.Store(nil)
		b.fetched.Store(0)
	} else if fetched > b.limit/2 && b.ballast.Load() == nil {
		ballast := new(strings.Builder) // unlike make, it does not clear its memory
		ballast.Grow(int(b.limit / 8 * 3))
		b.ballast.Store(ballast)
	}
}

// Tick is called about once a second.
func (b *Budget) Tick() {
	if b.fetched.Swap(0) < b.limit/2 {
		b.ballast.Store(nil)
	}
}

// CanAsk reports whether there is room to set aside for a fetch. It leaves a
// margin for batches that come larger than asked.
func (b *Budget) CanAsk() bool { return b.below(b.limit / 4 * 3) }

// CanAdmit reports whether a batch that has come may be kept.
func (b *Budget) CanAdmit() bool { return b.below(b.limit) }

// below holds with nothing buffered, so that one batch is admitted although large
// messages wait elsewhere. That ends at a ceiling, or each partition could come to
// hold one.
func (b *Budget) below(limit int64) bool {
	buffered, held := b.buffered.Load(), b.held.Load()
	return buffered == 0 && held < max(2*b.limit, minCeiling) || buffered+held < limit
}

// Outgrown reports whether a partition that holds n bytes must stop reading.
// Together, partitions stop before they hold half the budget. Each has a share of
// that which no other can take, so one waiting message never stops its partition
// because of backlogs elsewhere.
func (b *Budget) Outgrown(n int) bool {
	reserved := b.limit / 16
	return int64(n) > reserved/b.partitions && int64(n) >= greed*(b.limit/2-reserved-b.held.Load())
}

// Excess returns how much of what blocked partitions have buffered is beyond
// their half of the budget.
func (b *Budget) Excess(blockedBuffered int) int {
	return blockedBuffered + int(b.held.Load()-b.limit/2)
}
