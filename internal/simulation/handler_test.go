package simulation

import (
	"context"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/history"
	"github.com/mulligan/mulligan/internal/history/record"
	"github.com/mulligan/mulligan/internal/pace"
)

// try returns how the next call for m goes. Its dice depend only on the message
// and on how often that has been called, not on how goroutines were scheduled.
func (p *process) try(m broker.Message) (dice, history.Failure, time.Duration) {
	id := record.ID(m)
	p.mu.Lock()
	p.natures[id].calls++
	n, calm, down := p.natures[id], p.calm, time.Now().Before(p.downUntil)
	p.mu.Unlock()
	d := roll(p.seed, uint64(id+1)<<32|uint64(n.calls))

	var lasts time.Duration
	if n.calls > 20 {
		lasts = 200 * ms // endless retries with no wait would stop the clock
	} else if d.oneIn(p.Slow) {
		lasts = pick(d, ms, ms, 40*ms, 400*ms)
	}
	var f history.Failure
	switch {
	case n.kills == inHandler:
		p.kill("crashes by a message")
	case n.kills == inSecondAttempt && m.Attempt() > 1:
		p.kill("crashes by a second attempt")
	case n.kills != nowhere:
		f.Class = history.A
	case n.poison.Class != 0 && (!calm || p.ends()):
		f = n.poison
	case calm:
	case down:
		f.Class = history.A
	case d.oneIn(p.Failures):
		f = pick(d, passingFailures...)
	}
	return d, f, lasts
}

var (
	passingFailures = []history.Failure{
		{Class: history.A}, {Class: history.A}, {Class: history.A}, {Class: history.B}, {Class: history.C}, {Class: history.Panic}, {Class: history.Goexit},
		{Class: history.A, Unrecoverable: true}, {Class: history.B, Wait: 700 * ms}, {Class: history.A, Throttled: true, Wait: 500 * ms},
	}
	poisons = []history.Failure{{Class: history.A}, {Class: history.B}, {Class: history.B}, {Class: history.B, Unrecoverable: true}, {Class: history.Panic}}
)

// spend takes a call's time, and reports whether it ran to its end. A few calls
// hang, and some of those ignore their cancellation.
func (p *process) spend(ctx context.Context, d dice, lasts time.Duration) bool {
	if lasts == 400*ms && !p.Gentle && d.oneIn(4) && p.strikes(1, "calls that hung") {
		if lasts = p.Drain + 3*time.Second; d.oneIn(2) {
			p.ignoreCancellation(lasts)
			return true
		}
	}
	return pace.Sleep(ctx, lasts) || p.isCalm()
}

func (p *process) ignoreCancellation(d time.Duration) {
	p.mu.Lock()
	if end := time.Now().Add(d); end.After(p.deafUntil) {
		p.deafUntil = end
	}
	p.mu.Unlock()
	time.Sleep(d)
}

func (p *process) handle(ctx context.Context, m broker.Message) history.Failure {
	d, f, lasts := p.try(m)
	if !p.spend(ctx, d, lasts) && f.Class == 0 {
		f.Class = history.B
	}
	return f
}

func (p *process) handleBatch(ctx context.Context, messages []broker.Message) record.BatchResult {
	var d dice
	var longest time.Duration
	var last history.Failure
	failed, escapes := make(map[int]history.Failure), false
	for i, m := range messages {
		own, f, lasts := p.try(m)
		if d, longest = own, max(longest, lasts); f.Class != 0 {
			failed[i], last, escapes = f, f, escapes || f.Class&(history.Panic|history.Goexit) != 0
		}
	}
	if !p.spend(ctx, d, longest) && last.Class == 0 {
		return record.BatchResult{Whole: history.Failure{Class: history.B}}
	}
	if escapes || d.oneIn(3) {
		return record.BatchResult{Whole: last}
	}
	return record.BatchResult{Failed: failed, OthersDone: d.oneIn(2)}
}
