package consumer

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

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
			hookErr = t.prepare()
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
		p.passOn(e, t.carryOut)
	case errorpolicy.IsUnrecoverable(hookErr):
		p.passOn(e, t.givingUp("a hook of its chain failed", hookErr))
	default:
		p.passOn(e, func() {
			t.hookTries++
			p.events = append(p.events, Event{Kind: HookFailed, Message: e.Value.msg, Err: hookErr, Attempts: t.attempts.Failures})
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
	a, d, now := &t.attempts, &t.e.Value, time.Now()
	a.Failures++
	a.First = cmp.Or(a.First, now)
	if t.since.IsZero() {
		// The time goes on across hops where the counts do.
		if t.since = now; slices.ContainsFunc(a.Steps, func(n int) bool { return n > 0 }) {
			t.since = a.First
		}
	}
	t.elapsed = now.Sub(t.since)
	t.adopt(d.route.OnError.Decide(t.failure(), a.Steps))
	t.p.g.report.emit(&Event{Kind: Failed, Message: d.msg, Topic: t.decision.Topic, Err: t.err, Attempts: a.Failures, Decision: t.decision})
}

// adopt makes d the decision to carry out.
func (t *trouble) adopt(d errorpolicy.Decision) {
	t.decision, t.undone, t.hookTries = d, true, 0
	if d.Number > 0 {
		t.attempts.Steps[d.Number-1] = d.Count
	}
}

// prepare runs the decision's hooks, so that every message is built before any
// is written.
func (t *trouble) prepare() error {
	g, d, step := t.p.g, &t.e.Value, t.decision.Step
	if step.Action != errorpolicy.ActionMove && step.Action != errorpolicy.ActionStop && len(step.Notifications) == 0 {
		t.undone = false
		return nil
	}
	if t.outgoing == nil {
		t.outgoing = new(outgoing)
	}
	t.notes = t.notes[:0]
	for _, n := range step.Notifications {
		note, err := n.Build(g.calls, t.failure())
		if err != nil {
			return fmt.Errorf("build the notification for %q: %w", n.Topic, err)
		}
		if note != nil {
			// The hook may reuse what it returned.
			t.notes = append(t.notes, note.Clone())
			t.notes[len(t.notes)-1].Topic = n.Topic
		}
	}
	if step.Action == errorpolicy.ActionMove {
		if len(step.Transforms) > 0 {
			payload := d.msg
			for _, transform := range step.Transforms {
				var err error
				if payload, err = transform(t.failure(), payload.Clone()); err != nil {
					return errorpolicy.Unrecoverable(fmt.Errorf("transform the copy for %q: %w", step.Topic, err))
				}
			}
			t.payload = &payload
		}
		t.move = moveheader.Move{
			To:        step.Topic,
			Time:      t.since.Add(t.elapsed),
			Cause:     moveheader.CauseOf(t.err, g.cfg.Redact),
			Policy:    d.route.steps[step.Number-1],
			Attempts:  t.attempts,
			Mover:     &d.route.mover,
			Addressed: g.topics[step.Topic] != nil,
		}
		if step.RetryTopic {
			t.move.Due = time.Now().Add(t.decision.Wait)
		}
	}
	if step.Action == errorpolicy.ActionStop {
		t.move.Cause.Reason = moveheader.Reason(t.err, g.cfg.Redact)
	}
	t.undone = false
	return nil
}

// carryOut starts the decision's writes. With none, it concludes.
func (t *trouble) carryOut() {
	p, e := t.p, t.e
	switch t.decision.Action {
	case errorpolicy.ActionMove:
		p.leaveLane(e)
		t.writeCopy()
		return
	case errorpolicy.ActionSkip:
		p.leaveLane(e)
	case errorpolicy.ActionStop:
		p.guard.SetStrikes(e.Value.msg.Offset, 0) // so that a mended handler gets to run it
		// The drain waits for the notifications.
		t.stop(t.err, fmt.Sprintf("%s (attempts: %d; %s)", t.move.Cause.Reason, t.attempts.Failures, t.decision.Explain()))
	case errorpolicy.ActionRetry, errorpolicy.ActionHold:
	}
	t.writeNotes()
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

// giveUp stops the consumer over a decision that cannot be carried out. It never
// falls through to a later policy, which might be a Skip.
func (t *trouble) giveUp(why error, text string) {
	t.e.Value.state = dropped
	t.stop(errors.Join(why, t.err), text)
}

// givingUp runs without mu, and returns the giveUp for an error in users' code.
func (t *trouble) givingUp(what string, err error) func() {
	text := what + ": " + moveheader.Reason(err, t.p.g.cfg.Redact)
	return func() { t.giveUp(err, text) }
}

func (t *trouble) stop(err error, text string) {
	t.p.g.stop(&StoppedError{Message: t.e.Value.msg.Clone(), Attempts: t.attempts.Failures, Err: err, text: text})
}
