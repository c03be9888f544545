package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/pace"
)

// propagation is how long a topic that was just made may be unknown to a broker.
const propagation = time.Second

// allTopics returns the sources and then the other destinations.
func allTopics(req broker.Request) []string {
	all := slices.Clone(req.Topics)
	for _, d := range req.Destinations {
		if !slices.Contains(all, d.Topic) {
			all = append(all, d.Topic)
		}
	}
	return all
}

// prepareTopics makes sure that every topic of req exists and can keep what is
// written to it.
func (b *Broker) prepareTopics(ctx context.Context, req broker.Request) (map[string]topicSettings, error) {
	all := allTopics(req)
	if b.cfg.CreateTopics {
		if err := b.createMissing(ctx, req); err != nil {
			return nil, err
		}
	}
	missing, err := b.missing(ctx, all)
	if err == nil && len(missing) > 0 && pace.Sleep(ctx, propagation) {
		missing, err = b.missing(ctx, all)
	}
	if err != nil {
		return nil, err
	}
	if len(missing) > 0 {
		if b.cfg.CreateTopics {
			return nil, fmt.Errorf("topics %q were created, and are not there yet", missing)
		}
		return nil, final("topics %q do not exist; create them, or set CreateTopics", missing)
	}

	settings, err := b.readSettings(ctx, all)
	if err != nil {
		return nil, err
	}
	var errs []error
	for _, d := range req.Destinations {
		s := settings[d.Topic]
		if d.Moves && s.compacted() && !slices.Contains(b.cfg.AllowCompacted, d.Topic) {
			errs = append(errs, final("topic %q is compacted, so it would drop moved messages that share a key; use another, or list it in AllowCompacted", d.Topic))
		}
		if d.Retry && s.retention() < d.Wait {
			errs = append(errs, final("retry topic %q keeps records for %v, but a copy waits there for up to %v; raise its retention.ms", d.Topic, s.retention(), d.Wait))
		}
	}
	return settings, errors.Join(errs...)
}

func (b *Broker) missing(ctx context.Context, topics []string) ([]string, error) {
	if err := b.cluster.refresh(ctx, topics...); err != nil {
		return nil, err
	}
	var missing []string
	var errs []error
	for _, topic := range topics {
		if t := b.cluster.topic(topic); t.missing() {
			missing = append(missing, topic)
		} else if t.err != nil {
			errs = append(errs, fmt.Errorf("topic %q: %w", topic, t.err))
		}
	}
	return missing, errors.Join(errs...)
}

func (t topicView) missing() bool { return hasCode(t.err, kafkago.UnknownTopicOrPartition) }

// existing returns those of topics that were there when they were last looked up.
func (b *Broker) existing(topics []string) []string {
	return slices.DeleteFunc(slices.Clone(topics), func(topic string) bool { return b.cluster.partitions(topic) == 0 })
}

func milliseconds(d time.Duration) int32 { return int32(d.Milliseconds()) }
