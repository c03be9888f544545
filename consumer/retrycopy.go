package consumer

import (
	"cmp"
	"errors"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/moveheader"
)

// assumedRetention is for a topic whose retention the broker does not tell.
const assumedRetention = 2 * time.Hour

// timeCopy works out, on our clock, when a retry copy is due, and when it must be
// written again so that retention does not take it. It was written after
// notBefore, if that is not zero.
func (t *trouble) timeCopy(due, notBefore time.Time) {
	p, m, now := t.p, &t.e.Value.msg, time.Now()
	wait, skew := moveheader.Wait(m, due, now, notBefore)
	if t.due = now.Add(wait); skew != nil && !p.saidSkew {
		p.saidSkew = true
		p.events = append(p.events, Event{Kind: ClockSkew, Topic: m.Topic, Err: skew})
	}

	written := cmp.Or(m.Time, now)
	if notBefore.After(written) { // or a broker's slow clock would have it written again without end
		written = notBefore
	}
	keep := p.claim.Retention
	if p.claim.RetentionUnknown {
		keep = assumedRetention
	}
	if keep > 0 {
		t.renewAt = written.Add(keep / 2) // the other half is for a consumer that is down
	}
}

// waitsAsCopy reports whether t is a copy that may not run yet.
func (t *trouble) waitsAsCopy() bool {
	return t.noRoute || !t.due.IsZero() && time.Now().Before(t.due)
}

// awaitDue has a copy that may not run yet wait until it is due, or until it must
// be written again.
func (t *trouble) awaitDue() {
	p, e := t.p, t.e
	switch renews := !t.renewAt.IsZero() && (t.noRoute || t.renewAt.Before(t.due)); {
	case renews && t.mustRenew():
		t.renew()
	case renews:
		p.wait(e, time.Until(t.renewAt))
		t.laterTry = t.due
	case t.noRoute:
		p.park(e)
	default:
		p.wait(e, time.Until(t.due))
	}
}

func (t *trouble) mustRenew() bool {
	return !t.renewAt.IsZero() && !time.Now().Before(t.renewAt) && t.waitsAsCopy()
}

// renew writes the copy again, and those that wait behind it, which keeps the
// order of a key. Each is settled when its new copy is confirmed.
func (t *trouble) renew() {
	p := t.p
	for e := t.e; ; {
		d := &e.Value
		d.state = writing
		p.keep(e, 0)
		p.write(own, moveheader.WithDue(d.msg, d.trouble.due), renewal{d.trouble})
		if e = e.Behind(); e == nil || e.Value.state != queued || e.Value.trouble == nil || !e.Value.trouble.waitsAsCopy() {
			return
		}
	}
}

// renewal is the receipt of a copy that is written again.
type renewal struct{ *trouble }

func (renewal) Shrink(m broker.Message) (broker.Message, bool) {
	smaller, dropped := moveheader.DropDetail(m)
	return smaller, dropped != ""
}

func (r renewal) Done(err error) {
	t, p, e := r.trouble, r.p, r.e
	p.mu.Lock()
	defer p.unlock()
	p.writes--
	m := &e.Value.msg
	if err == nil {
		p.events = append(p.events, Event{Kind: Renewed, Message: *m, Topic: m.Topic})
		p.settle(e)
		p.refill()
		p.schedule()
		return
	}
	if p.sealed && errors.Is(err, broker.ErrClosed) {
		return
	}
	if err = ownErrorf("cannot write the retry copy to %q again before retention deletes it: %w", m.Topic, err); !refusesOneMessage(err) {
		p.stopAt(e, t.attempts.Failures, err, err.Error())
		return
	}
	p.events = append(p.events, Event{Kind: WriteRefused, Message: *m, Topic: m.Topic, Err: err})
	t.renewAt = time.Now().Add(t.nextBlockedWait(blockedBackoff))
	if e.Value.state = queued; e.Heads() {
		p.makeReady(e)
		p.schedule()
	}
}
