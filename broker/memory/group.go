package memory

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/mulligan/mulligan/broker"
)

type partitionID struct {
	topic     string
	partition int
}

// group rebalances eagerly: partitions are assigned once every member has given
// up all of its own. It is guarded by the broker's mutex.
type group struct {
	b       *Broker
	members []*member
	commits map[partitionID]broker.Commit
}

type member struct {
	*group
	topics  []string
	notify  func(broker.Notice) // may be nil
	joining context.Context     // set while it waits for an assignment
	session *session
	crashed bool
}

func (b *Broker) group(name string) *group {
	if b.groups[name] == nil {
		b.groups[name] = &group{b: b, commits: make(map[partitionID]broker.Commit)}
	}
	return b.groups[name]
}

// Subscribe implements [broker.Broker].
func (b *Broker) Subscribe(_ context.Context, req broker.Request) (broker.Subscription, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return &member{group: b.group(req.Group), topics: req.Reads(), notify: req.Notify}, nil
}

// Committed returns a group's committed offset in a partition, or
// [broker.NoOffset].
func (b *Broker) Committed(group, topic string, partition int) int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.group(group).claim(partitionID{topic, partition}).Offset
}

// Lag returns how many messages of a topic are at or past the group's commits.
func (b *Broker) Lag(group, topic string) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	lag := 0
	for partition, log := range b.topic(topic).logs {
		lag += int(log.end() - max(log.start, b.group(group).commits[partitionID{topic, partition}].Offset))
	}
	return lag
}

// Rebalance has every member of a group drain, commit and join again.
func (b *Broker) Rebalance(group string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.group(group).rebalance()
}

// Crash drops a group's members as if their processes had died: their sessions
// end, they commit nothing more, and they cannot join again.
func (b *Broker) Crash(group string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	g := b.group(group)
	for _, m := range g.members {
		m.crashed = true
		if m.session != nil {
			m.session.end()
		}
	}
	g.members = nil
	b.changed.Broadcast()
}

func (g *group) claim(id partitionID) broker.Claim {
	c := broker.Claim{Topic: id.topic, Partition: id.partition, Offset: broker.NoOffset, Retention: g.b.topic(id.topic).retention}
	if commit, ok := g.commits[id]; ok {
		c.Offset, c.Metadata = commit.Offset, commit.Metadata
	}
	return c
}

// subscribed returns the members' topics, or nil during a rebalance, as Kafka does.
func (g *group) subscribed() []string {
	var topics []string
	for _, m := range g.members {
		if m.joining != nil || m.session.live.Err() != nil {
			return nil
		}
		topics = append(topics, m.topics...)
	}
	slices.Sort(topics)
	return slices.Compact(topics)
}

// rebalance asks the members to join, and assigns once all have.
func (g *group) rebalance() {
	readers := make(map[string][]*member)
	ready := true
	for _, m := range g.members {
		if m.joining == nil {
			ready = false
			m.session.cancel(broker.ErrRevoked)
		}
		for _, topic := range slices.Compact(slices.Sorted(slices.Values(m.topics))) {
			readers[topic] = append(readers[topic], m)
		}
	}
	if !ready {
		return
	}
	claims := make(map[*member][]broker.Claim)
	for _, topic := range slices.Sorted(maps.Keys(readers)) {
		for partition := range g.b.topic(topic).logs {
			// The newest member comes first, so that a join moves partitions.
			ms := readers[topic]
			m := ms[len(ms)-1-partition%len(ms)]
			claims[m] = append(claims[m], g.claim(partitionID{topic, partition}))
		}
	}
	for _, m := range g.members {
		m.session, m.joining = newSession(m.joining, g, claims[m], m.notify), nil
	}
	g.b.changed.Broadcast()
}

func (m *member) Join(ctx context.Context) (broker.Session, error) {
	m.endSession()
	m.b.mu.Lock()
	defer m.b.mu.Unlock()
	m.joining = ctx
	if !m.crashed {
		if !slices.Contains(m.members, m) {
			m.members = append(m.members, m)
		}
		m.rebalance()
	}
	if !m.b.await(ctx, func() bool { return m.joining == nil || m.crashed }) {
		return nil, context.Cause(ctx)
	}
	if m.crashed {
		return nil, errors.New("the member has crashed")
	}
	return m.session, nil
}

func (m *member) Close(context.Context) error {
	m.b.mu.Lock()
	if i := slices.Index(m.members, m); i >= 0 {
		m.members = slices.Delete(m.members, i, i+1)
		m.rebalance()
	}
	m.b.mu.Unlock()
	m.endSession()
	return nil
}

func (m *member) endSession() {
	m.b.mu.Lock()
	s := m.session
	if s != nil {
		s.end()
	}
	m.b.mu.Unlock()
	if s != nil {
		s.serving.Wait()
	}
}
