package consumer

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/errorpolicy"
)

// copyReceipt follows the write of a moved copy.
type copyReceipt trouble

// noteReceipt follows the write of a notification.
type noteReceipt struct {
	*trouble
	topic string
}

func (t *trouble) stamp() broker.Message {
	source := &t.e.Value.msg
	return t.p.stamper.Stamp(&t.move, source, cmp.Or(t.payload, source))
}

func (t *trouble) writeCopy() {
	m := t.stamp()
	size := m.Size() + outgoingSize
	if t.payload != nil {
		size *= 2
	}
	for _, note := range t.notes {
		size += note.Size()
	}
	t.write(m, (*copyReceipt)(t))
	t.p.keep(t.e, size)
}

// writeNotes sends the decision's notifications, or concludes if it has none.
func (t *trouble) writeNotes() {
	if t.outgoing == nil || len(t.notes) == 0 {
		t.conclude()
		return
	}
	t.unsent = len(t.notes)
	size := 0
	for _, note := range t.notes {
		t.write(note, noteReceipt{t, note.Topic})
		size += note.Size()
	}
	clear(t.notes)
	t.notes = t.notes[:0]
	if t.e.Value.trouble.charged {
		size = 0 // once is enough, however often a Retry publishes
	}
	t.p.keep(t.e, size)
}

func (t *trouble) write(m broker.Message, r broker.Receipt) {
	t.e.Value.state = writing
	if !t.p.sealed {
		t.p.writes++
		t.p.g.writer.Write(m, r)
	}
}

// written takes the partition's lock, and calls next if the write is confirmed.
func (t *trouble) written(kind EventKind, topic string, err error, next func()) {
	p := t.p
	p.mu.Lock()
	defer p.unlock()
	p.writes--
	switch {
	case err == nil:
		if p.g.report.wants(kind) {
			p.events = append(p.events, Event{Kind: kind, Message: t.e.Value.msg, Topic: topic, Attempts: t.attempts.Failures, Decision: t.decision})
		}
		next()
		p.schedule()
	case t.decision.Action == errorpolicy.ActionStop:
		p.g.amend(fmt.Errorf("%v did not publish to %q: %w", t.decision.Step, topic, err))
	case !p.sealed || !errors.Is(err, broker.ErrClosed):
		err = fmt.Errorf("%v cannot write to %q: %w", t.decision.Step, topic, err)
		t.giveUp(err, err.Error())
	}
}

func (r *copyReceipt) Shrink() (broker.Message, bool) {
	t := (*trouble)(r)
	t.p.mu.Lock()
	defer t.p.unlock()
	if !t.move.Shed() {
		return broker.Message{}, false
	}
	return t.stamp().Clone(), true
}

func (r *copyReceipt) Done(err error) {
	t := (*trouble)(r)
	t.written(Moved, t.move.To, err, t.writeNotes)
}

func (noteReceipt) Shrink() (broker.Message, bool) { return broker.Message{}, false }

func (r noteReceipt) Done(err error) {
	r.written(Published, r.topic, err, func() {
		if r.unsent--; r.unsent == 0 {
			r.conclude()
		}
	})
}
