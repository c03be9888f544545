package consumer

import (
	"time"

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

// nearRetention returns when m has used nine tenths of its topic's retention, or
// the zero time if it never will.
func (p *partition) nearRetention(d *delivery) time.Time {
	if p.claim.Retention == 0 || d.msg.Time.IsZero() {
		return time.Time{}
	}
	return d.msg.Time.Add(p.claim.Retention / 10 * 9)
}

// escalationTime returns when a failed message must stop waiting because of
// retention, or the zero time.
//
// One that is old when it is read still gets a short time for its retries, since
// a new group starts at such messages. It gets none after the message before it
// was escalated, or a partition could not keep ahead of retention.
func (p *partition) escalationTime(d *delivery) time.Time {
	at := p.nearRetention(d)
	if at.IsZero() || p.escalating {
		return at
	}
	if earliest := time.Unix(d.readAt, 0).Add(min(p.claim.Retention/100, time.Minute)); earliest.After(at) {
		return earliest
	}
	return at
}

// mustEscalate reports whether that time has come.
func (p *partition) mustEscalate(d *delivery) bool {
	at := p.escalationTime(d)
	return !at.IsZero() && !at.After(time.Now())
}

// escalateBeforeRetention has t escalated after wait. If no move accepts it,
// otherwise is called.
func (t *trouble) escalateBeforeRetention(wait time.Duration, otherwise func()) {
	t.escalation = &escalation{
		reason:      ownErrorf("its topic keeps messages for %v, and would delete it while it waits", t.p.claim.Retention),
		retryTopics: true,
		otherwise:   otherwise,
	}
	t.p.wait(t.e, wait)
}

// awaitRetry has t wait for its next call, unless retention comes first.
func (t *trouble) awaitRetry(wait time.Duration) {
	p, e := t.p, t.e
	if at := p.escalationTime(&e.Value); !at.IsZero() && time.Until(at) < wait {
		retryAt := time.Now().Add(wait)
		t.escalateBeforeRetention(time.Until(at), func() { p.wait(e, time.Until(retryAt)) })
		t.laterTry = retryAt
		return
	}
	p.wait(e, wait)
}

// awaitRelease has t wait for an operator, unless retention comes first.
func (t *trouble) awaitRelease() {
	p, e := t.p, t.e
	if at := p.escalationTime(&e.Value); !at.IsZero() {
		t.escalateBeforeRetention(time.Until(at), func() { p.park(e) })
		return
	}
	p.park(e)
}

// escalateBatch ends a batch that fails as a whole with err, and is near retention.
// Its messages that are not escalated form new batches after pause.
func (p *partition) escalateBatch(b *batch, err error, pause time.Duration) {
	for i, part := range b.parts {
		for _, e := range part {
			e.Value.batch, e.Value.state = nil, queued
			switch again := func() { p.wait(e, pause) }; {
			case !e.Heads():
			case i == 0 && p.mustEscalate(&e.Value):
				t := p.troubleOf(e)
				t.err = err
				t.escalateBeforeRetention(0, again)
			default:
				again()
			}
		}
	}
	b.parts = nil
}
