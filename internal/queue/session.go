package queue

import (
	"context"
	"time"
	"unsafe"

	"github.com/mulligan/mulligan/broker"
)

// quietAnswer is how often fetches are answered that have no messages.
const quietAnswer = 3 * time.Second

// session is the consumer's side of an inbox.
type session[Tag any] struct{ *Inbox[Tag] }

var _ broker.Windowed = session[int]{}

type fetch struct {
	offset   int64
	maxBytes int
	deliver  func(broker.Fetched)
}

func (s session[Tag]) Context() context.Context { return s.live }

func (s session[Tag]) Ack(claim int, offset int64) { s.settle(claim, offset) }

func (s session[Tag]) Commit(ctx context.Context, _ []broker.Commit) error { return s.flush(ctx) }

func (s session[Tag]) Fetch(claim int, offset int64, maxBytes int, deliver func(broker.Fetched)) {
	s.mu.Lock()
	t := &s.trays[claim]
	t.fetch = &fetch{max(offset, 0), maxBytes, deliver}
	due := t.due()
	s.mu.Unlock()
	if due {
		wake(s.toDeliver)
	}
}

func (t *tray[Tag]) due() bool {
	return t.fetch != nil && (!t.answered || t.fetch.maxBytes == 0 || t.fetch.offset < t.next)
}

// keepDelivering answers fetches until the session or the connection ends.
func (in *Inbox[Tag]) keepDelivering() {
	quiet := time.NewTicker(quietAnswer)
	defer quiet.Stop()
	for {
		anyway := false
		select {
		case <-in.live.Done():
			return
		case <-in.linked.Done():
			return
		case <-in.toDeliver:
		case <-quiet.C:
			anyway = true
		}
		for claim := range in.trays {
			if f, batch := in.answer(claim, anyway); f != nil {
				f.deliver(batch)
			}
		}
	}
}

func (in *Inbox[Tag]) answer(claim int, anyway bool) (*fetch, broker.Fetched) {
	in.mu.Lock()
	defer in.mu.Unlock()
	t := &in.trays[claim]
	f := t.fetch
	if f == nil || !anyway && !t.due() {
		return nil, broker.Fetched{}
	}
	t.fetch, t.answered = nil, true
	batch := broker.Fetched{From: f.offset, Next: f.offset, End: t.next}
	if f.maxBytes == 0 {
		return f, batch
	}
	batch.Next = max(f.offset, t.next)
	var chosen []*item[Tag]
	for _, it := range t.from(f.offset) {
		if it.settled {
			continue
		}
		size := it.message.Size() + int(unsafe.Sizeof(*it))
		if len(chosen) > 0 && batch.Bytes+size > f.maxBytes {
			batch.Next = it.offset
			break
		}
		chosen, batch.Bytes = append(chosen, it), batch.Bytes+size
	}
	if len(chosen) > 0 {
		batch.Messages = &cursor[Tag]{chosen}
	}
	return f, batch
}

// cursor needs no lock: only its reader can settle what it has left.
type cursor[Tag any] struct{ left []*item[Tag] }

func (c *cursor[Tag]) Next(m *broker.Message) (bool, error) {
	if len(c.left) == 0 {
		return false, nil
	}
	*m, c.left = c.left[0].message, c.left[1:]
	return true, nil
}
