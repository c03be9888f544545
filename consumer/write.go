package consumer

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer/internal/retryroom"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/internal/moveheader"
	"github.com/mulligan/mulligan/internal/refusal"
)

// outgoing is a decision whose writes are with the broker, and the receipt of its
// copy. It is all that a moved message still needs. Many thousands can be in flight,
// so it is kept to two cache lines: at twice that size, moves are a tenth slower.
type outgoing struct {
	p    *partition
	e    *entry
	step *stepInfo

	notes   *note // the first to write
	pending int   // notes that the broker has not answered
	extra   *outgoingExtra

	// All that is needed to take the decision up again.
	history packedHistory
	err     error // the handler's
	wait    time.Duration
}

// outgoingExtra is what most decisions do not have.
type outgoingExtra struct {
	ctx context.Context // what the monitor kept
	was replaced        // in the copy

	moreCounts []int // that did not fit in the packedHistory

	dropped      []string // the headers that the copy had no room for
	refusedNotes []int
	noteFault    error // of the last of those
}

// more returns o.extra, to be written to.
func (o *outgoing) more() *outgoingExtra {
	if o.extra == nil {
		o.extra = new(outgoingExtra)
	}
	return o.extra
}

// context returns what the monitor kept, or nil.
func (o *outgoing) context() context.Context {
	if o.extra == nil {
		return nil
	}
	return o.extra.ctx
}

var outgoings = sync.Pool{New: func() any { return new(outgoing) }}

// note is a notification to write.
type note struct {
	msg   broker.Message
	index int // in the step's Notifications
	was   replaced
	next  *note
}

// noteReceipt follows the write of a notification.
type noteReceipt struct {
	*outgoing
	index int
	was   replaced
}

// firstNoteReceipt is the usual noteReceipt, with index 0 and nothing replaced. As
// one pointer, it needs no allocation.
type firstNoteReceipt struct{ o *outgoing }

func (r firstNoteReceipt) Done(err error) { noteReceipt{outgoing: r.o}.Done(err) }

func (firstNoteReceipt) Shrink(m broker.Message) (broker.Message, bool) { return m, false }

