package memory

import (
	"context"

	"github.com/mulligan/mulligan/broker"
)

// cursor yields copies of stored messages, so that a handler which writes to one
// cannot change what the broker holds. The copies of a fetch share two buffers.
type cursor struct {
	left    []broker.Message
	bytes   []byte
	headers broker.Headers
}

func newCursor(stored []broker.Message) *cursor {
	bytes, headers := 0, 0
	for i := range stored {
		m := &stored[i]
		bytes, headers = bytes+len(m.Key)+len(m.Value), headers+len(m.Headers)
		for _, h := range m.Headers {
			bytes += len(h.Value)
		}
	}
	return &cursor{stored, make([]byte, bytes), make(broker.Headers, headers)}
}

func (c *cursor) Next(m *broker.Message) (bool, error) {
	if len(c.left) == 0 {
		return false, nil
	}
	*m, c.left = c.left[0], c.left[1:]
	m.Key, m.Value, m.Headers = copyInto(&c.bytes, m.Key), copyInto(&c.bytes, m.Value), copyInto(&c.headers, m.Headers)
	for i := range m.Headers {
		m.Headers[i].Value = copyInto(&c.bytes, m.Headers[i].Value)
	}
	return true, nil
}

// copyInto takes room for a copy of s from the start of *free. Nil stays nil.
func copyInto[S ~[]E, E any](free *S, s S) S {
	if s == nil {
		return nil
	}
	n := copy(*free, s)
	s, *free = (*free)[:n:n], (*free)[n:]
	return s
}

// copyingSubscription makes the fetches of [Queues] yield copies.
type copyingSubscription struct{ broker.Subscription }

func (s copyingSubscription) Join(ctx context.Context) (broker.Session, error) {
	session, err := s.Subscription.Join(ctx)
	if err != nil {
		return nil, err
	}
	return copyingSession{session.(broker.Windowed)}, nil
}

type copyingSession struct{ broker.Windowed }

func (s copyingSession) Fetch(claim int, offset int64, maxBytes int, deliver func(broker.Fetched)) {
	s.Windowed.Fetch(claim, offset, maxBytes, func(f broker.Fetched) {
		if f.Messages != nil {
			stored := make([]broker.Message, f.Next-f.From)
			for i := range stored {
				if ok, _ := f.Messages.Next(&stored[i]); !ok { // nothing is decoded, so nothing fails
					stored = stored[:i]
					break
				}
			}
			f.Messages = newCursor(stored)
		}
		deliver(f)
	})
}
