package memory

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/internal/pace"
)

// writer has a queue for each topic, and a goroutine while that is not empty.
type writer struct {
	b        *Broker
	notify   func(broker.Notice)
	open     context.Context
	cancel   context.CancelFunc
	flushing sync.WaitGroup

	mu     sync.Mutex
	queues map[string][]write
}

type write struct {
	partition int
	message   broker.Message
	receipt   broker.Receipt
}

// NewWriter implements [broker.Broker].
func (b *Broker) NewWriter(notify func(broker.Notice)) broker.Writer {
	open, cancel := context.WithCancel(context.Background())
	return &writer{b: b, notify: notify, open: open, cancel: cancel, queues: make(map[string][]write)}
}

func (w *writer) Write(m broker.Message, r broker.Receipt) { w.WriteTo(broker.NoPartition, m, r) }

func (w *writer) WriteTo(partition int, m broker.Message, r broker.Receipt) {
	w.mu.Lock()
	defer w.mu.Unlock()
	queue, flushing := w.queues[m.Topic]
	w.queues[m.Topic] = append(queue, write{partition, m.Clone(), r})
	if !flushing {
		w.flushing.Go(func() { w.flush(m.Topic) })
	}
}

func (w *writer) Close() {
	w.cancel()
	w.flushing.Wait()
}

func (w *writer) flush(topic string) {
	for {
		w.mu.Lock()
		queue := w.queues[topic]
		if w.queues[topic] = nil; len(queue) == 0 {
			delete(w.queues, topic)
			w.mu.Unlock()
			return
		}
		w.mu.Unlock()
		for _, next := range queue {
			next.receipt.Done(w.store(next.partition, next.message, next.receipt))
		}
	}
}

func (w *writer) store(partition int, m broker.Message, r broker.Receipt) error {
	for failures := 1; w.open.Err() == nil; failures++ {
		w.b.mu.Lock()
		fault := w.b.fault
		w.b.mu.Unlock()
		var err error
		if fault != nil {
			err = fault(m)
		}
		switch {
		case err == nil:
			m.Time = time.Time{}
			w.b.appendTo(m.Topic, partition, m)
			return nil
		case errors.Is(err, broker.ErrTooLarge):
			var ok bool
			if m, ok = r.Shrink(m); !ok {
				return err
			}
		case isFinal(err):
			return err
		default:
			if w.notify != nil {
				w.notify(broker.Notice{Kind: broker.WriteFailed, Topic: m.Topic, Err: err})
			}
			pace.Sleep(w.open, pace.Delay(failures))
		}
	}
	return fmt.Errorf("the writer was %w", broker.ErrClosed)
}

// isFinal reports whether an error from FailWrites ends the write.
func isFinal(err error) bool {
	return errorpolicy.IsUnrecoverable(err) || errors.Is(err, broker.ErrInvalidMessage)
}
