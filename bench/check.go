package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/mulligan/mulligan/bench/trial"
)

// check asks the broker whether a trial did its work: the commits are at the
// ends of the logs, and each bad message, and no other, has one faithful copy.
func (c *cluster) check(ctx context.Context, spec *trial.Spec, s shape) error {
	topics := []string{spec.Topic, spec.Moved}
	if spec.Notices != "" {
		topics = append(topics, spec.Notices)
	}
	ends, err := c.admin.ListEndOffsets(ctx, topics...)
	if err = errors.Join(err, ends.Error()); err != nil {
		return err
	}
	commits, err := c.admin.FetchOffsets(ctx, spec.Group)
	if err != nil {
		return err
	}
	written := map[string]int64{}
	ends.Each(func(end kadm.ListedOffset) {
		written[end.Topic] += end.Offset
		read := end.Topic == spec.Topic || end.Topic == spec.Moved && spec.Policy == trial.RetryTopic
		if commit, _ := commits.Lookup(end.Topic, end.Partition); read && commit.At != end.Offset {
			err = fmt.Errorf("%s/%d is committed at %d and ends at %d", end.Topic, end.Partition, commit.At, end.Offset)
		}
	})
	if err != nil {
		return err
	}

	var copies int64
	if spec.Moves() || spec.Policy == trial.RetryTopic {
		copies = spec.Bad
	}
	for _, topic := range topics[1:] {
		if written[topic] != copies {
			return fmt.Errorf("%s holds %d records, not %d", topic, written[topic], copies)
		}
	}
	return c.checkCopies(ctx, spec, s, copies)
}

func (c *cluster) checkCopies(ctx context.Context, spec *trial.Spec, s shape, copies int64) error {
	if copies == 0 {
		return nil
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(c.seeds...), kgo.ConsumeTopics(spec.Moved))
	if err != nil {
		return err
	}
	defer client.Close()

	seen := make([]bool, spec.Messages())
	for copies > 0 {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return err
		}
		for r := range fetches.RecordsAll() {
			p, offset := positionOf(r)
			if p < 0 || p >= s.partitions || offset < spec.From || offset >= spec.To || s.lot(p, offset) >= spec.FailPercent {
				return fmt.Errorf("%s/%d@%d is not a copy of a bad message", r.Topic, r.Partition, r.Offset)
			}
			i := (offset-spec.From)*int64(s.partitions) + int64(p)
			if seen[i] {
				return fmt.Errorf("%s/%d@%d was copied twice", spec.Topic, p, offset)
			}
			if source := s.record(c.text, p, offset); !bytes.Equal(r.Key, source.Key) || !bytes.Equal(r.Value, source.Value) {
				return fmt.Errorf("the copy of %s/%d@%d differs from it", spec.Topic, p, offset)
			}
			seen[i] = true
			copies--
		}
	}
	return nil
}
