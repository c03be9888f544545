package consumer

import (
	"slices"

	"github.com/mulligan/mulligan/consumer/internal/ratelimit"
	"github.com/mulligan/mulligan/consumer/internal/wake"
	"github.com/mulligan/mulligan/internal/circuit"
)

// gate is what a call must pass: the valve, the rate limit, the crash guard and
// the breaker.
//
// A worker waits out the rate limit and the guard, which are brief. When the
// valve or the breaker refuses, it puts the message back and is free, and the
// partition is shut until the gatekeeper opens it.
type gate struct {
	idle    bool          // only the valve can refuse
	metered chan struct{} // held by the one worker that has reserved from the limiter
	knock   wake.Signal   // wakes the gatekeeper
	excused excused
}

// pass is a worker's leave to call the handler, or the chain's code, once.
type pass struct {
	call    circuit.Call
	noted   *entry // by the crash guard
	strikes int    // that it had before
}

func newLimiter(perSecond float64, routes []*route) *ratelimit.Limiter {
	if perSecond == 0 {
		return nil
	}
	return ratelimit.New(perSecond, slices.ContainsFunc(routes, func(r *route) bool { return r.Batch.Handler != nil }))
}

// admit runs without mu, and reports whether a call of n messages, e first, may
// start.
func (p *partition) admit(e *entry, n int) (pass, bool) {
	if p.g.gate.idle {
		return pass{}, p.g.valve.Open() && p.g.live.Err() == nil
	}
	g := p.g
	p.atGate.Add(int32(n))
	defer p.atGate.Add(int32(-n))
	if !g.meter(n) {
		return pass{}, false
	}
	careful := g.careful.enter(g.live, n == 1 && p.suspects(&e.Value))
	var leave pass
	ok := (!careful || g.awaitCondemned()) && g.live.Err() == nil && g.valve.Open()
	if ok {
		leave.call, ok = g.circuit.Allow(g.live)
	}
	if ok && careful {
		ok = p.note(&leave, e, g.valve.Open) // a pause may begin during the commit
	}
	if !ok && careful {
		g.careful.leave()
	}
	return leave, ok
}

// admitDecision runs without mu, and reports whether the chain's code may run for
// e. A pause does not stop that. A drain does: a failure may then be the
// shutdown's doing, so none counts.
func (p *partition) admitDecision(leave *pass, e *entry) bool {
	g := p.g
	if !g.cfg.CrashGuard || !g.careful.enter(g.live, p.suspects(&e.Value)) {
		return g.live.Err() == nil
	}
	ok := g.live.Err() == nil && p.note(leave, e, func() bool { return true })
	if !ok {
		g.careful.leave()
	}
	return ok
}

// callsStopped reports whether a pause, a throttle or the breaker holds calls back.
func (g *generation) callsStopped() bool { return !g.valve.Open() || g.cfg.Breaker.State().Open }

// meter waits until the rate limit allows n messages. Workers reserve one at a
// time, so that a drain or a pause leaves no debt behind.
func (g *generation) meter(n int) bool {
	if g.limiter == nil {
		return true
	}
	g.gate.metered <- struct{}{}
	defer func() { <-g.gate.metered }()
	return g.live.Err() == nil && g.valve.Open() && g.limiter.Wait(g.live, n)
}

// putBack returns an entry that was not admitted to the front of the queue.
func (p *partition) putBack(e *entry) {
	e.Value.state, p.shut = ready, true
	p.ready.PushFront(e)
	p.g.gate.knock.Send()
}

// discharge runs without mu, and ends a pass when its call has returned.
func (p *partition) discharge(leave pass, succeeded bool) {
	if leave.noted != nil {
		p.unnote(leave, succeeded)
	}
	if succeeded && leave.call.Succeeded() {
		p.g.reportBreaker()
		p.g.gate.knock.Send()
	}
}

// keepGate opens the shut partitions whenever a call might be admitted.
func (g *generation) keepGate() {
	for round := 0; ; round++ {
		select {
		case <-g.live.Done():
			return
		case <-g.gate.knock:
		}
		g.valve.Wait(g.live)
		if g.cfg.Breaker != nil {
			g.circuit.Wait(g.live)
		}
		g.wakeExcused()
		// The first to open gets the probe, so they take turns at being first.
		for i := range g.partitions {
			p := g.partitions[(round+i)%len(g.partitions)]
			p.mu.Lock()
			p.shut = false
			p.schedule()
			p.unlock()
		}
	}
}
