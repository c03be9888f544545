package consumer

import (
	"context"
	"fmt"
	"slices"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/internal/attempt"
	"github.com/mulligan/mulligan/internal/circuit"
	"github.com/mulligan/mulligan/internal/escape"
)

// attemptBatch runs without mu. It calls the handler on the first part of b, and
// passes all of that part on.
func (p *partition) attemptBatch(b *batch) {
	messages := b.messages
	b.messages = nil
	pass, ok := p.admit(b.leader(), len(messages))
	if !ok {
		p.passOnBatch(b, func() { p.putBack(b.leader()) })
		return
	}
	var late, returned bool
	var err error
	w := watch{ctx: p.ctx}
	escape.Catch(func() {
		defer p.restoreBatch(p.saveBatch(b.parts[0]))
		if p.g.report.monitor != nil {
			w = p.watchBatch(b.parts[0], messages)
		}
		late, err = attempt.Call(pass.call.Context(w.ctx), p.g.cfg.ExecutionTimeout, func(ctx context.Context) error { return b.route.Batch.Handler(ctx, messages) })
		p.endWatch(w, attempt.Failure(err, late))
		returned = true
	}, func(escaped *errorpolicy.PanicError) {
		failure := attempt.Failure(escaped, false)
		p.endWatch(w, failure)
		p.failWhole(b, pass, w, failure)
	})

	told, _ := err.(*batchError) //nolint:errorlint // a wrapped one must not count
	switch {
	case !returned:
	case err == nil:
		p.sortOut(b, pass, w, &batchError{othersDone: true}, false)
	case told != nil && len(told.errs) > 0:
		p.sortOut(b, pass, w, told, late)
	default:
		p.failWhole(b, pass, w, attempt.Failure(err, late))
	}
}

// passOnBatch takes mu and ends the run of b's first part. next decides what
// becomes of it.
func (p *partition) passOnBatch(b *batch, next func()) {
	p.mu.Lock()
	defer p.unlock()
	if !p.closed {
		for _, e := range b.parts[0] {
			e.Value.state = gathered
		}
		next()
	}
}

// sortOut deals with a result that tells of each message.
func (p *partition) sortOut(b *batch, pass pass, w watch, result *batchError, late bool) {
	part, named := b.parts[0], 0
	if len(result.errs) > 0 {
		for _, e := range part {
			if result.errs[e.Value.msg.Position()] != nil {
				named++
				p.remember(w, e)
			}
		}
	}
	someDone := result.othersDone && named < len(part)
	p.discharge(pass, someDone)
	if someDone {
		pass.call = circuit.Call{} // the dependency is up
	}

	p.passOnBatch(b, func() {
		if named != len(result.errs) {
			p.g.stop(fmt.Errorf("the handler of the batch at %v reported the failure of a message that is not in it", part[0].Value.msg.Position()))
			return
		}
		if result.othersDone && p.g.report.observed() {
			p.events = slices.Grow(p.events, len(part)-named)
		}
		blamed := 0
		b.err = nil
		for _, e := range part {
			d := &e.Value
			err := result.errOf(&d.msg)
			switch {
			case err != nil && (d.batch != nil || result.undecoded):
				blamed++
				p.blame(b, e, pass.call, attempt.Failure(err, late))
			case d.batch != nil && result.othersDone:
				if p.g.report.observed() {
					p.events = append(p.events, Event{Kind: Handled, Message: d.msg, ctx: w.ctx})
				}
				p.settleHandled(e)
			}
		}
		if result.othersDone {
			b.parts[0] = nil
		}
		switch {
		case blamed < named: // a lane with several failures would run again for each
			p.shrunk = max(1, len(part)/2)
		case named == 0 && p.shrunk > 0:
			p.shrunk = min(2*p.shrunk, b.route.Batch.MaxMessages)
		}
		if someDone {
			p.streak = 0
			p.endRest()
			p.refill()
		} else {
			p.nothingDone(result.first.Offset)
		}
		p.goOn(b)
	})
}

func (e *batchError) errOf(m *broker.Message) error {
	if len(e.errs) == 0 {
		return nil
	}
	return e.errs[m.Position()]
}

// blame takes e out of its batch with a verdict, which the chain hears once e
// heads its lane. Those behind it leave the batch too, and wait their turn.
func (p *partition) blame(b *batch, e *entry, call circuit.Call, err error) {
	t := p.troubleOf(e)
	t.verdict, t.call = err, call
	p.cutFrom(b, e)
	if e.Heads() {
		p.makeReady(e)
	}
}

// cutFrom takes e and those behind it out of b.
func (p *partition) cutFrom(b *batch, e *entry) {
	for ; e != nil && e.Value.batch == b; e = e.Behind() {
		e.Value.batch, e.Value.state = nil, queued
	}
}

// goOn has what is left of b run.
func (p *partition) goOn(b *batch) {
	for i, part := range b.parts {
		b.parts[i] = slices.DeleteFunc(part, func(e *entry) bool { return e.Value.batch != b })
	}
	if b.parts = slices.DeleteFunc(b.parts, func(part []*entry) bool { return len(part) == 0 }); len(b.parts) > 0 {
		p.proceed(b, 0)
	}
}
