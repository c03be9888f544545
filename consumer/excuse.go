package consumer

import (
	"math"
	"slices"
	"sync"

	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/internal/circuit"
)

// excuse runs without mu, and reports whether a failure is not e's fault. The chain is
// then not asked, and e is to stand aside.
func (p *partition) excuse(e *entry, call circuit.Call, err error) bool {
	g, t := p.g, p.troubleOf(e)
	if wait, throttled := errorpolicy.WaitOf(err); throttled {
		g.valve.ShutFor(wait)
	} else {
		verdict := g.tellBreaker(call, e, err)
		if verdict == circuit.Counts || verdict == circuit.Overdue && t.excused && !g.hasCandidate(true) {
			return false
		}
		g.reportBreaker()
	}
	t.reportExcused(err)
	return true
}

func (t *trouble) reportExcused(err error) {
	t.p.g.report.emit(&Event{Kind: Excused, Message: t.e.Value.msg, Err: err, Attempts: t.attempts.Failures, ctx: t.ctx})
}

// standAside has t wait for the gate, so that the next probe is another lane's.
func (t *trouble) standAside() {
	t.excused = true
	t.p.park(t.e)
	t.p.g.gate.excused.add(t)
	t.p.g.gate.knock.Send()
}

func (g *generation) tellBreaker(call circuit.Call, e *entry, err error) circuit.Verdict {
	return call.Failed(g.live, err, func() string { return e.Value.msg.Position().String() })
}

// hasCandidate reports whether some message is waiting to be called: any, or
// one that has not been excused before.
func (g *generation) hasCandidate(untried bool) (found bool) {
	g.each(func(p *partition) {
		if next := p.ready.Peek(); next != nil {
			found = found || !untried || next.Value.trouble == nil || !next.Value.trouble.excused
		} else {
			found = found || p.submitted
		}
	})
	return found
}

// reportBreaker tells of a change, whoever caused it, and returns whether the
// breaker is open.
func (g *generation) reportBreaker() bool {
	open := g.cfg.Breaker.State().Open
	if g.breakerOpen.Swap(open) != open {
		kind := BreakerClosed
		if open {
			kind = BreakerOpened
		}
		g.report.emit(&Event{Kind: kind})
	}
	return open
}

// wakeExcused wakes them all if the breaker is closed, and else the one that has
// waited longest if there is nothing else to probe with.
func (g *generation) wakeExcused() {
	if !g.reportBreaker() {
		for _, t := range g.gate.excused.take(math.MaxInt) {
			t.wake()
		}
		return
	}
	for woken := g.hasCandidate(false); !woken; {
		next := g.gate.excused.take(1)
		woken = len(next) == 0 || next[0].wake() // one may have left meanwhile
	}
}

// excused is the messages that wait for the gate, oldest first.
type excused struct {
	mu      sync.Mutex
	waiting []*trouble
}

func (x *excused) add(t *trouble) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.waiting = append(x.waiting, t)
}

func (x *excused) take(most int) (taken []*trouble) {
	x.mu.Lock()
	defer x.mu.Unlock()
	n := min(most, len(x.waiting))
	taken, x.waiting = slices.Clone(x.waiting[:n]), x.waiting[n:]
	return taken
}
