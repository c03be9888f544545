package consumer

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/internal/escape"
	"github.com/mulligan/mulligan/internal/moveheader"
	"github.com/mulligan/mulligan/internal/pace"
)

// spinRetries is how many retries with no wait one lane gets in a row.
const spinRetries = 16

// fail runs without mu. It puts e's verdict to the chain, or takes up an undone
// decision, and starts to carry the decision out. It passes e on in every case.
func (p *partition) fail(e *entry) {
	// During a drain a failure may be the shutdown's doing, so none counts.
	if p.g.live.Err() != nil {
		p.passOn(e, func() {})
		return
	}
	t := e.Value.trouble
	var excuse func()
	var dr draft
	var hookErr error
	prepared := false
	escape.Catch(func() {
		if t.verdict != nil {
			t.err, t.verdict = t.verdict, nil
			if excuse = p.excuse(e, t.call, t.err); excuse == nil {
				t.decide()
			}
		}
		if excuse == nil {
			hookErr = t.prepare(&dr)
		}
		prepared = true
	}, func(escaped *errorpolicy.PanicError) {
		p.passOn(e, t.givingUp("a filter or hook of its chain failed", escaped))
	})

	switch {
	case !prepared:
	case excuse != nil:
		p.passOn(e, excuse)
	case hookErr == nil:
		p.passOn(e, func() { t.carryOut(&dr) })
	case errorpolicy.IsUnrecoverable(hookErr):
		p.passOn(e, t.givingUp("a hook of its chain failed", hookErr))
	default:
		p.passOn(e, func() {
			t.hookTries++
			p.events = append(p.events, Event{Kind: HookFailed, Message: e.Value.msg, Err: hookErr, Attempts: t.attempts.Failures, ctx: t.ctx})
			p.wait(e, pace.Delay(t.hookTries))
		})
	}
}

// passOn takes mu and ends e's run. next decides its new state, unless the drain
// has begun.
func (p *partition) passOn(e *entry, next func()) {
	p.mu.Lock()
	defer p.unlock()
	if p.closed {
		return
	}
	e.Value.state = dropped
	if p.g.live.Err() == nil {
		next()
	}
}

func (t *trouble) failure() errorpolicy.Failure {
	return errorpolicy.Failure{Message: t.e.Value.msg, Err: t.err, Attempts: t.attempts.Failures, Elapsed: t.elapsed}
}

// decide counts the last failure and asks the chain.
func (t *trouble) decide() {
	a, d := &t.attempts, &t.e.Value
	a.Failures++
	if t.since.IsZero() {
		now := time.Now()
		a.First = cmp.Or(a.First, now)
		// The time goes on across hops where the counts do.
		if t.since = now; slices.ContainsFunc(a.Steps, func(n int) bool { return n > 0 }) {
			t.since = a.First
		}
		t.elapsed = now.Sub(t.since)
	} else {
		t.elapsed = time.Since(t.since)
	}
	t.adopt(d.route.OnError.Decide(t.failure(), a.Steps))
	if report := t.p.g.report; !report.onlyCounts(Failed, t.decision.Action) {
		report.emit(&Event{Kind: Failed, Message: d.msg, Topic: t.decision.Topic, Err: t.err, Attempts: a.Failures, Decision: t.decision, ctx: t.ctx})
	}
}

// adopt makes d the decision to carry out.
func (t *trouble) adopt(d errorpolicy.Decision) {
	t.decision, t.undone, t.hookTries = d, true, 0
	if d.Number > 0 {
		t.attempts.Steps[d.Number-1] = d.Count
	}
}

// draft is what a decision will write.
type draft struct {
	notes   []note
	payload *broker.Message  // the message as transforms and the monitor left it, if they ran
	was     replaced         // in payload
	changed moveheader.Parts // by transforms
	cause   moveheader.Cause
}

