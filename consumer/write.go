package consumer

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/internal/moveheader"
)

// outgoing is a decision whose writes are with the broker, and the receipt of its
// copy. It is all that a moved message still needs, and small, as many thousands
// can be in flight.
type outgoing struct {
	p *partition
	e *entry

	step     *errorpolicy.Step
	err      error // the handler's
	attempts int

	ctx context.Context // what the monitor kept
	was replaced        // in the copy

	notes  []note
	unsent int // notes that the broker has not confirmed
}

var outgoings = sync.Pool{New: func() any { return new(outgoing) }}

// note is a notification to write.
type note struct {
	broker.Message
	outlet int
	was    replaced
}

// noteReceipt follows the write of a notification.
type noteReceipt struct {
	*outgoing
	topic string
	was   replaced
}

// send writes moved, if it is not nil, and then the notes.
func (t *trouble) send(moved *broker.Message, dr *draft) {
	p, d, notes := t.p, &t.e.Value, dr.notes
	o := outgoings.Get().(*outgoing)
	*o = outgoing{p: p, e: t.e, step: t.decision.Step, err: t.err, attempts: t.attempts.Failures, ctx: t.ctx, was: dr.was, notes: notes}
	d.outgoing, d.state = o, writing

	size := outgoingSize
	if t.ctx != nil {
		size += keptSize + dr.was.size()
	}
	for i := range notes {
		size += messageSize + 2*notes[i].Size()
	}
	if moved != nil {
		size += moved.Size()
		o.write(d.route.steps[o.step.Number-1].outlet, *moved, o)
	} else {
		o.writeNotes()
	}
	switch {
	case t.e.Left(): // the chain is done with it
		d.trouble = nil
		t.recycle()
		// In a run of failures the fetch buffer is in use anyway.
		if d.msg.Offset != p.lastSent+1 {
			p.copyOut(d)
		}
		p.lastSent = d.msg.Offset
		p.charge(d, entrySize+size)
	case !t.charged: // once is enough, however often a Retry publishes
		p.keep(t.e, size)
	}
}

func (o *outgoing) writeNotes() {
	o.unsent = len(o.notes)
	for _, n := range o.notes {
		o.write(n.outlet, n.Message, noteReceipt{o, n.Topic, n.was})
	}
	o.notes = nil
}

func (o *outgoing) write(outlet int, m broker.Message, r broker.Receipt) {
	if !o.p.sealed {
		o.p.writes++
		o.p.g.writers[outlet].Write(m, r)
	}
}

// written takes the partition's lock, and goes on from the end of a write.
func (o *outgoing) written(kind EventKind, topic string, err error) {
	p, e := o.p, o.e
	p.mu.Lock()
	defer p.unlock()
	p.writes--
	if err != nil {
		o.refused(topic, err)
		return
	}
	if p.g.report.wants(kind) {
		p.events = append(p.events, Event{Kind: kind, Message: e.Value.msg, Topic: topic, Attempts: o.attempts, ctx: o.ctx})
	}
	if kind == Moved {
		o.writeNotes()
	} else {
		o.unsent--
	}
	if o.unsent > 0 {
		return
	}
	*o, e.Value.outgoing = outgoing{}, nil
	outgoings.Put(o)
	if e.Left() {
		p.settle(e)
	} else {
		e.Value.trouble.conclude()
	}
	p.schedule()
}

// refused stops the consumer. A write that cannot succeed never falls through to
// a later policy, which might be a Skip.
func (o *outgoing) refused(topic string, err error) {
	switch {
	case o.step.Action == errorpolicy.ActionStop:
		o.p.g.amend(fmt.Errorf("%v did not publish to %q: %w", o.step, topic, err))
	case !o.p.sealed || !errors.Is(err, broker.ErrClosed):
		err = fmt.Errorf("%v cannot write to %q: %w", o.step, topic, err)
		o.p.stopAt(o.e, o.attempts, errors.Join(err, o.err), err.Error())
	}
}

func (o *outgoing) Shrink(m broker.Message) (broker.Message, bool) {
	o.p.mu.Lock()
	defer o.p.unlock()
	// The trace goes after the failure's description, and before the copy's history.
	if _, described := m.Headers.Lookup(broker.HeaderFailureType); !described {
		if smaller, ok := o.was.restore(m); ok {
			return smaller, true
		}
	}
	if smaller, dropped := moveheader.DropDetail(m); dropped != "" || moveheader.MayBeAddressed(&m) {
		return smaller, dropped != ""
	}
	return moveheader.Shorten(m, o.p.g.cfg.MessageIDHeader)
}

func (o *outgoing) Done(err error) { o.written(Moved, o.step.Topic, err) }

func (r noteReceipt) Shrink(m broker.Message) (broker.Message, bool) { return r.was.restore(m) }

func (r noteReceipt) Done(err error) { r.written(Published, r.topic, err) }
