package memory

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/queue"
)

// Queues is a broker with no offsets, in RabbitMQ's shape: a topic is a queue
// that its consumers share, whatever their group, and that keeps each message
// until it is acknowledged. The zero value is ready, and safe for concurrent use.
// Set its fields before the first use.
type Queues struct {
	// Window is the most messages of a queue that one consumer holds
	// unacknowledged. Default no limit.
	Window int

	// InOrder lets no acknowledgement pass an unsettled message, as MQTT does.
	InOrder bool

	// WaitsForAll sends a consumer more only once it has acknowledged all that it
	// holds, as HiveMQ does.
	WaitsForAll bool

	// QueueLimit is the most messages that a queue holds. It drops further ones and
	// reports success, as an MQTT broker does. It must be no less than Window. Default
	// no limit.
	QueueLimit int

	mu     sync.Mutex
	queues map[string][]*held
	links  []*link
	turn   int
	fault  func(broker.Message) error
}

var _ broker.Broker = (*Queues)(nil)

// held is a message in a queue.
type held struct {
	message broker.Message
	by      *link // nil while it is ready
}

// System implements [broker.Broker].
func (q *Queues) System() string { return "memory" }

// DrainLimit implements [broker.Broker].
func (q *Queues) DrainLimit() time.Duration { return 0 }

// Prepare implements [broker.Broker].
func (q *Queues) Prepare(context.Context, []broker.Destination) error { return nil }

// HasTopic implements [broker.Broker]. A queue comes into being when it is used.
func (q *Queues) HasTopic(context.Context, string) (bool, error) { return true, nil }

// Append stores copies of messages in a queue at once.
func (q *Queues) Append(topic string, messages ...broker.Message) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.queues == nil {
		q.queues = make(map[string][]*held)
	}
	for _, m := range messages {
		if q.QueueLimit > 0 && len(q.queues[topic]) >= q.QueueLimit {
			break
		}
		m = m.Clone().WithAttempt(0)
		m.Topic, m.Time, m.Redelivered = topic, time.Now(), false
		q.queues[topic] = append(q.queues[topic], &held{message: m})
	}
	q.deliver(topic)
}

// Messages returns those of a queue that are not acknowledged.
func (q *Queues) Messages(topic string) []broker.Message {
	q.mu.Lock()
	defer q.mu.Unlock()
	var all []broker.Message
	for _, h := range q.queues[topic] {
		all = append(all, h.message)
	}
	return all
}

// FailWrites is [Broker.FailWrites] for queues.
func (q *Queues) FailWrites(fault func(broker.Message) error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.fault = fault
}

// Cut ends every consumer's connection. What they held is delivered again.
func (q *Queues) Cut() {
	q.mu.Lock()
	defer q.mu.Unlock()
	cut := q.links
	q.links = nil
	for _, l := range cut {
		l.inbox.Fail(errCut)
		l.requeue()
	}
}

var errCut = errors.New("the connection was cut")

// deliver deals a queue's ready messages to the consumers that have room.
func (q *Queues) deliver(topic string) {
	links := slices.DeleteFunc(slices.Clone(q.links), func(l *link) bool {
		claim := l.claimOf(topic)
		return claim < 0 || q.WaitsForAll && l.holds[claim] > 0
	})
	for _, h := range q.queues[topic] {
		for tries := len(links); h.by == nil; tries-- {
			if tries == 0 {
				return
			}
			q.turn++
			l := links[q.turn%len(links)]
			if claim := l.claimOf(topic); q.Window == 0 || l.holds[claim] < q.Window {
				l.holds[claim]++
				l.inbox.Push(claim, h.message, h)
				h.by, h.message.Redelivered = l, true
			}
		}
	}
}

// Subscribe implements [broker.Broker].
func (q *Queues) Subscribe(ctx context.Context, req broker.Request) (broker.Subscription, error) {
	sub, err := queue.Subscribe(ctx, req, queue.Protocol[*held]{
		System: q.System(), Window: q.Window, QueueLimit: q.QueueLimit, WaitsForAll: q.WaitsForAll, InOrder: q.InOrder, Connect: q.connect,
	})
	if err != nil {
		return nil, err
	}
	return copyingSubscription{sub}, nil
}

func (q *Queues) connect(_ context.Context, in *queue.Inbox[*held]) (queue.Link[*held], error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	l := &link{q, in, make([]int, len(in.Claims()))}
	q.links = append(q.links, l)
	for _, c := range in.Claims() {
		q.deliver(c.Topic)
	}
	return l, nil
}

type link struct {
	q     *Queues
	inbox *queue.Inbox[*held]
	holds []int // by claim
}

// claimOf returns -1 for a topic that l does not read.
func (l *link) claimOf(topic string) int {
	return slices.IndexFunc(l.inbox.Claims(), func(c broker.Claim) bool { return c.Topic == topic })
}

func (l *link) Ack(claim int, prefix, beyond []*held) error {
	q, topic := l.q, l.inbox.Claims()[claim].Topic
	q.mu.Lock()
	defer q.mu.Unlock()
	if !slices.Contains(q.links, l) {
		return errCut
	}
	acked := make(map[*held]bool)
	for _, h := range slices.Concat(prefix, beyond) {
		acked[h] = true
	}
	q.queues[topic] = slices.DeleteFunc(q.queues[topic], func(h *held) bool { return acked[h] })
	l.holds[claim] -= len(acked)
	q.deliver(topic)
	return nil
}

func (l *link) Sync(context.Context) error { return nil }

func (l *link) Close(context.Context) error {
	l.q.mu.Lock()
	defer l.q.mu.Unlock()
	l.q.links = slices.DeleteFunc(l.q.links, func(other *link) bool { return other == l })
	l.requeue()
	return nil
}

func (l *link) requeue() {
	for _, c := range l.inbox.Claims() {
		for _, h := range l.q.queues[c.Topic] {
			if h.by == l {
				h.by = nil
			}
		}
		l.q.deliver(c.Topic)
	}
}

// NewWriter implements [broker.Broker].
func (q *Queues) NewWriter(notify func(broker.Notice)) broker.Writer {
	return queue.NewWriter(q.System(), func(context.Context, string) (queue.Publisher, error) { return publisher{q}, nil }, notify)
}

type publisher struct{ q *Queues }

func (publisher) Close() {}

// Publish stops at a passing failure, as a connection that ends would.
func (p publisher) Publish(_ context.Context, messages []broker.Message, errs []error) {
	p.q.mu.Lock()
	fault := p.q.fault
	p.q.mu.Unlock()
	var lost error
	for i, m := range messages {
		err := lost
		if err == nil && fault != nil {
			err = fault(m)
		}
		switch errs[i] = err; {
		case err == nil:
			p.q.Append(m.Topic, m)
		case isFinal(err):
			errs[i] = queue.Final(err)
		case !errors.Is(err, broker.ErrTooLarge):
			lost = err
		}
	}
}
