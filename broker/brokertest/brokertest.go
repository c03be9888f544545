// Package brokertest checks that a broker keeps the promises that package
// consumer relies on. There are no opt-outs: every broker passes the common rules,
// and then those of a [broker.Log] if it is one, or else those of a [broker.Acker].
// A [broker.Inspector] passes the rules of that too.
package brokertest

import (
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
)

// Fixture is a broker under test.
type Fixture struct {
	Broker broker.Broker

	// Peer is the broker as a second member of a group has it. Default Broker.
	Peer broker.Broker

	// Sole is the broker as a member has it that shares with no other. Default Broker.
	Sole broker.Broker

	// CreateTopic makes a topic. The names are unique, so fixtures may share a
	// cluster. A broker without partitions ignores their number.
	CreateTopic func(name string, partitions int)

	// MaxBytes is about the size past which such a topic refuses a message. It is
	// at least 100,000.
	MaxBytes int
}

// patience is how long anything that must happen may take.
const patience = 30 * time.Second

// Run checks each rule in a subtest, on a fixture of its own.
func Run(t *testing.T, newFixture func(t *testing.T) Fixture) {
	t.Helper()
	all := slices.Concat(rules, ackRules)
	b := newFixture(t).Broker
	if _, ok := b.(broker.Log); ok {
		all = slices.Concat(rules, offsetRules, logRules)
	}
	if _, ok := b.(broker.Inspector); ok {
		all = append(all, inspectorRules...)
	}
	for _, rule := range all {
		t.Run(rule.name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			rule.check(&trial{T: t, Fixture: newFixture(t), ctx: ctx, group: unique()})
		})
	}
}

type trial struct {
	*testing.T
	Fixture
	ctx   context.Context
	group string
}

func unique() string { return "brokertest-" + strings.ToLower(rand.Text()[:10]) }

func (t *trial) hasOffsets() bool {
	_, ok := t.Broker.(broker.Log)
	return ok
}

func (t *trial) topic(partitions int) string {
	name := unique()
	t.CreateTopic(name, partitions)
	if !t.hasOffsets() { // it may keep messages only for those who have subscribed
		t.leave(t.subscribe(broker.Request{Topics: []string{name}}))
	}
	return name
}

func (t *trial) send(topic string, messages ...broker.Message) {
	for i := range messages {
		messages[i].Topic = topic
	}
	require.NoError(t, broker.Send(t.ctx, t.Broker, messages...))
}

func (t *trial) subscribe(req broker.Request) broker.Subscription {
	if req.Group == "" {
		req.Group = t.group
	}
	sub, err := t.Broker.Subscribe(t.ctx, req)
	require.NoError(t, err)
	t.Cleanup(func() { t.leave(sub) })
	return sub
}

func (t *trial) leave(sub broker.Subscription) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	require.NoError(t, sub.Close(ctx))
}

func (t *trial) join(topic string) (broker.Subscription, broker.Session) {
	sub := t.subscribe(broker.Request{Topics: []string{topic}})
	return sub, t.rejoin(sub)
}

func (t *trial) rejoin(sub broker.Subscription) broker.Session {
	s, err := sub.Join(t.ctx)
	require.NoError(t, err)
	return s
}

func receive[T any](t *trial, c <-chan T) T {
	select {
	case v := <-c:
		return v
	case <-t.ctx.Done():
		require.FailNow(t, "nothing came in time")
		panic("unreachable")
	}
}

func open(s broker.Session, claim int, offset int64, maxBytes int) <-chan broker.Fetched {
	batches := make(chan broker.Fetched, 1)
	s.Fetch(claim, offset, maxBytes, func(b broker.Fetched) { batches <- b })
	return batches
}

func (t *trial) messagesOf(b broker.Fetched) []broker.Message {
	var all []broker.Message
	for b.Messages != nil {
		var m broker.Message
		ok, err := b.Messages.Next(&m)
		require.NoError(t, err)
		if !ok {
			break
		}
		require.True(t, b.From <= m.Offset && m.Offset < b.Next, "offset %d is outside [%d, %d)", m.Offset, b.From, b.Next)
		all = append(all, m)
	}
	return all
}

// read returns a claim's messages from offset to the end. The claim must not
// have been read to its end before, unless there is more now.
func (t *trial) read(s broker.Session, claim int, offset int64, maxBytes int) []broker.Message {
	var all []broker.Message
	for {
		b := receive(t, open(s, claim, offset, maxBytes))
		all, offset = append(all, t.messagesOf(b)...), b.Next
		if b.Next >= b.End {
			return all
		}
	}
}

// next returns at least n messages of a claim, from offset on.
func (t *trial) next(s broker.Session, claim int, offset int64, n int) []broker.Message {
	var all []broker.Message
	for len(all) < n {
		b := receive(t, open(s, claim, offset, 1<<20))
		all, offset = append(all, t.messagesOf(b)...), b.Next
	}
	return all
}

// contents reads a whole topic: a log in a group of its own.
func (t *trial) contents(topic string) []broker.Message {
	if !t.hasOffsets() {
		return t.empty(topic)
	}
	s := t.rejoin(t.subscribe(broker.Request{Group: unique(), Topics: []string{topic}}))
	var all []broker.Message
	for i, c := range s.Claims() {
		all = append(all, t.read(s, i, c.Offset, 1<<20)...)
	}
	return all
}

// passThrough sends the messages and reads them back. A broker with no offsets may drop
// what a queue has no room for, so it is given only a small backlog at a time.
func (t *trial) passThrough(topic string, messages []broker.Message) (got []broker.Message) {
	backlog := 500
	if t.hasOffsets() {
		backlog = len(messages)
	}
	for part := range slices.Chunk(messages, backlog) {
		t.send(topic, part...)
		got = append(got, t.contents(topic)...)
	}
	return got
}

// receipt offers each of smaller in turn.
type receipt struct {
	smaller []broker.Message
	refused []broker.Message
	done    chan error
}

func newReceipt(smaller ...broker.Message) *receipt {
	return &receipt{smaller: smaller, done: make(chan error, 2)}
}

func (r *receipt) Done(err error) { r.done <- err }

func (r *receipt) Shrink(m broker.Message) (broker.Message, bool) {
	r.refused = append(r.refused, m.Clone())
	if len(r.smaller) == 0 {
		return m, false
	}
	m, r.smaller = r.smaller[0], r.smaller[1:]
	return m, true
}
