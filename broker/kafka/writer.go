package kafka

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/pace"
)

// stickyBytes is how much of the messages with no key goes to one partition
// before the next gets its turn.
const stickyBytes = 16 << 10

var errWriterClosed = fmt.Errorf("kafka: the writer was %w before the broker confirmed the message", broker.ErrClosed)

// writer routes messages to one queue for each partition.
type writer struct {
	*Broker
	notify func(broker.Notice)
	open   context.Context
	cancel context.CancelFunc
	tasks  sync.WaitGroup

	mu     sync.Mutex
	topics map[string]*topicWriter
	slots  map[string]chan struct{} // by broker address
}

type topicWriter struct {
	name    string
	ids     []int // 0 to n-1, as the balancer wants them
	queues  []*queue
	keyless int // bytes written with no key, from a random start

	early []earlyWrite // held until the partitions are known
}

type earlyWrite struct {
	partition int
	message   broker.Message
	receipt   broker.Receipt
}

// NewWriter implements [broker.Broker].
func (b *Broker) NewWriter(notify func(broker.Notice)) broker.Writer {
	open, cancel := context.WithCancel(context.Background())
	return &writer{Broker: b, notify: notify, open: open, cancel: cancel, topics: make(map[string]*topicWriter), slots: make(map[string]chan struct{})}
}

func (w *writer) Close() {
	w.cancel()
	w.tasks.Wait()
}

func (w *writer) Write(m broker.Message, r broker.Receipt) { w.write(broker.NoPartition, &m, r) }

func (w *writer) WriteTo(partition int, m broker.Message, r broker.Receipt) {
	w.write(partition, &m, r)
}

func (w *writer) write(partition int, m *broker.Message, r broker.Receipt) {
	partitions := w.cluster.partitions(m.Topic)
	w.mu.Lock()
	defer w.mu.Unlock()
	t := w.topics[m.Topic]
	if t == nil {
		t = &topicWriter{name: m.Topic, keyless: rand.IntN(1<<10) * stickyBytes}
		w.topics[m.Topic] = t
	}
	if len(t.early) == 0 && w.grow(t, partitions) {
		t.route(partition, m).add(m, r)
		return
	}
	if t.early = append(t.early, earlyWrite{partition, m.Clone(), r}); len(t.early) == 1 {
		w.tasks.Go(func() { w.discover(t) })
	}
}

// grow gives t a queue for each partition, and reports whether it has any.
func (w *writer) grow(t *topicWriter, partitions int) bool {
	for id := len(t.queues); id < partitions; id++ {
		t.queues = append(t.queues, &queue{writer: w, topic: t.name, partition: id, limit: batchBytes, filled: make(chan struct{}, 1)})
	}
	// With no partitions the topic is missing for now: keep to the last count.
	if partitions > 0 && partitions != len(t.ids) {
		t.ids = t.ids[:0]
		for id := range partitions {
			t.ids = append(t.ids, id)
		}
	}
	return len(t.ids) > 0
}

func (t *topicWriter) route(partition int, m *broker.Message) *queue {
	if partition >= 0 && partition < len(t.ids) {
		return t.queues[partition]
	}
	if m.Key == nil {
		t.keyless += m.Size()
		return t.queues[uint(t.keyless)/stickyBytes%uint(len(t.ids))]
	}
	return t.queues[kafkago.Murmur2Balancer{}.Balance(kafkago.Message{Key: m.Key}, t.ids...)]
}

// discover looks up a topic's partitions and routes the writes that waited.
func (w *writer) discover(t *topicWriter) {
	partitions := 0
	err := w.persist(t.name, func() error {
		if err := w.cluster.refresh(w.open, t.name); err != nil {
			return err
		}
		partitions = w.cluster.partitions(t.name)
		_, err := w.cluster.leader(t.name, 0)
		if partitions > 0 {
			return nil
		}
		return err
	})

	w.mu.Lock()
	early := t.early
	t.early = nil
	if err == nil {
		w.grow(t, partitions)
		for _, e := range early {
			t.route(e.partition, &e.message).add(&e.message, e.receipt)
		}
		early = nil
	}
	w.mu.Unlock()
	for _, e := range early {
		e.receipt.Done(err)
	}
}

// persist repeats try until it succeeds, fails for good or the writer closes.
func (w *writer) persist(topic string, try func() error) error {
	var failed time.Time
	err := pace.Retry(w.open, passing, func() error {
		if !failed.IsZero() {
			_ = w.cluster.refreshAfter(w.open, topic, failed) // try meets the same outage
		}
		err := try()
		if err == nil {
			return nil
		}
		err = fmt.Errorf("write to topic %q: %w", topic, err)
		// The first failure is most often a leader that has moved.
		if passing(err) && !failed.IsZero() && w.open.Err() == nil && w.notify != nil {
			w.notify(broker.Notice{Kind: broker.WriteFailed, Topic: topic, Err: err})
		}
		failed = time.Now()
		return err
	})
	if err != nil && w.open.Err() != nil {
		return errWriterClosed
	}
	return err
}

// maxRequests is how many writes are in flight to one broker.
const maxRequests = 8

func (w *writer) slotsOf(addr string) chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.slots[addr] == nil {
		w.slots[addr] = make(chan struct{}, maxRequests)
	}
	return w.slots[addr]
}
