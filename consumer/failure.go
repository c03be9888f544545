package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/internal/attempt"
	"github.com/mulligan/mulligan/internal/escape"
	"github.com/mulligan/mulligan/internal/moveheader"
	"github.com/mulligan/mulligan/internal/pace"
)

// spinRetries is how many retries with no wait one lane gets in a row.
const spinRetries = 16

// fail runs without mu. It puts e's verdict to the chain, or takes up an undone
// decision, and starts to carry the decision out. It passes e on in every case.
func (p *partition) fail(e *entry) {
	var leave pass
	if !p.admitDecision(&leave, e) {
		p.passOn(e, func() { p.makeReady(e) })
		return
	}
	t := e.Value.trouble
	var instead func() // of carrying out a decision
	var dr draft
	var dog watchdog
	var hookErr error
	prepared := false
	escape.Catch(func() {
		if leave.strikes >= chainStrikes {
			hookErr = errChainCrashes
		} else if instead = t.judge(&dog); instead == nil {
			hookErr = t.prepare(&dr, &dog, leave.strikes >= hookStrikes)
		}
		prepared = true
	}, func(escaped *errorpolicy.PanicError) {
		dog.stop()
		p.discharge(leave, false)
		p.passOn(e, t.hookFailed(errorpolicy.Unrecoverable(attempt.Failure(escaped, false))))
	})
	if !prepared {
		return
	}
	dog.stop()
	p.discharge(leave, false)

	switch {
	case instead != nil:
		p.passOn(e, func() {
			e.Value.unblock()
			instead()
		})
	case hookErr != nil:
		p.passOn(e, t.hookFailed(hookErr))
	default:
		p.passOn(e, func() { t.carryOut(&dr) })
	}
}

// judge makes t's decision, if it has none to carry out. If there is to be none,
// it returns what to do instead; that needs mu. After a panic it can run again.
func (t *trouble) judge(dog *watchdog) (instead func()) {
	switch why := t.escalation; {
	case why != nil:
		dog.start(t, "a filter")
		if !t.escalate(why) {
			instead = why.otherwise
		}
		t.escalation = nil
	case t.verdict != nil:
		dog.start(t, "a filter")
		t.err, t.noLaterMove = t.verdict, false
		switch {
		case t.p.excuse(t.e, t.call, t.err):
			instead = func() {
				t.endEarlyCall()
				t.waitOrEscalate(t.standAside)
			}
		case t.early:
			t.reportExcused(t.err)
			instead = func() {
				t.endEarlyCall()
				t.renewWith(0)
			}
		default:
			t.decide()
		}
		t.verdict = nil
	}
	return instead
}

