// Package ratelimit limits how many messages a second go to handlers, when one
// call may carry many.
package ratelimit

import (
	"context"
	"math"
	"time"

	"golang.org/x/time/rate"

	"github.com/mulligan/mulligan/internal/pace"
)

// Limiter spaces calls evenly. It is not safe for concurrent use, but for
// [Limiter.BatchSize].
type Limiter struct {
	tokens    *rate.Limiter
	perSecond int // the rate, rounded down, and at least 1

	// Even spacing alone would let two large batches fall within one second.
	batches  bool
	recent   []call // those of the last second, oldest first
	inWindow int    // the messages of recent
}

type call struct {
	at       time.Time
	messages int
}

// New returns a limiter of perSecond messages. batches says whether a call may
// have more than one.
func New(perSecond float64, batches bool) *Limiter {
	whole := max(1, int(min(perSecond, math.MaxInt32)))
	// The burst is 10 ms of messages, since timers are no finer.
	return &Limiter{tokens: rate.NewLimiter(rate.Limit(perSecond), max(1, whole/100)), perSecond: whole, batches: batches}
}

// BatchSize returns how many messages a batch may have, up to wanted. It divides
// one second's messages into equal batches, so that full batches use the whole rate.
func (l *Limiter) BatchSize(wanted int) int {
	wanted = min(wanted, l.perSecond)
	return l.perSecond / ((l.perSecond + wanted - 1) / wanted)
}

// Wait returns true when a call with n messages may start, or false if ctx ends
// first. n must not exceed what BatchSize returns.
func (l *Limiter) Wait(ctx context.Context, n int) bool {
	now := time.Now()
	first := l.tokens.ReserveN(now, 1)
	if !pace.Sleep(ctx, max(first.DelayFrom(now), l.untilRoom(now, n))) {
		first.Cancel()
		return false
	}
	// The call starts at once, and the next one waits for its other messages.
	for left := n - 1; left > 0; left -= l.tokens.Burst() {
		l.tokens.ReserveN(now, min(left, l.tokens.Burst()))
	}
	if l.batches {
		l.recent, l.inWindow = append(l.recent, call{time.Now(), n}), l.inWindow+n
	}
	return true
}

// untilRoom returns how long it takes until the last second has room for n more.
func (l *Limiter) untilRoom(now time.Time, n int) time.Duration {
	for len(l.recent) > 0 && now.Sub(l.recent[0].at) >= time.Second {
		l.inWindow, l.recent = l.inWindow-l.recent[0].messages, l.recent[1:]
	}
	var wait time.Duration
	for i, excess := 0, l.inWindow+n-l.perSecond; excess > 0 && i < len(l.recent); i++ {
		excess, wait = excess-l.recent[i].messages, time.Second-now.Sub(l.recent[i].at)
	}
	return wait
}
