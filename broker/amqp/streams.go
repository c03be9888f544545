package amqp

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/queue"
)

// Streams is a broker's streams, as the log that package deadletter reads. A
// stream has one partition, 0. Writes go to queues and streams alike.
type Streams struct{ *Broker }

var _ broker.Log = Streams{}

// Streams returns b's streams, which share its settings and its Close.
func (b *Broker) Streams() Streams { return Streams{b} }

// ErrNotStream is the cause when a classic or a quorum queue is read as a log.
// Reading it would change it, so its messages must first be collected into a
// stream, with [Streams.Collect].
var ErrNotStream = errors.New("it is not a stream, and a queue cannot be read without changing it")

const (
	// AMQP 0-9-1 does not say that a stream is empty. It is taken to be if the broker
	// counts no message, and answers quietProbes requests, quietGap apart, with no
	// delivery between them.
	quietProbes = 10
	quietGap    = 50 * time.Millisecond

	// streamWindow is the prefetch of a read. Past a gap of seekGap offsets, it is
	// quicker to start anew than to read on.
	streamWindow = 512
	seekGap      = 2048
)

// cursor reads a stream from an offset on.
type cursor struct {
	ch         *amqp091.Channel
	closed     <-chan *amqp091.Error
	deliveries <-chan amqp091.Delivery
}

// seek takes nothing from a queue: the broker refuses an offset for one.
func (c *conn) seek(stream string, from any, prefetch int) (*cursor, error) {
	if stream == "" || len(stream) > maxName {
		return nil, queue.Final(fmt.Errorf("queue %q: %w", stream, broker.ErrNoTopic))
	}
	ch, err := c.Channel()
	if err != nil {
		return nil, err
	}
	at := &cursor{ch: ch, closed: ch.NotifyClose(make(chan *amqp091.Error, 1))}
	if err = ch.Qos(prefetch, 0, false); err == nil {
		at.deliveries, err = ch.Consume(stream, consumerTag, false, false, false, false, amqp091.Table{wireStreamOffset: from})
	}
	switch {
	case err == nil:
		return at, nil
	case absent(err):
		err = queue.Final(broker.ErrNoTopic)
	case code(err) == amqp091.PreconditionFailed && strings.Contains(err.Error(), wireStreamOffset):
		err = queue.Final(notStreamError{quorum: !strings.Contains(err.Error(), "type rabbit_classic_queue")})
	}
	return nil, fmt.Errorf("queue %q: %w", stream, judge(err))
}

func (at *cursor) close() { _ = at.ch.Close() } // nothing rests on the answer

// next returns nil if nothing comes in time.
func (at *cursor) next(wait time.Duration) (*amqp091.Delivery, error) {
	select {
	case d, open := <-at.deliveries:
		if open {
			return &d, nil
		} else if at.ch.IsClosed() {
			return nil, reasonOf(at.closed)
		}
		return nil, errors.New("the broker cancelled the read")
	case <-time.After(wait):
		return nil, nil
	}
}

// finish cancels the consumer, and adds its last deliveries to batch.
func (at *cursor) finish(tag string, batch []amqp091.Delivery) ([]amqp091.Delivery, error) {
	err := at.ch.Cancel(tag, false)
	for d := range at.deliveries { // which the end of the channel closes too
		batch = append(batch, d)
	}
	return batch, err
}

func offsetOf(d *amqp091.Delivery) int64 {
	offset, _ := d.Headers[wireStreamOffset].(int64)
	return offset
}

// notStreamError is the refusal of an offset, which names the type of the queue. If
// that is cut off, the queue is taken for a quorum queue.
type notStreamError struct{ quorum bool }

func (notStreamError) Error() string { return ErrNotStream.Error() }
func (notStreamError) Unwrap() error { return ErrNotStream }

// queueType needs only the read permission, and takes no message.
func (c *conn) queueType(name string) (string, error) {
	at, err := c.seek(name, "next", 1)
	switch refusal, refused := errors.AsType[notStreamError](err); {
	case refused && refusal.quorum:
		return amqp091.QueueTypeQuorum, nil
	case refused:
		return amqp091.QueueTypeClassic, nil
	case err != nil:
		return "", err
	}
	at.close()
	return amqp091.QueueTypeStream, nil
}

func (c *conn) isStream(name string) (bool, error) {
	kind, err := c.queueType(name)
	return kind == amqp091.QueueTypeStream, err
}

// IsStream reports whether a queue is a stream. It takes no message.
func (s Streams) IsStream(ctx context.Context, name string) (is bool, err error) {
	err = s.briefly(ctx, func(c *conn) (err error) {
		is, err = c.isStream(name)
		return err
	})
	return is, err
}

// Spans implements [broker.Log].
func (s Streams) Spans(ctx context.Context, stream string) ([]broker.Span, error) {
	var span broker.Span
	if err := s.briefly(ctx, func(c *conn) error {
		first, err := c.first(stream)
		if first != nil {
			span.Start = offsetOf(first)
			span.End, err = c.end(stream)
		}
		return err
	}); err != nil {
		return nil, err
	}
	return []broker.Span{span}, nil
}

// first returns nil if the stream is empty.
func (c *conn) first(stream string) (*amqp091.Delivery, error) {
	at, err := c.seek(stream, "first", 1)
	if err != nil {
		return nil, err
	}
	defer at.close()
	for probes := 0; probes < quietProbes; probes++ {
		if d, err := at.next(quietGap); d != nil || err != nil {
			return d, err
		}
		// The count lags by seconds, so it can only show that there is something.
		q, err := at.ch.QueueDeclarePassive(stream, true, false, false, false, nil)
		if err != nil {
			return nil, err
		} else if q.Messages > 0 {
			probes = 0
		}
	}
	return at.next(quietGap)
}

// end reads the stream's last chunk. The broker delivers a chunk in one go, so a
// cancel that follows its first message is answered after its last.
func (c *conn) end(stream string) (int64, error) {
	at, err := c.seek(stream, "last", math.MaxUint16)
	if err != nil {
		return 0, err
	}
	defer at.close()
	d, err := at.next(patience)
	if d == nil {
		return 0, errors.Join(fmt.Errorf("stream %q did not deliver its last message", stream), err)
	}
	last := offsetOf(d)
	if err := at.ch.Cancel(consumerTag, false); err != nil {
		return 0, err
	}
	for d := range at.deliveries {
		last = offsetOf(&d)
	}
	if at.ch.IsClosed() {
		return 0, reasonOf(at.closed)
	}
	return last + 1, nil
}

// Readers implements [broker.Log]. RabbitMQ has no groups.
func (Streams) Readers(context.Context, []string) (map[string][]broker.Reader, error) {
	return nil, errors.ErrUnsupported
}

// PrepareJournal implements [broker.Log]. It refuses a stream that was declared with
// a size limit, or with a lower age limit than the one it is about. AMQP does not
// show the limits that a policy sets.
func (s Streams) PrepareJournal(ctx context.Context, journal, about string) error {
	return s.briefly(ctx, func(c *conn) error {
		if err := c.prepareStream(journal); err != nil {
			return err
		}
		return c.checkJournalLimits(journal, about)
	})
}

// prepareStream creates a stream that keeps all for ever, unless there is one.
func (c *conn) prepareStream(name string) error {
	is, err := c.isStream(name)
	if isNoTopic(err) {
		return c.create(name, amqp091.Table{amqp091.QueueTypeArg: amqp091.QueueTypeStream})
	} else if err == nil && !is {
		return queue.Final(fmt.Errorf("queue %q: %w", name, ErrNotStream))
	}
	return err
}
