package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/pace"
)

var _ broker.Log = (*Broker)(nil)

// briefly repeats try through passing failures, for as long as a start may take.
func briefly(ctx context.Context, try func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	if err := pace.Retry(ctx, passingAtStart, func() error { return try(ctx) }); err != nil {
		return fmt.Errorf("kafka: %w", err)
	}
	return nil
}

// HasTopic implements [broker.Broker].
func (b *Broker) HasTopic(ctx context.Context, topic string) (bool, error) {
	err := briefly(ctx, func(ctx context.Context) error { return b.find(ctx, topic) })
	if errors.Is(err, broker.ErrNoTopic) {
		return false, nil
	}
	return err == nil, err
}

func (b *Broker) find(ctx context.Context, topic string) error {
	missing, err := b.missing(ctx, []string{topic})
	if len(missing) > 0 || hasCode(err, kafkago.InvalidTopic) {
		return final("%w: %q", broker.ErrNoTopic, topic)
	}
	return err
}

// Spans implements [broker.Log]. A span ends before any open transaction.
func (b *Broker) Spans(ctx context.Context, topic string) (spans []broker.Span, err error) {
	err = briefly(ctx, func(ctx context.Context) error {
		if err := b.find(ctx, topic); err != nil {
			return err
		}
		partitions := partitionsOf(b.cluster.partitions(topic))
		starts, err := b.listOffsets(ctx, topic, partitions, timestampEarliest, readCommitted)
		if err != nil {
			return fmt.Errorf("topic %q: %w", topic, err)
		}
		ends, err := b.listOffsets(ctx, topic, partitions, timestampLatest, readCommitted)
		if err != nil {
			return fmt.Errorf("topic %q: %w", topic, err)
		}
		spans = make([]broker.Span, len(partitions))
		for i, p := range partitions {
			spans[i] = broker.Span{Partition: i, Start: starts[p], End: max(starts[p], ends[p])}
		}
		return nil
	})
	return spans, err
}

func partitionsOf(count int) []int32 {
	ids := make([]int32, count)
	for i := range ids {
		ids[i] = int32(i)
	}
	return ids
}

// PrepareJournal implements [broker.Log]. A new journal has one partition, and is
// as durable as the topic that it is about.
func (b *Broker) PrepareJournal(ctx context.Context, journal, about string) error {
	return briefly(ctx, func(ctx context.Context) error {
		missing, err := b.missing(ctx, []string{journal, about})
		switch {
		case err != nil:
			return err
		case slices.Contains(missing, about):
			return final("%w: %q", broker.ErrNoTopic, about)
		case len(missing) > 0:
			return b.createJournal(ctx, journal, about)
		}
		settings, err := b.readSettings(ctx, []string{journal, about})
		switch j := settings[journal]; {
		case j.compacted():
			return final("the journal %q is compacted, so it would forget what was done; set its cleanup.policy to delete", journal)
		case j.retention() < settings[about].retention():
			return final("the journal %q keeps records for %v, which is less than %q does; set its retention.ms to -1", journal, j.retention(), about)
		case j.limitsSize():
			return final("the journal %q has retention.bytes=%s, so it would forget what was done when it grows; set its retention.bytes to -1", journal, j[retentionBytes])
		}
		return err
	})
}

func (b *Broker) createJournal(ctx context.Context, journal, about string) error {
	m, err := b.modelFor(ctx, journal, []string{about})
	if err == nil {
		t := m.durableTopic(journal, topicSettings{retentionMS: noLimit})
		t.NumPartitions = 1
		err = b.create(ctx, t)
	}
	if err != nil {
		return fmt.Errorf("%w; have the journal made with one partition, retention.ms=-1 and retention.bytes=-1", err)
	}
	return nil
}
