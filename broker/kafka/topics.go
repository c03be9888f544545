package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/createtopics"
	"github.com/segmentio/kafka-go/protocol/describeconfigs"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/pace"
)

const (
	// headerRoom is what a created destination allows beyond its sources' limit.
	headerRoom = 64 << 10

	// Kafka's defaults, for a source whose settings may not be read.
	defaultMaxMessageBytes = 1<<20 + 12
	defaultRetention       = 7 * 24 * time.Hour

	// propagation is how long a topic that was just made may be unknown to a broker.
	propagation = time.Second
)

// topicSettings is zero where the broker does not let us read them.
type topicSettings struct {
	compacted       bool
	retention       time.Duration // zero if unlimited
	maxMessageBytes int
}

// prepareTopics makes sure that every topic of req exists and can keep what is
// written to it.
func (b *Broker) prepareTopics(ctx context.Context, req broker.Request) (map[string]topicSettings, error) {
	all := slices.Clone(req.Topics)
	for _, d := range req.Destinations {
		if !slices.Contains(all, d.Topic) {
			all = append(all, d.Topic)
		}
	}
	if b.cfg.CreateTopics {
		if err := b.createMissing(ctx, req, all); err != nil {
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

	settings, err := b.describe(ctx, all)
	if err != nil {
		return nil, err
	}
	var errs []error
	for _, d := range req.Destinations {
		s := settings[d.Topic]
		if d.Moves && s.compacted && !slices.Contains(b.cfg.AllowCompacted, d.Topic) {
			errs = append(errs, final("topic %q is compacted, so it would drop moved messages that share a key; use another, or list it in AllowCompacted", d.Topic))
		}
		if d.Retry && s.retention > 0 && s.retention < d.Wait {
			errs = append(errs, final("retry topic %q keeps records for %v, but a copy waits there for up to %v; raise its retention.ms", d.Topic, s.retention, d.Wait))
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

// createMissing gives sources the cluster's defaults, and destinations the
// partitions and replicas of their largest source.
func (b *Broker) createMissing(ctx context.Context, req broker.Request, all []string) error {
	missing, err := b.missing(ctx, all)
	if err != nil || len(missing) == 0 {
		return err
	}
	var sources, destinations []createtopics.RequestTopic
	for _, topic := range req.Topics {
		if slices.Contains(missing, topic) {
			sources = append(sources, createtopics.RequestTopic{Name: topic, NumPartitions: -1, ReplicationFactor: -1})
		}
	}
	if err := b.create(ctx, sources); err != nil {
		return err
	}
	settings, err := b.describe(ctx, req.Topics)
	if err != nil {
		return err
	}
	for _, d := range req.Destinations {
		if slices.Contains(missing, d.Topic) && !slices.Contains(req.Topics, d.Topic) {
			destinations = append(destinations, b.destinationTopic(d, settings))
		}
	}
	return b.create(ctx, destinations)
}

func (b *Broker) destinationTopic(d broker.Destination, settings map[string]topicSettings) createtopics.RequestTopic {
	t := createtopics.RequestTopic{Name: d.Topic, NumPartitions: -1, ReplicationFactor: -1}
	maxBytes := 0
	for _, source := range d.Sources {
		if v := b.cluster.topic(source); len(v.leaders) > 0 {
			t.NumPartitions = max(t.NumPartitions, int32(len(v.leaders)))
			t.ReplicationFactor = max(t.ReplicationFactor, int16(v.replicas))
		}
		maxBytes = max(maxBytes, settings[source].maxMessageBytes)
	}
	t.Configs = []createtopics.RequestConfig{
		{Name: "max.message.bytes", Value: strconv.Itoa(min(cmp.Or(maxBytes, defaultMaxMessageBytes), math.MaxInt32-headerRoom) + headerRoom)},
		{Name: "cleanup.policy", Value: "delete"},
	}
	if d.Retry {
		keep := d.Wait.Milliseconds() + defaultRetention.Milliseconds()
		t.Configs = append(t.Configs, createtopics.RequestConfig{Name: "retention.ms", Value: strconv.FormatInt(keep, 10)})
	}
	return t
}

// create returns once the cluster lists the topics.
func (b *Broker) create(ctx context.Context, topics []createtopics.RequestTopic) error {
	if len(topics) == 0 {
		return nil
	}
	controller := cmp.Or(b.cluster.view.Load().controller, *b.cluster.answered.Load())
	res, err := call[*createtopics.Response](ctx, b.conns, controller, &createtopics.Request{Topics: topics, TimeoutMs: milliseconds(startTimeout)})
	if err != nil {
		return err
	}
	var names []string
	for _, t := range res.Topics {
		if err := codeError(t.ErrorCode, t.ErrorMessage); err != nil && !hasCode(err, kafkago.TopicAlreadyExists) {
			return fmt.Errorf("create topic %q: %w", t.Name, err)
		}
		names = append(names, t.Name)
	}
	return pace.Retry(ctx, passing, func() error {
		missing, err := b.missing(ctx, names)
		if len(missing) > 0 {
			return fmt.Errorf("topics %q were created, and are not there yet", missing)
		}
		return err
	})
}

func (b *Broker) describe(ctx context.Context, topics []string) (map[string]topicSettings, error) {
	if len(topics) == 0 {
		return nil, nil
	}
	req := new(describeconfigs.Request)
	for _, topic := range topics {
		req.Resources = append(req.Resources, describeconfigs.RequestResource{
			ResourceType: int8(kafkago.ResourceTypeTopic),
			ResourceName: topic,
			ConfigNames:  []string{"cleanup.policy", "retention.ms", "max.message.bytes"},
		})
	}
	settings := make(map[string]topicSettings)
	res, err := askAny[*describeconfigs.Response](ctx, b.cluster, req)
	if _, unsupported := errors.AsType[finalError](err); unsupported {
		return settings, nil
	} else if err != nil {
		return nil, err
	}
	for _, r := range res.Resources {
		if err := codeError(r.ErrorCode, ""); hasCode(err, kafkago.UnknownTopicOrPartition) {
			return nil, fmt.Errorf("read the settings of topic %q: %w", r.ResourceName, err)
		}
		settings[r.ResourceName] = parseSettings(r.ConfigEntries)
	}
	return settings, nil
}

func parseSettings(entries []describeconfigs.ResponseConfigEntry) topicSettings {
	var s topicSettings
	deletes := true
	for _, e := range entries {
		switch e.ConfigName {
		case "cleanup.policy":
			s.compacted, deletes = strings.Contains(e.ConfigValue, "compact"), strings.Contains(e.ConfigValue, "delete")
		case "retention.ms":
			// One that is negative or overflows is unlimited.
			retention, _ := time.ParseDuration(e.ConfigValue + "ms")
			s.retention = max(0, retention)
		case "max.message.bytes":
			s.maxMessageBytes, _ = strconv.Atoi(e.ConfigValue)
		}
	}
	if !deletes {
		s.retention = 0
	}
	return s
}

func milliseconds(d time.Duration) int32 { return int32(d.Milliseconds()) }
