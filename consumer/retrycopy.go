package consumer

import (
	"cmp"
	"time"

	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/internal/moveheader"
	"github.com/mulligan/mulligan/internal/refusal"
)

// assumedRetention is for a topic whose retention the broker does not tell.
const assumedRetention = 2 * time.Hour

// timeCopy works out, on our clock, when a retry copy is due, and when it must be
// written again so that retention does not take it. It was written after
// notBefore, if that is not zero.
func (t *trouble) timeCopy(due, notBefore time.Time) {
	p, m, now := t.p, &t.e.Value.msg, time.Now()
	wait, skew := moveheader.Wait(m, due, now, notBefore)
	if t.retryCopy, t.due = true, now.Add(wait); skew != nil && !p.saidSkew {
		p.saidSkew = true
		p.events = append(p.events, Event{Kind: ClockSkew, Topic: m.Topic, Err: skew})
	}

	written, keep := cmp.Or(m.Time, now), p.claim.Retention
	if notBefore.After(written) { // or a broker's slow clock would have it written again without end
		written = notBefore
	}
	if p.claim.RetentionUnknown {
		keep = assumedRetention
	}
	switch {
	case skew != nil && t.due.Before(due): // or each new owner would start its wait again
		t.renewAt = now
	case keep > 0:
		t.renewAt = written.Add(keep / 2) // the other half is for a consumer that is down
	}
}

// waitsAsCopy reports whether t is a copy that may not run yet.
func (t *trouble) waitsAsCopy() bool {
	return t.noRoute || !t.early && !t.due.IsZero() && time.Now().Before(t.due)
}

// mustRenew reports whether t is a retry copy that is to be written again if it cannot
// run now. One that has failed since it was read is escalated first, as
// any message is, if the time for that is known.
func (t *trouble) mustRenew() bool {
	switch {
	case !t.retryCopy, t.copied:
		return false
	case t.decision.Step != nil && !t.noLaterMove && !t.noRoute && !t.p.claim.RetentionUnknown:
		return false
	case t.renewalRefused:
		return !time.Now().Before(t.renewAt)
	}
	return t.p.renewBySize && t.p.logSize.Near(t.e.Value.msg.Offset) || !t.renewAt.IsZero() && !time.Now().Before(t.renewAt)
}

// outlastsRenewals reports whether t is a copy that stays while those behind it may be
// written again. They are then finished without having overtaken it.
func (t *trouble) outlastsRenewals() bool {
	return t.renewalRefused || t.retryCopy && t.decision.Step != nil && !t.e.Left() && !t.e.Value.overtaken
}

// renew writes the copy again. It is settled when the new copy is confirmed.
func (t *trouble) renew() { t.renewWith(t.p.end) }

// renewWith is renew, after which the copies that wait behind t are written again too,
// up to an offset. That keeps them in order.
func (t *trouble) renewWith(upTo int64) {
	p, d := t.p, &t.e.Value
	m := d.msg
	if due := cmp.Or(t.due, t.nextTry); !due.IsZero() {
		m = moveheader.WithDue(m, due, time.Now())
	}
	// Any other step must apply again to the new copy, so its count is not kept.
	if t.decision.Step != nil && t.decision.Action == errorpolicy.ActionRetry && !t.undone {
		m = moveheader.WithAttempts(m, t.attempts, d.route.mover.Fingerprint)
	}
	t.stopTimer()
	d.state = writing
	p.keep(t.e, 0)
	p.write(d, own, m, renewal{trouble: t, upTo: upTo})
}

// renewal is the receipt of a copy that is written again.
type renewal struct {
	moveheader.DetailDropper
	*trouble
	upTo int64 // the log's end before the write, so that no new copy is below it
}

func (r renewal) renewThoseBehind() {
	for e := r.e.Behind(); e != nil && e.Value.msg.Offset < r.upTo; e = e.Behind() {
		t := e.Value.trouble
		if e.Value.state != queued || t == nil || !t.retryCopy || t.renewalRefused || e.Value.isChore() {
			return
		}
		t.renewWith(0)
	}
}

func (r renewal) Done(err error) {
	t, p, e := r.trouble, r.p, r.e
	p.mu.Lock()
	defer p.unlock()
	p.writes--
	m := &e.Value.msg
	if err == nil {
		p.events = append(p.events, Event{Kind: Renewed, Message: *m, Topic: m.Topic})
		if p.g.live.Err() == nil {
			r.renewThoseBehind()
		}
		p.settle(e)
		p.refill()
		p.schedule()
		return
	}
	if p.abandoned(err) {
		return
	}
	if err = ownErrorf("cannot write the retry copy to %q again: %w", m.Topic, err); !refusal.OfMessage(err) {
		p.stopAt(e, t.attempts.Failures, err, err.Error())
		return
	}
	p.events = append(p.events, Event{Kind: WriteRefused, Message: *m, Topic: m.Topic, Err: err})
	t.renewalRefused, t.renewAt = true, time.Now().Add(t.nextBlockedWait(blockedBackoff))
	t.due = cmp.Or(t.due, t.nextTry)
	t.err, e.Value.readAt = cmp.Or(t.err, err), min(e.Value.readAt, p.now) // so that it can be escalated
	switch e.Value.state = queued; {
	case t.held() && t.nextTry.IsZero():
		p.park(e)
	case e.Heads():
		p.makeReady(e)
		p.schedule()
	}
}
