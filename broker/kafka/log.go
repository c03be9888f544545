package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/createtopics"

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

// PrepareJournal implements [broker.Log]. A new journal has one partition, and
// the replicas of the topic that it is about.
func (b *Broker) PrepareJournal(ctx context.Context, journal, about string) error {
	return briefly(ctx, func(ctx context.Context) error {
		missing, err := b.missing(ctx, []string{journal, about})
		switch {
		case err != nil:
			return err
		case slices.Contains(missing, about):
			return final("%w: %q", broker.ErrNoTopic, about)
		case len(missing) > 0:
			if err := b.create(ctx, []createtopics.RequestTopic{{
				Name:              journal,
				NumPartitions:     1,
				ReplicationFactor: int16(b.cluster.topic(about).replicas),
				Configs: []createtopics.RequestConfig{
					{Name: "cleanup.policy", Value: "delete"},
					{Name: "retention.ms", Value: "-1"},
					{Name: "retention.bytes", Value: "-1"},
				},
			}}); err != nil {
				return fmt.Errorf("%w; have the journal made with one partition and retention.ms=-1", err)
			}
			return nil
		}
		settings, err := b.describe(ctx, []string{journal, about})
		switch j, needed := settings[journal], settings[about].retention; {
		case j.compacted:
			return final("the journal %q is compacted, so it would forget what was done; set its cleanup.policy to delete", journal)
		case j.retention > 0 && (needed == 0 || j.retention < needed):
			return final("the journal %q keeps records for %v, which is less than %q does; set its retention.ms to -1", journal, j.retention, about)
		}
		return err
	})
}
