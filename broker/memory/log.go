package memory

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/mulligan/mulligan/broker"
)

var _ broker.Inspector = (*Broker)(nil)

// HasTopic implements [broker.Broker].
func (b *Broker) HasTopic(_ context.Context, topic string) (bool, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.topics[topic] != nil, nil
}

// Spans implements [broker.Log]. Unlike other uses, it creates no topic.
func (b *Broker) Spans(_ context.Context, topic string) ([]broker.Span, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.topics[topic] == nil {
		return nil, fmt.Errorf("%w: %q", broker.ErrNoTopic, topic)
	}
	var spans []broker.Span
	for partition, log := range b.topics[topic].logs {
		spans = append(spans, broker.Span{Partition: partition, Start: log.start, End: log.end()})
	}
	return spans, nil
}

// Read implements [broker.Log].
func (b *Broker) Read(ctx context.Context, topic string, spans []broker.Span, each func(*broker.Message) error) error {
	b.mu.Lock()
	logs := slices.Clone(b.topic(topic).logs)
	b.mu.Unlock()
	var m broker.Message
	for _, span := range spans {
		if span.Partition >= len(logs) || span.End > logs[span.Partition].end() {
			return fmt.Errorf("topic %q does not reach %d/%d", topic, span.Partition, span.End-1)
		}
		for _, stored := range logs[span.Partition].between(span.Start, span.End) {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			m = stored.Clone()
			if err := each(&m); err != nil {
				return err
			}
		}
	}
	return nil
}

// Readers implements [broker.Log].
func (b *Broker) Readers(_ context.Context, topics []string) (map[string][]broker.Reader, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	readers := make(map[string][]broker.Reader)
	for _, name := range slices.Sorted(maps.Keys(b.groups)) {
		reader := broker.Reader{Group: name, Idle: len(b.groups[name].members) == 0}
		for id := range b.groups[name].commits {
			if slices.Contains(topics, id.topic) && !slices.Contains(readers[id.topic], reader) {
				readers[id.topic] = append(readers[id.topic], reader)
			}
		}
	}
	return readers, nil
}

// DescribeGroup implements [broker.Inspector].
func (b *Broker) DescribeGroup(_ context.Context, name string) (broker.Group, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	g := b.groups[name]
	if g == nil {
		return broker.Group{}, nil
	}
	described := broker.Group{Members: len(g.members), Topics: g.subscribed()}
	for id, c := range g.commits {
		described.Commits = append(described.Commits, broker.Claim{Topic: id.topic, Partition: id.partition, Offset: c.Offset, Metadata: c.Metadata})
	}
	slices.SortFunc(described.Commits, func(a, b broker.Claim) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	return described, nil
}

// IsCompacted implements [broker.Inspector]. See [Broker.SetCompacted].
func (b *Broker) IsCompacted(_ context.Context, topic string) (bool, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.topics[topic] == nil {
		return false, fmt.Errorf("%w: %q", broker.ErrNoTopic, topic)
	}
	return b.topics[topic].compacted, nil
}

// PrepareJournal implements [broker.Log].
func (b *Broker) PrepareJournal(_ context.Context, journal, _ string) error {
	b.CreateTopic(journal, 1)
	return nil
}
