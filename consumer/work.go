package consumer

import (
	"context"
	"errors"

	"github.com/mulligan/mulligan/errorpolicy"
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
	for turn := (workers.Turn{}); p.calls < p.maxCalls && p.g.live.Err() == nil && !turn.Over(); {
		e := p.take()
		if e == nil {
			return
		}
		e.Value.state = running
		p.calls++
		p.schedule() // the call may block
		current = e
		p.unlock()

		handled := p.attempt(e)

		p.mu.Lock()
		current = nil
		p.returned(e, handled)
	}
}

// returned takes note that a worker is back from users' code. Unless handled,
// the entry has been passed on and may be another message by now.
func (p *partition) returned(e *entry, handled bool) {
	p.calls--
	switch {
	case p.closed:
		p.mu.Unlock()
		p.g.strays.end(p, e)
		p.mu.Lock()
	case handled:
		p.settle(e)
	}
}

// attempt runs without mu. It calls the handler and deals with a failure, and
// reports whether the message was handled.
func (p *partition) attempt(e *entry) (handled bool) {
	d := &e.Value
	if d.trouble != nil && d.trouble.undone {
		p.fail(e, nil)
		return false
	}
	var err error
	escape.Catch(func() {
		err = p.g.call(func(ctx context.Context) error { return d.route.Handler(ctx, d.msg) })
		handled = err == nil
	}, func(escaped *errorpolicy.PanicError) { p.fail(e, escaped) })

	if err != nil {
		p.fail(e, err)
	} else if handled && p.g.report.observer != nil {
		p.g.report.observe(&Event{Kind: Handled, Message: d.msg})
	}
	return handled
}

// call gives a handler its context.
func (g *generation) call(handler func(context.Context) error) error {
	if g.cfg.ExecutionTimeout == 0 {
		return handler(g.calls)
	}
	ctx, cancel := context.WithTimeout(g.calls, g.cfg.ExecutionTimeout)
	defer cancel()
	err := handler(ctx)
	if err != nil && ctx.Err() != nil && !errors.Is(err, context.DeadlineExceeded) {
		return &lateError{err}
	}
	return err
}
