package record

import (
	"context"
	"errors"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/history"
)

// Broker returns b with its assignments, reads, writes, commits and
// acknowledgements noted.
func (r *Recorder) Broker(b broker.Broker) broker.Broker { return &watched{b, r, ""} }

// Via is Broker for one that is only written to. Its topics are noted as "name:topic".
func (r *Recorder) Via(name string, b broker.Broker) broker.Broker {
	return &watched{b, r, name + ":"}
}

type watched struct {
	broker.Broker
	r      *Recorder
	prefix string
}

func (w *watched) Subscribe(ctx context.Context, req broker.Request) (broker.Subscription, error) {
	sub, err := w.Broker.Subscribe(ctx, req)
	if err != nil {
		return nil, err
	}
	return &subscription{sub, w.r, req.Group}, nil
}

type subscription struct {
	broker.Subscription
	r     *Recorder
	group string
}

func (sub *subscription) Join(ctx context.Context) (broker.Session, error) {
	began := time.Now().UnixNano()
	inner, err := sub.Subscription.Join(ctx)
	if err != nil {
		return nil, err
	}
	r := sub.r
	r.mu.Lock()
	defer r.mu.Unlock()
	s := &session{Session: inner, r: r, group: sub.group, first: r.tenures + 1}
	for _, c := range inner.Claims() {
		r.tenures++
		r.Note(history.Event{Kind: history.Assigned, Tenure: r.tenures, Topic: c.Topic, Partition: c.Partition, Offset: c.Offset, Since: began})
	}
	if inner, ok := inner.(broker.Acker); ok {
		return acker{s, inner}, nil
	}
	return s, nil
}

type session struct {
	broker.Session
	r     *Recorder
	group string
	first int // the tenure of its first claim
}

func (s *session) Fetch(claim int, offset int64, maxBytes int, deliver func(broker.Fetched)) {
	s.Session.Fetch(claim, offset, maxBytes, func(b broker.Fetched) {
		if b.Messages != nil {
			b.Messages = &cursor{b.Messages, s, s.first + claim}
		}
		deliver(b)
	})
}

func (s *session) Commit(ctx context.Context, commits []broker.Commit) error {
	events := make([]history.Event, len(commits))
	for i, c := range commits {
		events[i] = history.Event{Kind: history.Committing, Tenure: s.first + c.Claim, Offset: c.Offset, Since: time.Now().UnixNano()}
	}
	s.r.Note(events...)
	err := s.Session.Commit(ctx, commits)
	for i := range events {
		events[i].Kind, events[i].Err = history.Committed, text(err)
	}
	s.r.Note(events...)
	return err
}

type acker struct {
	*session
	inner broker.Acker
}

func (a acker) Commit(ctx context.Context, commits []broker.Commit) error {
	return a.inner.Commit(ctx, commits)
}

func (a acker) Ack(claim int, offset int64) {
	a.r.Note(history.Event{Kind: history.Acked, Tenure: a.first + claim, Offset: offset, ID: -1})
	a.inner.Ack(claim, offset)
}

type cursor struct {
	broker.Cursor
	s      *session
	tenure int
}

func (c *cursor) Next(m *broker.Message) (bool, error) {
	*m = m.WithNative(nil) // the engine reuses m, and a broker need not clear this
	ok, err := c.Cursor.Next(m)
	if ok && err == nil {
		t := &tag{tenure: c.tenure, id: ID(*m), offset: m.Offset, native: m.Native()}
		ev := t.event(history.Read)
		ev.Record, ev.Since = recordOf(m, c.s.group), m.Time.UnixNano()
		c.s.r.Note(ev)
		*m = m.WithNative(t)
	}
	return ok, err
}

func (w *watched) NewWriter(notify func(broker.Notice)) broker.Writer {
	return writer{w.Broker.NewWriter(notify), w}
}

type writer struct {
	broker.Writer
	w *watched
}

func (w writer) Write(m broker.Message, r broker.Receipt) {
	t := tagOf(m)
	asked, answered := t.event(history.Publishing), t.event(history.Published)
	if !t.notification {
		asked.Kind, answered.Kind, asked.Record = history.Copying, history.Copied, recordOf(&m, "")
	}
	asked.Topic = w.w.prefix + m.Topic
	answered.Topic = asked.Topic
	w.w.r.Note(asked)
	w.Writer.Write(m.WithNative(t.native), &receipt{r, w.w.r, answered})
}

type receipt struct {
	broker.Receipt
	r      *Recorder
	answer history.Event
}

func (r *receipt) Done(err error) {
	r.answer.Err, r.answer.Refused = text(err), errors.Is(err, broker.ErrTooLarge) || errors.Is(err, broker.ErrInvalidMessage)
	r.r.Note(r.answer)
	r.Receipt.Done(err)
}
