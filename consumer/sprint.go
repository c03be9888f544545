package consumer

import (
	"sync/atomic"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/lanes"
	"github.com/mulligan/mulligan/internal/moveheader"
	"github.com/mulligan/mulligan/internal/workers"
)

// sprint is a worker going through a chunk without the lock. While its entry
// holds the whole partition nobody else can read on, so that one entry can stand
// for each healthy message in turn. Anything else ends the sprint, and takes the
// usual way.
type sprint struct {
	entry  *entry       // nil unless one is under way
	offset atomic.Int64 // of the message that entry stands for now
	millis atomic.Int64 // its Time
	halted atomic.Bool  // a blocked message has come back ahead of entry

	// The worker's own.
	cursor        broker.Cursor
	turn          workers.Turn
	current, next *broker.Message
	messages      [2]broker.Message
}

// maySprint starts a sprint from e, which a worker has just taken, if nothing
// but the handler has a say in the messages after it.
func (p *partition) maySprint(e *entry, turn workers.Turn) bool {
	d := &e.Value
	if e.Lane.Kind != lanes.Whole || p.failing || d.trouble != nil || d.identifiedByBytes || d.batch != nil || d.route != p.topic.usual() || d.route.Handler == nil ||
		d.chunk == nil || d.chunk.messages == nil || e.Behind() != nil || !p.g.gate.idle || p.hasStrays || p.g.report.monitor != nil ||
		p.inherited != nil && p.position < p.inherited.Mark {
		return false
	}
	if r, ok := d.chunk.messages.(*replay); ok && r.first == nil {
		d.chunk.messages = r.rest
	}
	s := &p.sprint
	s.entry, s.cursor, s.turn = e, d.chunk.messages, turn
	s.messages[0], s.current, s.next = d.msg, &s.messages[0], &s.messages[1]
	s.halted.Store(false)
	s.offset.Store(d.msg.Offset)
	s.millis.Store(d.msg.Time.UnixMilli())
	return true
}

// catchUp shows whoever holds mu how far a sprint has got.
func (p *partition) catchUp() {
	if e := p.sprint.entry; e != nil {
		m := &e.Value.msg
		if offset := p.sprint.offset.Load(); offset != m.Offset {
			*m = broker.Message{Topic: m.Topic, Partition: m.Partition, Offset: offset, Time: time.UnixMilli(p.sprint.millis.Load())}
			p.position, e.Value.readAt = offset+1, p.now
		}
	}
}

// runSprint runs without mu. It calls the handler on one message after another,
// and returns the result for the last, which the entry is then.
func (p *partition) runSprint(handler Handler) (late bool, err error) {
	s, g := &p.sprint, p.g
	var unread broker.Cursor
	defer func() { p.endSprint(unread) }() // also if the handler panics
	for {
		if g.checksBytes {
			late, err = p.callProtected(p.ctx, handler, s.current)
		} else {
			late, err = p.call(p.ctx, handler, s.current)
		}
		if err == nil && g.report.observer != nil {
			g.report.observe(&Event{Kind: Handled, Message: *s.current})
		}
		// From here to the next call, nothing may take time or end the goroutine.
		if err != nil || s.turn.Over() || !g.valve.Open() || g.live.Err() != nil {
			return late, err
		}
		more, readErr := s.cursor.Next(s.next)
		if readErr != nil || more && (moveheader.MayBeMoved(s.next) || s.halted.Load()) {
			unread = &replay{first: new(*s.next), err: readErr, rest: s.cursor}
		}
		if !more || unread != nil {
			return late, nil
		}
		s.current, s.next = s.next, s.current
		if millis := s.current.Time.UnixMilli(); millis != s.millis.Load() {
			s.millis.Store(millis)
		}
		s.offset.Store(s.current.Offset)
	}
}

// endSprint takes mu.
func (p *partition) endSprint(unread broker.Cursor) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := &p.sprint
	d := &s.entry.Value
	if !p.closed {
		p.catchUp()
		d.msg, p.position = *s.current, s.current.Offset+1
		if unread != nil {
			d.chunk.messages = unread
		}
	}
	s.entry, s.cursor, s.messages = nil, nil, [2]broker.Message{}
}

// replay is a cursor with one result put back.
type replay struct {
	first *broker.Message
	err   error
	rest  broker.Cursor
}

func (r *replay) Next(m *broker.Message) (bool, error) {
	if r.first == nil {
		return r.rest.Next(m)
	}
	*m, r.first = *r.first, nil
	return r.err == nil, r.err
}
