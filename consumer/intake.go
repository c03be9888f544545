package consumer

import (
	"cmp"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/internal/lanes"
	"github.com/mulligan/mulligan/internal/ledger"
	"github.com/mulligan/mulligan/internal/moveheader"
)

// scanLimit is how many messages one look for work may read without finding any
// to run, before it lets go of the lock. While a call is running, the next look
// comes after scanRest.
const (
	scanLimit = 1024
	scanRest  = 2 * time.Millisecond
)

// take returns a message that may run now, or nil.
func (p *partition) take() *entry {
	newFirst := p.newFirst
	p.newFirst = false
	for range scanLimit {
		var e *entry
		switch {
		case p.chores.Peek() != nil:
			return p.chores.Pop()
		case p.shut && !p.readsAhead():
			return nil
		case !p.shut && p.ready.Peek() != nil && (!newFirst || !p.readable()):
			if e = p.ready.Pop(); !e.Heads() && e.Value.batch == nil {
				e.Value.state = queued // a blocked message has come back ahead of it
				continue
			}
		case p.readable():
			var ahead *entry
			if e, ahead = p.read(); e == nil {
				continue
			} else if ahead != nil {
				p.charge(&e.Value, entrySize)
				p.follow(ahead)
				continue
			}
		default:
			b := p.pressed()
			if b == nil {
				return nil
			}
			p.dispatch(b)
			continue
		}
		switch {
		case p.defers(e):
		case p.shut:
			p.keep(e, 0)
			p.makeReady(e)
		case !p.gathers(e):
			return e
		}
	}
	if p.calls > 0 && p.scanRest == nil && p.ready.Peek() == nil {
		// A hot key's own worker reads faster without another queueing up for it.
		p.scanRest = time.AfterFunc(scanRest, func() {
			p.mu.Lock()
			defer p.unlock()
			p.scanRest = nil
			p.schedule()
		})
	}
	return nil
}

// worthReading reports whether one more worker should come and read.
func (p *partition) worthReading() bool {
	return p.readable() && (p.scanRest == nil || p.calls == 0)
}

// readsAhead reports whether to read although no call may start. Retention would take
// the copies in a retry topic, and only those that are read can be written again.
func (p *partition) readsAhead() bool {
	return p.topic.source == nil && p.g.acker == nil && p.readable()
}

// readable reports whether the next fetched message may be read.
func (p *partition) readable() bool {
	last := p.entries.LastOfWhole()
	return len(p.chunks) > 0 && !p.full && !p.unguarded && !p.ledgerFull && (last == nil || last.Value.batch.openTo(last))
}

// read adds the next fetched message to its lane, and returns it with the entry
// ahead of it there. It returns nil if it met anything else.
func (p *partition) read() (e, ahead *entry) {
	c := p.chunks[0]
	e = p.entries.New()
	d := &e.Value
	ok, err := c.messages.Next(&d.msg)
	if ok && p.room != nil {
		p.room.Read(&d.msg)
		p.roomChanged()
	}
	switch {
	case err != nil:
		p.abort(err)
	case !ok:
		p.position = c.next
		p.retire()
		p.refill()
	case p.inherited.Finished(d.msg.Offset, d.msg.Key):
		p.position = d.msg.Offset + 1
	case p.address(e, c):
		p.position = d.msg.Offset + 1
		d.chunk, d.readAt = c, p.now
		if t := d.trouble; t != nil {
			d.readAt = max(d.readAt, t.due.Unix()) // a copy does not age until it is due
		}
		c.pins++
		return e, p.entries.Add(e)
	}
	p.entries.Discard(e)
	return nil, nil
}

// abort stops the consumer at the partition's position.
func (p *partition) abort(err error) {
	p.g.stop(err)
	p.dropUnread()
}

