package consumer

import (
	"fmt"
	"sync"

	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/internal/escape"
)

// A message is escalated when the chain's decision would lose it or cannot take
// it: a wait that outlasts retention, or a retry topic for which it is too large.
// It then goes to a later move that accepts its failure, and to no other policy.

// escalation is a search for that move, which a worker has yet to make.
type escalation struct {
	reason        error
	nearRetention bool   // a retry topic will do, and there is no time to wait for a filter that panics
	otherwise     func() // if no move accepts; it needs the partition's lock
}

// escalate runs without the lock. It makes a later move t's decision, and
// reports whether there is one.
func (t *trouble) escalate(why *escalation) bool {
	d := &t.e.Value
	if t.giveUpNotifications() {
		t.p.g.report.emit(&Event{Kind: NearRetention, Message: d.msg, Err: errNotificationGivenUp, ctx: t.ctx})
		return true
	}
	failure, after := t.failure(), 0
	if t.undone && t.verdict == nil { // any other decision may be about an earlier failure
		after = t.decision.Number
	}
	uncounted := t.verdict != nil || t.since.IsZero() || t.decision.Step == nil && t.attempts.Failures == 0 // as when it was excused
	if uncounted {
		failure.Attempts++
	}
	decide := d.route.decider(failure, t.attempts.Steps)
	if why.nearRetention {
		decide = decide.passingOverPanics(len(d.route.steps), func(err *errorpolicy.PanicError) {
			t.p.g.report.emit(&Event{Kind: NearRetention, Message: d.msg, Err: fmt.Errorf("a filter is passed over: %w", err), ctx: t.ctx})
		})
	}
	next := d.route.laterMove(decide, after, func(step *stepInfo) bool { return why.nearRetention || !step.returns })
	if next.Number == 0 {
		return false
	}
	if uncounted {
		t.clockFailure()
		t.attempts.Failures, t.verdict = failure.Attempts, nil
	}
	t.adopt(next)
	t.p.g.report.emit(&Event{Kind: Escalated, Message: d.msg, Topic: next.Topic, Err: why.reason, Attempts: t.attempts.Failures, Decision: next, ctx: t.ctx})
	return true
}

var errNotificationGivenUp = ownErrorf("its copy is stored, so it is settled without the notification that cannot be written")

// laterMove returns the first usable move after a step that accepts the failure,
// or else the end of the chain.
func (r *route) laterMove(decide decider, after int, usable func(*stepInfo) bool) errorpolicy.Decision {
	for {
		d := decide(after)
		if d.Number == 0 || d.Action == errorpolicy.ActionMove && usable(&r.steps[d.Number-1]) {
			return d
		}
		after = d.Number
	}
}

// decider asks the steps after a given one about one failure.
type decider func(after int) errorpolicy.Decision

func (r *route) decider(f errorpolicy.Failure, counts []int) decider {
	return func(after int) errorpolicy.Decision { return r.OnError.DecideAfter(after, f, counts) }
}

// passingOverPanics returns a decider for which a step whose filter panics has declined.
func (decide decider) passingOverPanics(steps int, report func(*errorpolicy.PanicError)) decider {
	return func(after int) (d errorpolicy.Decision) {
		// Those before the one that panicked have declined, and will decline again.
		for returned := false; !returned; after++ {
			if after >= steps { // the error's own methods may be what panics
				return errorpolicy.Chain().Decide(errorpolicy.Failure{}, nil)
			}
			var filters sync.WaitGroup // runtime.Goexit in one must not end the caller
			filters.Go(func() { escape.Catch(func() { d, returned = decide(after), true }, report) })
			filters.Wait()
		}
		return d
	}
}