// hookFailed runs without mu. It returns what to do about an error in the chain's
// own code.
func (t *trouble) hookFailed(err error) func() {
	backoff := errorpolicy.Backoff(errorpolicy.BackoffFunc(pace.Delay))
	switch {
	case errors.Is(err, errChainCrashes):
		backoff = errorpolicy.Fixed(0) // only a release tries it again
	case !errorpolicy.IsUnrecoverable(err):
	case t.undone && t.decision.Action == errorpolicy.ActionStop:
		text := "a hook of its chain failed: " + moveheader.Reason(err, t.p.g.cfg.Redact)
		return func() { t.p.stopAt(t.e, t.attempts.Failures, errors.Join(err, t.err), text) }
	default:
		backoff = blockedBackoff
	}
	return func() { t.block(HookFailed, "", err, t.nextBlockedWait(backoff)) }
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

// failure is for the user's code, which may write to the message.
func (t *trouble) failure() errorpolicy.Failure {
	return errorpolicy.Failure{Message: t.e.Value.msg.Clone(), Err: t.err, Attempts: t.attempts.Failures, Elapsed: t.elapsed}
}

// decide asks the chain about the last failure, and counts that.
func (t *trouble) decide() {
	a, d := &t.attempts, &t.e.Value
	// No time has passed at a first failure, and a Skip needs none, so the clock can wait.
	first := a.Failures == 0 && t.since.IsZero()
	if !first {
		t.clockFailure()
	}
	failure := errorpolicy.Failure{Err: t.err, Attempts: a.Failures + 1, Elapsed: t.elapsed}
	if d.route.filtered { // nothing else sees the message
		failure.Message = d.msg.Clone()
	}
	t.adopt(d.route.OnError.Decide(failure, a.Steps))
	if a.Failures++; first && (t.decision.Action != errorpolicy.ActionSkip || len(t.decision.Notifications) > 0) {
		t.clockFailure()
	}
	if report := t.p.g.report; !report.onlyCounts(Failed, t.decision.Action) {
		report.emit(&Event{Kind: Failed, Message: d.msg, Topic: t.decision.Topic, Err: t.err, Attempts: a.Failures, Decision: t.decision, ctx: t.ctx})
	}
}

// adopt makes d the decision to carry out.
func (t *trouble) adopt(d errorpolicy.Decision) {
	t.decision, t.undone, t.unsent, t.tries, t.noLaterMove = d, true, nil, 0, false
	if d.Number > 0 {
		t.attempts.Steps[d.Number-1] = d.Count
	}
}

// draft is what a decision will write.
type draft struct {
	notes   *note            // the first
	payload *broker.Message  // the message as transforms and the monitor left it, if they ran
	was     replaced         // in payload
	changed moveheader.Parts // by transforms
	cause   moveheader.Cause
}

// prepare runs the decision's hooks, so that every message is built before any
// is written. It leaves out what an earlier try has written.
func (t *trouble) prepare(dr *draft, dog *watchdog, hooksCrash bool) error {
	g, step := t.p.g, t.decision.Step
	switch {
	case len(step.Notifications) == 0:
	case !hooksCrash:
		if err := t.buildNotes(dr, dog); err != nil {
			return err
		}
	case step.Action == errorpolicy.ActionSkip: // its notification may be the only record of it
		return errChainCrashes
	default:
		g.report.emit(&Event{Kind: HookFailed, Message: t.e.Value.msg, Err: ownErrorf("%w; %v goes on without its notifications", errChainCrashes, step), ctx: t.ctx})
	}
	writesCopy := step.Action == errorpolicy.ActionMove && !t.copied
	for i := 0; writesCopy && i < len(step.Transforms); i++ {
		dog.start(t, "a Transform")
		payload, err := step.Transforms[i](t.failure(), cmp.Or(dr.payload, &t.e.Value.msg).Clone())
		if err != nil {
			return errorpolicy.Unrecoverable(fmt.Errorf("transform the copy for %q: %w", step.Topic, attempt.Failure(err, false)))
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
		if writesCopy {
			dr.payload = new(*cmp.Or(dr.payload, &t.e.Value.msg))
			dr.was = t.carry(dr.payload, step.Topic)
		}
		for n := dr.notes; n != nil; n = n.next {
			n.was = t.carry(&n.msg, n.msg.Topic)
		}
	}
	t.undone = false
	return nil
}

func (t *trouble) buildNotes(dr *draft, dog *watchdog) error {
	end := &dr.notes
	for i, n := range t.decision.Notifications {
		if t.unsent != nil && !slices.Contains(t.unsent, i) {
			continue
		}
		dog.start(t, "a Publish hook")
		var built *broker.Message
		late, err := attempt.Call(t.p.context(t), t.p.g.cfg.ExecutionTimeout, func(ctx context.Context) (err error) {
			built, err = n.Build(ctx, t.failure())
			return err
		})
		if err != nil {
			return fmt.Errorf("build the notification for %q: %w", n.Topic, attempt.Failure(err, late))
		}
		if built != nil {
			// The hook may reuse what it returned.
			added := &note{index: i, msg: built.Clone()}
			added.msg.Topic = n.Topic
			*end, end = added, &added.next
		}
	}
	return nil
}

// carryOut starts the decision's writes. With none, it concludes.
func (t *trouble) carryOut(dr *draft) {
	p, e := t.p, t.e
	switch t.decision.Action {
	case errorpolicy.ActionMove, errorpolicy.ActionSkip:
		// A write that was refused may well be refused again, so it keeps its lane.
		if _, refused := p.refused[e.Value.msg.Offset]; !refused && !e.Value.blocked {
			p.leaveLane(e)
		}
		if t.decision.Action == errorpolicy.ActionMove && !t.copied {
			moved := t.stamp(dr)
			t.send(&moved, dr)
			return
		}
	case errorpolicy.ActionStop:
		p.guard.SetStrikes(e.Value.msg.Offset, 0) // so that a mended handler gets to run it
		// The drain waits for the notifications.
		p.stopAt(e, t.attempts.Failures, t.err, fmt.Sprintf("%s (attempts: %d; %s)", dr.cause.Reason, t.attempts.Failures, t.decision.Explain()))
	case errorpolicy.ActionRetry, errorpolicy.ActionHold:
	}
	if dr.notes != nil {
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
	e.Value.unblock()
	switch t.decision.Action {
	case errorpolicy.ActionMove, errorpolicy.ActionSkip:
		p.settle(e)
	case errorpolicy.ActionRetry:
		e.Value.msg = e.Value.msg.WithAttempt(t.attempts.Failures + 1)
		p.newFirst = t.decision.Count%spinRetries == 0
		if !p.mustEscalate(&e.Value) {
			p.wait(e, t.decision.Wait)
			break
		}
		retryAt := time.Now().Add(t.decision.Wait)
		t.escalateNow(func() { p.wait(e, time.Until(retryAt)) })
	case errorpolicy.ActionHold:
		t.waitOrEscalate(func() { p.park(e) })
	case errorpolicy.ActionStop:
		e.Value.state = dropped
	}
}

func (p *partition) stopAt(e *entry, attempts int, err error, text string) {
	p.g.stop(&StoppedError{Message: e.Value.msg.Clone(), Attempts: attempts, Err: err, text: text})
}