// address gives e, which is read from c, its route and lane, and reports whether
// it is to be handled.
func (p *partition) address(e *entry, c *chunk) bool {
	d, order := &e.Value, p.order
	d.route = p.topic.usual()
	if moveheader.MayBeMoved(&d.msg) && p.isCopy(d) {
		if !p.addressCopy(e, c) {
			return false
		}
		switch t := d.trouble; {
		case t == nil:
		case t.noRoute:
			order = Unordered // it must not hold this consumer's own copies
		case order == ByPartition:
			order = ByKey // it has given up its place, so it must not hold the partition
		}
	}
	p.passedOver.tookOne = true
	if d.msg.Partition == broker.NoPartition {
		d.msg, d.identifiedByBytes = d.msg.WithNaming(p.naming), true
		// One with the same id and payload may have followed another route.
		if attempts, ok := p.g.orphans.Adopt(d.msg); ok && len(attempts.Steps) == len(d.route.steps) {
			p.troubleOf(e).attempts = attempts
			d.msg = d.msg.WithAttempt(attempts.Failures + 1)
		}
	}
	if p.guard.Strikes(d.msg.Offset) >= crashStrikes && !d.blocked {
		p.troubleOf(e).verdict = errorpolicy.Unrecoverable(ErrCrashed)
	}
	if len(p.refused) > 0 && p.refused[d.msg.Offset] {
		p.troubleOf(e).copied = true
	}

	switch {
	case order == ByPartition:
		e.Lane.Kind = lanes.Whole
	case order == ByKey && d.msg.Key != nil:
		e.Lane = lanes.Lane{Kind: lanes.Keyed, Key: ledger.Hash(d.msg.Key)}
	}
	return true
}

// isCopy reports whether d is a moved copy, and readies it if so.
func (p *partition) isCopy(d *delivery) bool {
	moveheader.Expand(&d.msg, p.g.cfg.MessageIDHeader)
	if !d.msg.Moved() {
		moveheader.DropInheritedID(&d.msg, p.g.cfg.MessageIDHeader)
		return false
	}
	d.msg, d.identifiedByBytes = d.msg.WithAttempt(d.msg.Attempt()), true
	return true
}

// addressCopy gives a moved copy its route and due time, and reports whether it is
// for this group.
func (p *partition) addressCopy(e *entry, c *chunk) bool {
	d := &e.Value
	a := moveheader.AddressOf(&d.msg)
	if a.Group == "" && !p.redrivenToRetryTopic(&d.msg) {
		d.route = cmp.Or(p.g.routeOfOrigin(p.topic, a), d.route)
		return true
	}
	r := p.g.routeOf(p.topic, a)
	if a.Group == "" && r == nil { // it is for the group that failed, if that has the route
		a.Group = cmp.Or(d.msg.Headers.Get(broker.HeaderSourceGroup), p.g.cfg.Group)
	}
	if a.Group != "" && a.Group != p.g.cfg.Group && !p.g.stranded.HandlesAsOwn(a.Group, d.msg.Topic, !a.Due.IsZero()) {
		p.passOver(&d.msg, a)
		return false
	}
	d.route = cmp.Or(r, d.route)
	if !a.Due.IsZero() {
		p.troubleOf(e).timeCopy(a.Due, c.notBefore)
	}
	if r == nil {
		t := p.troubleOf(e)
		t.noRoute, t.err = true, errorpolicy.Unrecoverable(ownErrorf(
			"the copy at %v belongs to the route of topic %q, which this consumer does not have; add that route, or give each service its own group and retry topic", d.msg.Position(), a.Route))
		t.markBlocked(RouteMissing, "", t.err)
	}
	return true
}

// redrivenToRetryTopic reports whether m is a letter with a known origin that an
// operator sent to a retry topic. It runs only on the route of that origin.
func (p *partition) redrivenToRetryTopic(m *broker.Message) bool {
	_, failedSince := m.Headers.Lookup(broker.HeaderFailedAttempts)
	return p.topic.source == nil && !failedSince && m.Headers.Get(broker.HeaderRedriveCount) != "" && m.Headers.Get(broker.HeaderSourceTopic) != ""
}

// defers makes e, which heads its lane, wait if it may not run yet.
func (p *partition) defers(e *entry) bool {
	if t := e.Value.trouble; t != nil {
		switch waits := t.waitsAsCopy(); {
		case (waits || t.noLaterMove || p.g.callsStopped()) && e.Value.batch == nil && t.mustRenew():
			t.renew()
			return true
		case t.noRoute:
			p.park(e)
			return true
		case waits:
			p.wait(e, time.Until(t.due))
			p.roomChanged()
			return true
		case !t.early:
			t.due = time.Time{}
		}
	}
	if p.hasStrays {
		p.hasStrays = p.g.strays.any()
		if t := p.troubleOf(e); p.g.strays.block(p, e, func() { t.wake() }) {
			p.park(e)
			return true
		}
	}
	return false
}
