package consumer

import (
	"github.com/mulligan/mulligan/errorpolicy"
)

// A message is escalated when the chain's decision would lose it or cannot take
// it: a wait that outlasts retention, or a retry topic for which it is too large.
// It then goes to a later move that accepts its failure, and to no other policy.

// escalation is a search for that move, which a worker has yet to make.
type escalation struct {
	reason      error
	retryTopics bool   // a move back to this route will do
	otherwise   func() // if no move accepts; it needs the partition's lock
}

// escalate runs without the lock. It makes a later move t's decision, and
// reports whether there is one.
func (t *trouble) escalate(why *escalation) bool {
	d, failure := &t.e.Value, t.failure()
	after := 0
	if t.decision.Step != nil {
		after = t.decision.Number
	}
	uncounted := t.since.IsZero() // it was excused, or its batch failed as a whole
	if uncounted {
		failure.Attempts++
	}
	next := d.route.laterMove(after, failure, t.attempts.Steps, func(step *stepInfo) bool { return why.retryTopics || !step.returns })
	if next.Number == 0 {
		return false
	}
	if uncounted {
		t.clockFailure()
		t.attempts.Failures++
	}
	t.adopt(next)
	t.p.g.report.emit(&Event{Kind: Escalated, Message: d.msg, Topic: next.Topic, Err: why.reason, Attempts: t.attempts.Failures, Decision: next, ctx: t.ctx})
	return true
}

// laterMove returns the first usable move after a step that accepts the failure,
// or else the end of the chain.
func (r *route) laterMove(after int, f errorpolicy.Failure, counts []int, usable func(*stepInfo) bool) errorpolicy.Decision {
	for {
		d := r.OnError.DecideAfter(after, f, counts)
		if d.Number == 0 || d.Action == errorpolicy.ActionMove && usable(&r.steps[d.Number-1]) {
			return d
		}
		after = d.Number
	}
}