// send writes moved, if it is not nil, and then the notes.
func (t *trouble) send(moved *broker.Message, dr *draft) {
	p, d := t.p, &t.e.Value
	o := outgoings.Get().(*outgoing)
	history, moreCounts := t.pack()
	*o = outgoing{p: p, e: t.e, step: &d.route.steps[t.decision.Number-1], notes: dr.notes, history: history, err: t.err, wait: t.decision.Wait}
	d.outgoing, d.state = o, writing

	size := outgoingSize
	if t.ctx != nil || dr.was != nil || moreCounts != nil {
		o.extra = &outgoingExtra{ctx: t.ctx, was: dr.was, moreCounts: moreCounts}
		size += keptSize + dr.was.size()
	}
	for n := dr.notes; n != nil; n = n.next {
		size += messageSize + 2*n.msg.Size()
	}
	if moved != nil {
		size += moved.Size()
		p.write(d, o.step.outlet, *moved, o)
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

func (o *outgoing) failures() int { return int(o.history.failures) }

func (o *outgoing) writeNotes() {
	for n := o.notes; n != nil; n = n.next {
		var receipt broker.Receipt = firstNoteReceipt{o}
		if n.index > 0 || n.was != nil {
			receipt = noteReceipt{o, n.index, n.was}
		}
		o.pending++
		o.p.write(&o.e.Value, o.step.noteOutlets[n.index], n.msg, receipt)
	}
	o.notes = nil
}

// write writes m on account of d.
func (p *partition) write(d *delivery, outlet int, m broker.Message, r broker.Receipt) {
	if p.sealed {
		return
	}
	if room := p.g.rooms.Named(m.Topic); room == nil || outlet != own {
		p.g.writers[outlet].Write(m, r)
	} else if !room.Write(m, r, retryroom.Source{Topic: p.room, Offset: d.msg.Offset}) {
		return
	}
	p.writes++
}

// abandoned reports whether a write has failed only because the drain cut it off.
func (p *partition) abandoned(err error) bool {
	return errors.Is(err, retryroom.ErrClosed) || p.sealed && errors.Is(err, broker.ErrClosed)
}

// Done takes the partition's lock, and goes on from the write of the copy.
func (o *outgoing) Done(err error) {
	p, topic := o.p, o.step.Topic
	p.mu.Lock()
	defer p.unlock()
	p.writes--
	switch {
	case err == nil:
		o.report(Moved, topic, nil)
		if o.extra != nil && o.extra.dropped != nil {
			o.report(HeadersDropped, topic, ownErrorf("the copy had no room for %s; raise the size limit of %q", strings.Join(o.extra.dropped, ", "), topic))
		}
		if o.writeNotes(); o.pending == 0 {
			o.finish()
		}
	case refusal.OfMessage(err):
		o.copyRefused(o.writeError(topic, err))
	default:
		o.stop(topic, err)
	}
}

// Done takes the partition's lock, and goes on from the write of a notification.
func (r noteReceipt) Done(err error) {
	o, p := r.outgoing, r.p
	topic := o.step.Notifications[r.index].Topic
	p.mu.Lock()
	defer p.unlock()
	p.writes--
	switch {
	case err == nil:
		o.report(Published, topic, nil)
	case refusal.OfMessage(err) && o.step.Action != errorpolicy.ActionStop:
		x := o.more()
		x.refusedNotes, x.noteFault = append(x.refusedNotes, r.index), o.writeError(topic, err)
	default:
		o.stop(topic, err)
		return
	}
	switch o.pending--; {
	case o.pending > 0:
	case o.extra != nil && o.extra.refusedNotes != nil:
		o.notesRefused()
	default:
		o.finish()
	}
}

func (o *outgoing) report(kind EventKind, topic string, err error) {
	if p := o.p; p.g.report.wants(kind) {
		p.events = append(p.events, Event{Kind: kind, Message: o.e.Value.msg, Topic: topic, Err: err, Attempts: o.failures(), ctx: o.context()})
	}
}

// finish ends a decision whose writes are all confirmed.
func (o *outgoing) finish() {
	p, e := o.p, o.e
	e.Value.outgoing = nil
	outgoings.Put(o)
	if e.Left() {
		p.settle(e)
	} else {
		e.Value.trouble.conclude()
		p.refill()
	}
	p.schedule()
}

func (o *outgoing) writeError(topic string, err error) error {
	return ownErrorf("%v cannot write to %q: %w", o.step, topic, err)
}

// undo returns the message's trouble, with the decision still to be carried out.
func (o *outgoing) undo() *trouble {
	t := o.p.troubleOf(o.e)
	t.unpack(o.history, o.more().moreCounts)
	t.decision = errorpolicy.Decision{Step: o.step.Step, Count: t.attempts.Steps[o.step.Number-1], Wait: o.wait}
	t.err, t.ctx, t.undone = o.err, o.context(), true
	o.e.Value.outgoing, o.e.Value.state = nil, dropped
	return t
}

// copyRefused blocks the message. If the copy was to come back for another try, a
// later move gets the message first.
func (o *outgoing) copyRefused(fault error) {
	t, topic := o.undo(), o.step.Topic
	block := func() {
		t.recordRefusal()
		t.block(WriteRefused, topic, fault, t.nextBlockedWait(blockedBackoff))
	}
	switch {
	case o.p.g.live.Err() != nil:
	case o.step.returns:
		t.escalation = &escalation{reason: fault, otherwise: block}
		o.p.makeReady(o.e)
		o.p.schedule()
	default:
		block()
	}
}

// notesRefused blocks the message. Its copy, if it has one, is stored, and neither
// this owner nor the next writes that again.
func (o *outgoing) notesRefused() {
	p, t := o.p, o.undo()
	t.unsent, t.copied = o.extra.refusedNotes, t.copied || o.step.Action == errorpolicy.ActionMove
	t.recordRefusal()
	if p.g.live.Err() == nil {
		t.block(WriteRefused, o.step.Notifications[t.unsent[len(t.unsent)-1]].Topic, o.extra.noteFault, t.nextBlockedWait(blockedBackoff))
	}
}

// recordRefusal has the ledger tell the next owner of the refusal, so that it lets no
// message overtake this one, and writes no second copy.
func (t *trouble) recordRefusal() {
	offset := t.e.Value.msg.Offset
	if copied, known := t.p.refused[offset]; !known || copied != t.copied {
		t.p.refused[offset] = t.copied
		t.p.g.committer.wake.Send()
	}
}

// stop stops the consumer over a write that no message could make.
func (o *outgoing) stop(topic string, err error) {
	switch {
	case o.step.Action == errorpolicy.ActionStop:
		o.p.g.amend(fmt.Errorf("%v did not publish to %q: %w", o.step, topic, err))
	case !o.p.abandoned(err):
		err = o.writeError(topic, err)
		o.p.stopAt(o.e, o.failures(), errors.Join(err, o.err), err.Error())
	}
}

// Shrink gives up the failure's description, then the trace, then all but the
// origin, and last of all that. A copy that comes back to its route keeps its
// counts, or it would be moved without end.
func (o *outgoing) Shrink(m broker.Message) (broker.Message, bool) {
	o.p.mu.Lock()
	defer o.p.unlock()
	smaller, dropped := moveheader.DropDetail(m)
	ok := dropped != ""
	if !ok {
		smaller, ok = o.more().was.restore(m)
		dropped = "the trace context"
	}
	if !ok && !o.step.returns {
		smaller, ok = moveheader.Shorten(m, o.p.g.cfg.MessageIDHeader)
		dropped = "the full move headers"
	}
	if !ok {
		smaller, ok = moveheader.Strip(m, &o.e.Value.msg, o.p.g.cfg.MessageIDHeader)
		dropped = "its origin (a redrive needs --to)"
	}
	if ok {
		o.more().dropped = append(o.more().dropped, dropped)
	}
	return smaller, ok
}

func (r noteReceipt) Shrink(m broker.Message) (broker.Message, bool) { return r.was.restore(m) }
