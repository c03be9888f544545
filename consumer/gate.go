package consumer

import (
	"math"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/errorpolicy/breaker"
	"github.com/mulligan/mulligan/internal/pace"
)

// pass is a worker's leave to call the handler once.
type pass struct {
	call  breaker.Call
	noted *entry // by the crash guard
}

// newLimiter allows a burst of 10 ms, since timers are no finer, or of a batch.
func newLimiter(perSecond float64, routes []*route) *rate.Limiter {
	if perSecond == 0 {
		return nil
	}
	burst := max(1, int(min(perSecond/100, math.MaxInt32)))
	for _, r := range routes {
		burst = max(burst, r.Batch.MaxMessages)
	}
	return rate.NewLimiter(rate.Limit(perSecond), burst)
}

// admit runs without mu. It waits until a call of n messages, e first, may
// start. It returns false if the drain begins before that.
func (p *partition) admit(e *entry, n int) (pass, bool) {
	if !p.g.gated && p.g.valve.Open() {
		return pass{}, true
	}
	return p.waitAtGate(e, n)
}

func (p *partition) waitAtGate(e *entry, n int) (pass, bool) {
	g := p.g
	p.atGate.Add(int32(n))
	defer p.atGate.Add(int32(-n))
	for g.live.Err() == nil {
		g.valve.Wait(g.live)
		if g.limiter != nil && !pace.Sleep(g.live, g.limiter.ReserveN(time.Now(), n).Delay()) {
			break
		}
		careful := g.careful.enter(g.live)
		// Each wait above may have outlasted the answer before it.
		var leave pass
		ok := g.live.Err() == nil && g.valve.Open()
		if ok {
			leave.call, ok = g.cfg.Breaker.Allow(g.live)
		}
		if ok && careful {
			leave.noted, ok = e, p.note(e)
		}
		if ok {
			return leave, true
		}
		if careful {
			g.careful.leave()
		}
		if g.cfg.Breaker != nil {
			g.cfg.Breaker.Wait(g.live)
		}
	}
	return pass{}, false
}

// discharge runs without mu, and ends a pass when its call has returned.
func (p *partition) discharge(leave pass, succeeded bool) {
	if leave.noted != nil {
		p.unnote(leave.noted)
	}
	if succeeded && leave.call.Succeeded() {
		p.g.tendBreaker()
	}
}

// excuse runs without mu. If a failure is not e's fault, it returns what to do
// with e in place of asking the chain; that needs mu.
func (p *partition) excuse(e *entry, call breaker.Call, err error) func() {
	g, t := p.g, p.troubleOf(e)
	next := func() { p.makeReady(e) }
	if wait, throttled := errorpolicy.WaitOf(err); throttled {
		g.valve.ShutFor(wait)
	} else {
		verdict := call.Failed(err, func() string { return e.Value.msg.Position().String() })
		if verdict == breaker.Counts || verdict == breaker.Overdue && t.excused && !g.hasCandidates() {
			return nil
		}
		g.reportBreaker()
		next = func() {
			// It stands aside, so that the next probe is another lane's.
			t.excused = true
			p.park(e)
			g.excused.add(t)
		}
	}
	g.report.emit(&Event{Kind: Excused, Message: e.Value.msg, Err: err, Attempts: t.attempts.Failures})
	return next
}

// hasCandidates reports whether some message is waiting to be called.
func (g *generation) hasCandidates() (found bool) {
	g.each(func(p *partition) { found = found || p.submitted || p.atGate.Load() > 0 })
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

// tendBreaker wakes the excused messages: all once the breaker has closed, and
// the one that has waited longest if there is nothing else to probe with.
func (g *generation) tendBreaker() {
	most := math.MaxInt
	if g.reportBreaker() {
		if most = 1; g.hasCandidates() {
			return
		}
	}
	for _, t := range g.excused.take(most) {
		t.wake()
	}
}

// excused is the messages that wait for the breaker, oldest first.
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
	taken, x.waiting = x.waiting[:n], slices.Clone(x.waiting[n:])
	return taken
}