// prepare runs the decision's hooks, so that every message is built before any
// is written.
func (t *trouble) prepare(dr *draft) error {
	g, step := t.p.g, t.decision.Step
	for i, n := range step.Notifications {
		built, err := n.Build(t.p.context(t), t.failure())
		if err != nil {
			return fmt.Errorf("build the notification for %q: %w", n.Topic, err)
		}
		if built != nil {
			// The hook may reuse what it returned.
			dr.notes = append(dr.notes, note{Message: built.Clone(), outlet: t.e.Value.route.steps[step.Number-1].noteOutlets[i]})
			dr.notes[len(dr.notes)-1].Topic = n.Topic
		}
	}
	for _, transform := range step.Transforms {
		payload, err := transform(t.failure(), cmp.Or(dr.payload, &t.e.Value.msg).Clone())
		if err != nil {
			return errorpolicy.Unrecoverable(fmt.Errorf("transform the copy for %q: %w", step.Topic, err))
		}
		dr.payload = &payload
	}
	if dr.payload != nil {
		dr.changed = moveheader.Changes(&t.e.Value.msg, dr.payload)
	}
	if step.Action == errorpolicy.ActionMove || step.Action == errorpolicy.ActionStop {
		dr.cause = moveheader.CauseOf(t.err, g.cfg.Redact)
	}
	if g.report.monitor != nil {
		if step.Action == errorpolicy.ActionMove {
			dr.payload = new(*cmp.Or(dr.payload, &t.e.Value.msg))
			dr.was = t.carry(dr.payload, step.Topic)
		}
		for i := range dr.notes {
			n := &dr.notes[i]
			n.was = t.carry(&n.Message, n.Topic)
		}
	}
	t.undone = false
	return nil
}

// carryOut starts the decision's writes. With none, it concludes.
func (t *trouble) carryOut(dr *draft) {
	p, e := t.p, t.e
	switch t.decision.Action {
	case errorpolicy.ActionMove:
		p.leaveLane(e)
		moved := t.stamp(dr)
		t.send(&moved, dr)
		return
	case errorpolicy.ActionSkip:
		p.leaveLane(e)
	case errorpolicy.ActionStop:
		p.guard.SetStrikes(e.Value.msg.Offset, 0) // so that a mended handler gets to run it
		// The drain waits for the notifications.
		p.stopAt(e, t.attempts.Failures, t.err, fmt.Sprintf("%s (attempts: %d; %s)", dr.cause.Reason, t.attempts.Failures, t.decision.Explain()))
	case errorpolicy.ActionRetry, errorpolicy.ActionHold:
	}
	if len(dr.notes) > 0 {
		t.send(nil, dr)
	} else {
		t.conclude()
	}
}

// stamp returns the copy to write. It is valid while the lock is held.
func (t *trouble) stamp(dr *draft) broker.Message {
	d, step := &t.e.Value, t.decision.Step
	info := &d.route.steps[step.Number-1]
	move := moveheader.Move{
		To:        step.Topic,
		Time:      t.since.Add(t.elapsed),
		Cause:     dr.cause,
		Policy:    info.name,
		Attempts:  t.attempts,
		Mover:     &d.route.mover,
		Changed:   dr.changed,
		Addressed: info.addressed,
	}
	if info.outlet != own {
		move.From = t.p.g.broker.System()
	}
	if step.RetryTopic {
		move.Due = time.Now().Add(t.decision.Wait)
	}
	return t.p.stamper.Stamp(&move, &d.msg, cmp.Or(dr.payload, &d.msg))
}

// conclude ends a decision whose writes are all confirmed.
func (t *trouble) conclude() {
	p, e := t.p, t.e
	switch t.decision.Action {
	case errorpolicy.ActionMove, errorpolicy.ActionSkip:
		p.settle(e)
	case errorpolicy.ActionRetry:
		e.Value.msg = e.Value.msg.WithAttempt(t.attempts.Failures + 1)
		p.newFirst = t.decision.Count%spinRetries == 0
		p.wait(e, t.decision.Wait)
	case errorpolicy.ActionHold:
		p.park(e)
	case errorpolicy.ActionStop:
		e.Value.state = dropped
	}
}

// givingUp runs without mu. It returns what stops the consumer over an error in
// the chain's code, which never falls through to a later policy.
func (t *trouble) givingUp(what string, err error) func() {
	text := what + ": " + moveheader.Reason(err, t.p.g.cfg.Redact)
	return func() { t.p.stopAt(t.e, t.attempts.Failures, errors.Join(err, t.err), text) }
}

func (p *partition) stopAt(e *entry, attempts int, err error, text string) {
	p.g.stop(&StoppedError{Message: e.Value.msg.Clone(), Attempts: attempts, Err: err, text: text})
}
