package consumer

import (
	"cmp"
	"time"

	"github.com/mulligan/mulligan/broker"
)

// A message is near retention once it has used nine tenths of its topic's time or
// size. If it is waiting after a failure then, it is escalated.

var errNearRetention = ownErrorf("its topic's retention would delete it while it waits")

// sizeLimit estimates which offsets are near a partition's size limit.
type sizeLimit struct {
	bytes, offsets int64 // fetched so far

	near    int64 // the offsets below this are
	rearmed int64 // the waits of those below this allow for that
}

func (s *sizeLimit) fetched(b broker.Fetched, limit int64) {
	if s.bytes, s.offsets = s.bytes+int64(b.StoredBytes), s.offsets+b.Next-b.From; limit == 0 || s.bytes == 0 {
		return
	}
	if kept := 0.9 * float64(limit) * float64(s.offsets) / float64(s.bytes); kept < float64(b.End) {
		s.near = max(s.near, b.End-int64(kept))
	}
}

// nearRetention returns when d is near retention, or the zero time if that is not in sight.
func (p *partition) nearRetention(d *delivery) time.Time {
	switch {
	case d.msg.Offset < p.sizeLimit.near:
		return time.Unix(d.readAt, 0)
	case p.claim.Retention == 0 || d.msg.Time.IsZero():
		return time.Time{}
	}
	return d.msg.Time.Add(p.claim.Retention / 10 * 9)
}

// farFromRetention rules out nearly every wait, without reading the clock.
func (p *partition) farFromRetention(d *delivery, wait time.Duration) bool {
	const slack = 60 // seconds by which p.now may be old
	left := d.msg.Time.Unix() + int64(p.claim.Retention/10*9/time.Second) - p.now
	return d.msg.Offset >= p.sizeLimit.near && (p.claim.Retention == 0 || left > int64(wait/time.Second)+slack)
}

// rearmWaits has the messages that have come near the size limit during their wait
// escalated. Unlike the time limit, that cannot be foreseen.
func (p *partition) rearmWaits() {
	s := &p.sizeLimit
	if s.rearmed == s.near {
		return
	}
	for e := range p.entries.All() {
		d := &e.Value
		if d.msg.Offset >= s.near {
			break
		}
		if d.msg.Offset < s.rearmed || d.state != waiting || d.batch != nil || d.blocked || d.trouble.decision.Step == nil {
			continue
		}
		if t := d.trouble; t.held() {
			t.awaitRelease()
		} else if !t.nextTry.IsZero() {
			t.awaitRetry(time.Until(cmp.Or(t.laterTry, t.nextTry)))
		}
	}
	s.rearmed = s.near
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
	if earliest := time.Unix(d.readAt, 0).Add(min(cmp.Or(p.claim.Retention/100, time.Minute), time.Minute)); earliest.After(at) {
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
		reason:      errNearRetention,
		retryTopics: true,
		otherwise:   otherwise,
	}
	t.p.wait(t.e, wait)
}

// awaitRetry has t wait for its next call, unless retention comes first.
func (t *trouble) awaitRetry(wait time.Duration) {
	p, e := t.p, t.e
	if p.farFromRetention(&e.Value, wait) {
		p.wait(e, wait)
		return
	}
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
