package broker

import (
	"context"
	"errors"
	"sync"
)

// Writer stores messages durably. Its methods are safe for concurrent use.
type Writer interface {
	// Write queues m for m.Topic and returns without waiting for the broker or
	// keeping any of m's memory. The broker chooses the partition, the offset
	// and the time. Messages of one topic and key are stored in the order they
	// were queued. Passing failures are retried until Close.
	Write(m Message, r Receipt)

	// Close abandons what is unconfirmed, and returns once every receipt is
	// done. Nothing may call Write from then on, other than a receipt.
	Close()
}

// Receipt follows one write. Its methods are called from a goroutine of the
// writer, never from inside Write, and may call Write.
type Receipt interface {
	// Shrink is given a message that was too large, and returns a smaller one, with
	// the same topic and key, to take its place.
	Shrink(m Message) (smaller Message, ok bool)

	// Done is called once. Nil means that the broker has confirmed the message
	// on every replica that it waits for. An error is final, and the fault of
	// this message or its topic, never of another message.
	Done(err error)
}

// Send writes messages, each to its Topic, and waits until all are confirmed or
// ctx ends. After an error some of them may have been stored.
func Send(ctx context.Context, b Broker, messages ...Message) error {
	if len(messages) == 0 {
		return nil
	}
	t := &tally{left: len(messages), done: make(chan struct{})}
	w := b.NewWriter(t.notice)
	for _, m := range messages {
		w.Write(m, t)
	}
	select {
	case <-t.done:
	case <-ctx.Done():
	}
	w.Close()
	if ctx.Err() != nil && errors.Is(t.err, ErrClosed) {
		return errors.Join(context.Cause(ctx), t.passing)
	}
	return t.err
}

// tally is the receipt for all the messages of one Send.
type tally struct {
	mu           sync.Mutex
	left         int
	err, passing error
	done         chan struct{}
}

func (t *tally) notice(n Notice) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.passing = n.Err
}

func (t *tally) Shrink(m Message) (Message, bool) { return m, false }

func (t *tally) Done(err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.err == nil {
		t.err = err
	}
	if t.left--; t.left == 0 {
		close(t.done)
	}
}
