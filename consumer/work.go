package consumer

import (
	"context"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/internal/attempt"
	"github.com/mulligan/mulligan/internal/escape"
	"github.com/mulligan/mulligan/internal/workers"
)

// Run takes mu, and works on the partition for one turn of a worker.
func (p *partition) Run() {
	var current *entry
	defer func() {
		if current != nil { // runtime.Goexit: the failure is dealt with, and this goroutine is ending
			p.mu.Lock()
			p.returned(current, false)
		}
		p.schedule()
		p.unlock()
	}()

	p.mu.Lock()
	p.submitted = false
	for turn := (workers.Turn{}); p.mayCall(); {
		// Within its share it is likely to come straight back, so it leaves less often.
		if turn.Over() && (p.calls >= p.share || !turn.Extend()) {
			return
		}
		e := p.take()
		if e == nil {
			return
		}
		e.Value.state = running
		if b := e.Value.batch; b != nil {
			b.begin()
		}
		p.calls++
		p.schedule() // the call may block
		current = e
		sprinting := p.maySprint(e, turn)
		p.unlock()

		handled := p.attempt(e, sprinting)

		p.mu.Lock()
		if sprinting {
			turn = p.sprint.turn
		}
		current = nil
		p.returned(e, handled)
	}
}

// returned takes note that a worker is back from users' code. Unless handled,
// the entry has been passed on and may be another message by now.
func (p *partition) returned(e *entry, handled bool) {
	p.calls, p.failing = p.calls-1, !handled
	switch {
	case p.closed:
		p.mu.Unlock()
		p.g.strays.end(p, e)
		p.mu.Lock()
	case handled:
		p.settleHandled(e)
	}
}

func (p *partition) call(ctx context.Context, handler Handler, m *broker.Message) (late bool, err error) {
	if p.g.cfg.ExecutionTimeout == 0 {
		return false, handler(ctx, *m)
	}
	return attempt.Call(ctx, p.g.cfg.ExecutionTimeout, func(ctx context.Context) error { return handler(ctx, *m) })
}

// attempt runs without mu. It calls the handler and deals with a failure, and
// reports whether the message was handled.
func (p *partition) attempt(e *entry, sprinting bool) (handled bool) {
	d := &e.Value
	switch {
	case d.batch != nil:
		p.attemptBatch(d.batch)
		return false
	case d.isChore():
		p.fail(e)
		return false
	}
	pass, ok := p.admit(e, 1)
	if !ok {
		if sprinting {
			p.endSprint(nil)
		}
		p.passOn(e, func() { p.putBack(e) })
		return false
	}
	if p.g.report.monitor != nil {
		return p.attemptWatched(e, pass)
	}

	var err error
	escape.Catch(func() {
		var late bool
		if sprinting {
			late, err = p.runSprint(d.route.Handler)
		} else {
			late, err = p.callOne(pass.call.Context(p.ctx), d)
		}
		err, handled = attempt.Failure(err, late), err == nil
	}, func(escaped *errorpolicy.PanicError) { p.failCall(e, pass, attempt.Failure(escaped, false)) })

	if err != nil {
		p.failCall(e, pass, err)
	} else if handled {
		p.discharge(pass, true)
		if p.g.report.observer != nil && !sprinting {
			p.g.report.observe(&Event{Kind: Handled, Message: d.msg})
		}
	}
	return handled
}

// attemptWatched is the rest of attempt under a monitor. It stands apart so that
// a consumer with none pays nothing for it.
func (p *partition) attemptWatched(e *entry, pass pass) (handled bool) {
	d := &e.Value
	var w watch
	failed := func(err error) {
		p.remember(w, e)
		p.failCall(e, pass, err)
	}

	var err error
	escape.Catch(func() {
		w = p.watchOne(d)
		late, result := p.callOne(pass.call.Context(w.ctx), d)
		err = attempt.Failure(result, late)
		p.endWatch(w, err)
		handled = err == nil
	}, func(escaped *errorpolicy.PanicError) {
		failure := attempt.Failure(escaped, false)
		p.endWatch(w, failure)
		failed(failure)
	})

	if err != nil {
		failed(err)
	} else if handled {
		p.discharge(pass, true)
		p.g.report.observe(&Event{Kind: Handled, Message: d.msg, ctx: w.ctx})
	}
	return handled
}

// failCall runs without mu, and gives the chain the failure of e's call.
func (p *partition) failCall(e *entry, pass pass, err error) {
	p.discharge(pass, false)
	t := p.troubleOf(e)
	t.verdict, t.call = err, pass.call
	p.fail(e)
}
