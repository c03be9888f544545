package consumer

import (
	"cmp"
	"time"

	"github.com/mulligan/mulligan/internal/lanes"
)

// Retention deletes a message whether it is settled or not. Before that, a retry copy
// that cannot run is written again, and a message that has failed is escalated.

const (
	// escalationMargin is how long before retention a message is escalated, unless a
	// tenth of the retention is less.
	escalationMargin = time.Hour

	// maxRetryTime is the most that a message gets for its retries if it is near
	// retention when it is read, as those are where a new group starts.
	maxRetryTime = time.Minute
)

var errNearRetention = ownErrorf("its topic's retention would delete it while it waits")

// within reports whether d is no further than margin from its topic's retention time,
// or is near the size limit. It reads no clock.
func (p *partition) within(margin time.Duration, d *delivery) bool {
	keep, written := p.claim.Retention, d.msg.Time
	return p.logSize.Near(d.msg.Offset) || keep > 0 && !written.IsZero() && p.now-written.Unix() >= int64((keep-margin)/time.Second)
}

func (p *partition) nearRetention(d *delivery) bool {
	return p.within(min(p.claim.Retention/10, escalationMargin), d)
}

// mustEscalate reports whether a message that has failed may wait no longer.
func (p *partition) mustEscalate(d *delivery) bool {
	if !p.nearRetention(d) {
		return false
	}
	// A partition that is one lane must get through all its bad messages in time, so
	// each gets half the time of the last, until the partition is clear of retention.
	retryTime := min(cmp.Or(p.claim.Retention/100, maxRetryTime), maxRetryTime) >> p.escalations
	return time.Since(time.Unix(d.readAt, 0)) >= retryTime
}

// mayEscalate reports whether d has a failure that a later move might accept.
func (d *delivery) mayEscalate() bool {
	t := d.trouble
	return t != nil && t.err != nil && !t.noRoute && !t.noLaterMove
}

// waitOrEscalate calls wait, which has t wait after a failure, unless retention is near.
func (t *trouble) waitOrEscalate(wait func()) {
	if t.p.mustEscalate(&t.e.Value) {
		t.escalateNow(wait)
	} else {
		wait()
	}
}

// escalateNow has a worker look for a later move. With none, a retry copy is written
// again, and any other message goes back to wait.
func (t *trouble) escalateNow(wait func()) {
	p, e := t.p, t.e
	if e.Lane.Kind == lanes.Whole {
		p.escalations = min(p.escalations+1, 63)
	}
	t.escalation = &escalation{reason: errNearRetention, nearRetention: true, otherwise: func() {
		t.noLaterMove = true
		wait()
	}}
	p.makeReady(e)
}

// guardAgainstRetention is the part of upkeep that looks at the oldest messages.
func (p *partition) guardAgainstRetention() {
	if p.g.live.Err() != nil {
		return
	}
	p.renewBySize = p.renewalGainsRoom()
	if first := p.entries.First(); first == nil && p.position >= p.end || first != nil && !p.nearRetention(&first.Value) {
		p.escalations = 0
	}
	var renew, escalate []*trouble
	for e := range p.entries.All() {
		d := &e.Value
		if d.msg.Offset >= p.lookedAt {
			break // it may be about to run
		}
		idle := d.state != running && d.state != writing && d.state != dropped
		mustRenew := idle && d.trouble != nil && d.trouble.mustRenew()
		if !mustRenew && !p.within(p.claim.Retention/2, d) && !p.claim.RetentionUnknown {
			break // a log is deleted from its start
		}
		if !idle {
			continue
		}
		if b := d.batch; b != nil && (mustRenew || (b.err != nil || d.mayEscalate()) && p.mustEscalate(d)) {
			p.dissolve(b)
		}
		switch t := d.trouble; {
		case d.batch != nil, t == nil, d.state == ready && d.isChore():
		case mustRenew:
			renew = append(renew, t)
		case d.state != queued && d.mayEscalate() && p.mustEscalate(d):
			escalate = append(escalate, t)
		}
	}
	if p.lookedAt = p.position; len(renew)+len(escalate) == 0 {
		return
	}

	for _, t := range renew {
		t.renew()
	}
	resumes := make([]func(), len(escalate))
	for i, t := range escalate {
		resumes[i] = t.interruptWait()
	}
	p.ready.RemoveFunc(func(e *entry) bool { return e.Value.state != ready })
	for i, t := range escalate {
		t.escalateNow(resumes[i])
	}
	p.shut = false // the copies that it has not read may be as old
	p.refill()
}

// renewalGainsRoom reports whether the oldest message is near the size limit, and the log
// after it has records that are not waiting. With none, renewal would go on for ever.
func (p *partition) renewalGainsRoom() bool {
	first := p.entries.First()
	if first == nil || !p.logSize.Near(first.Value.msg.Offset) {
		return false
	}
	others := p.end - first.Value.msg.Offset
	for range p.entries.All() {
		others--
	}
	return others > 0
}

// interruptWait ends whatever t is waiting for, and returns what takes that up again.
func (t *trouble) interruptWait() (resume func()) {
	p, e, d := t.p, t.e, &t.e.Value
	wasReady, nextTry, blocked, fault := d.state == ready, t.nextTry, d.blocked, d.fault
	t.stopTimer()
	d.state = queued
	return func() {
		switch d.blocked, d.fault = blocked, fault; {
		case wasReady:
			p.makeReady(e)
		case !nextTry.IsZero():
			p.wait(e, time.Until(nextTry))
		case t.held():
			p.park(e)
		default:
			t.standAside()
		}
	}
}

// dissolve ends a batch that is not running, so that each of its messages can be dealt
// with alone. Those that stay form new batches, when this one would have run.
func (p *partition) dissolve(b *batch) {
	if len(b.parts[0]) == 0 || b.leader().Value.state == running {
		return
	}
	p.seal(b)
	leader, pause := b.leader(), time.Duration(0)
	if leader.Value.state == ready {
		p.ready.Remove(leader)
	} else {
		leader.Value.trouble.stopTimer()
		pause = time.Until(leader.Value.trouble.nextTry)
	}
	p.breakUp(b, pause)
}

// breakUp takes every message out of b, and has those that head a lane wait for pause.
// If b has failed as a whole, that is now the failure of each.
func (p *partition) breakUp(b *batch, pause time.Duration) {
	for _, part := range b.parts {
		for _, e := range part {
			if e.Value.batch, e.Value.state = nil, queued; b.err != nil {
				p.troubleOf(e).err = b.err
			}
			if e.Heads() {
				p.wait(e, pause)
			}
		}
	}
	b.parts = nil
}

// restOrEscalate calls rest, which has b wait after it failed as a whole with err,
// unless retention is near. The batch then ends, and its first message is escalated.
func (p *partition) restOrEscalate(b *batch, err error, pause time.Duration, rest func()) {
	leader := b.leader()
	if b.err = err; !p.mustEscalate(&leader.Value) {
		rest()
		return
	}
	p.breakUp(b, max(pause, upkeepInterval))
	if t := leader.Value.trouble; leader.Value.state == waiting {
		t.escalateNow(t.interruptWait())
	}
}
