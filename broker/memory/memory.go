// Package memory is a broker that lives in the process, for tests.
//
// [Broker] has Kafka's shape: topics with partitions that keep their messages, and
// groups that rebalance. [Queues] has that of RabbitMQ or MQTT. Both wait
// only on channels, timers and sync.Cond, so they run in virtual time inside a
// testing/synctest bubble.
package memory

import (
	"context"
	"hash/crc32"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/mulligan/mulligan/broker"
)

// Broker is safe for concurrent use. A topic comes into being, with one
// partition, when it is first used.
type Broker struct {
	mu      sync.Mutex
	changed sync.Cond // anything has
	topics  map[string]*topic
	groups  map[string]*group
	fault   func(broker.Message) error
}

var _ broker.Broker = (*Broker)(nil)

type topic struct {
	logs      []partitionLog
	keyless   int
	retention time.Duration
	compacted bool
}

// partitionLog is a partition's messages. None of them changes once it is stored.
type partitionLog struct {
	start    int64
	messages []broker.Message
}

func (l partitionLog) end() int64 { return l.start + int64(len(l.messages)) }

// between returns what is left of the offsets from start up to, and without, end.
func (l partitionLog) between(start, end int64) []broker.Message {
	end = max(end, l.start)
	return l.messages[min(max(start, l.start), end)-l.start : end-l.start]
}

// New returns an empty broker.
func New() *Broker {
	b := &Broker{topics: make(map[string]*topic), groups: make(map[string]*group)}
	b.changed.L = &b.mu
	return b
}

func (b *Broker) topic(name string) *topic {
	if b.topics[name] == nil {
		b.topics[name] = &topic{logs: make([]partitionLog, 1)}
	}
	return b.topics[name]
}

// CreateTopic gives a topic at least this many partitions. Groups that read it
// rebalance.
func (b *Broker) CreateTopic(name string, partitions int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for t := b.topic(name); len(t.logs) < partitions; {
		t.logs = append(t.logs, partitionLog{})
	}
	for _, g := range b.groups {
		if slices.ContainsFunc(g.members, func(m *member) bool { return slices.Contains(m.topics, name) }) {
			g.rebalance()
		}
	}
}

// RemakeTopic empties a topic, as if it were deleted and made anew. Sessions that
// read it end, and commits that now lie beyond its end are forgotten.
func (b *Broker) RemakeTopic(name string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	clear(b.topic(name).logs)
	for _, g := range b.groups {
		maps.DeleteFunc(g.commits, func(id partitionID, c broker.Commit) bool { return id.topic == name && c.Offset > 0 })
		for _, m := range g.members {
			if m.session != nil && slices.Contains(m.topics, name) {
				m.session.end()
			}
		}
	}
}

// SetRetention sets the retention that consumers are told of when they next
// join. Nothing is deleted.
func (b *Broker) SetRetention(topic string, retention time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.topic(topic).retention = retention
}

// EnforceRetention deletes, from the start of each partition of a topic, the
// messages whose Time is further back than [Broker.SetRetention] allows. It stops
// at the first that is not. A member that then fetches a deleted offset goes on
// from the first that is left, with a [broker.OffsetReset] notice.
func (b *Broker) EnforceRetention(topic string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	t := b.topic(topic)
	if t.retention <= 0 {
		return
	}
	for i := range t.logs {
		for log := &t.logs[i]; len(log.messages) > 0 && time.Since(log.messages[0].Time) > t.retention; {
			log.start, log.messages = log.start+1, log.messages[1:]
		}
	}
}

// SetCompacted sets what [Broker.IsCompacted] says of a topic. Nothing is deleted.
func (b *Broker) SetCompacted(topic string, compacted bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.topic(topic).compacted = compacted
}

// Append stores copies of messages in a topic at once. Each goes to the
// partition of its key; those with no key go round the partitions in turn. One
// with no Time is stamped now.
func (b *Broker) Append(topic string, messages ...broker.Message) {
	b.appendTo(topic, broker.NoPartition, messages...)
}

func (b *Broker) appendTo(topic string, named int, messages ...broker.Message) {
	b.mu.Lock()
	defer b.mu.Unlock()
	t := b.topic(topic)
	for _, m := range messages {
		partition := int(crc32.ChecksumIEEE(m.Key) % uint32(len(t.logs)))
		if named >= 0 && named < len(t.logs) {
			partition = named
		} else if m.Key == nil {
			partition = t.keyless % len(t.logs)
			t.keyless++
		}
		m = m.Clone().WithAttempt(0)
		m.Topic, m.Partition, m.Offset = topic, partition, t.logs[partition].end()
		if m.Time.IsZero() {
			m.Time = time.Now()
		}
		t.logs[partition].messages = append(t.logs[partition].messages, m)
	}
	b.changed.Broadcast()
}

// Messages returns all that a topic holds, partition by partition. Their bytes
// are read-only.
func (b *Broker) Messages(topic string) []broker.Message {
	b.mu.Lock()
	defer b.mu.Unlock()
	var all []broker.Message
	for _, log := range b.topic(topic).logs {
		all = append(all, log.messages...)
	}
	return all
}

// FailWrites has fault judge each try at a write; nil lets all through again. An
// error is a passing failure, unless it is errorpolicy.Unrecoverable or matches
// [broker.ErrTooLarge] or [broker.ErrInvalidMessage].
func (b *Broker) FailWrites(fault func(broker.Message) error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.fault = fault
}

// Prepare implements [broker.Broker].
func (b *Broker) Prepare(context.Context, []broker.Destination) error { return nil }

// System implements [broker.Broker].
func (b *Broker) System() string { return "memory" }

// DrainLimit implements [broker.Broker]. A group waits for its members without
// limit.
func (b *Broker) DrainLimit() time.Duration { return 0 }

// await waits, with mu held, until done or ctx says so, and returns done().
func (b *Broker) await(ctx context.Context, done func() bool) bool {
	defer context.AfterFunc(ctx, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.changed.Broadcast()
	})()
	for ctx.Err() == nil {
		if done() {
			return true
		}
		b.changed.Wait()
	}
	return false
}
