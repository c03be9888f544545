package kafka

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/createtopics"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/pace"
)

const (
	// headerRoom is what a created destination allows beyond its sources' limit.
	headerRoom = 64 << 10

	// defaultMaxMessageBytes is Kafka's default, for a cluster that does not tell its own.
	defaultMaxMessageBytes = 1<<20 + 12

	// minRetention gives an operator time to act on a copy, however soon its
	// source deletes records.
	minRetention = 7 * 24 * time.Hour

	// clusterDefault leaves the number of partitions or of replicas to the cluster.
	clusterDefault = -1
)

// createMissing creates each destination after its sources, since it takes its
// settings from them. A source that is no destination gets the cluster's defaults.
func (b *Broker) createMissing(ctx context.Context, req broker.Request) error {
	missing, err := b.missing(ctx, allTopics(req))
	if err != nil {
		return err
	}
	var sources []createtopics.RequestTopic
	var waiting []broker.Destination
	for _, topic := range missing {
		if i := slices.IndexFunc(req.Destinations, func(d broker.Destination) bool { return d.Topic == topic }); i >= 0 {
			waiting = append(waiting, req.Destinations[i])
		} else {
			sources = append(sources, plainTopic(topic))
		}
	}
	if err := b.create(ctx, sources...); err != nil {
		return err
	}
	var created []string
	for len(waiting) > 0 {
		var topics []createtopics.RequestTopic
		for _, d := range b.nextToCreate(waiting) {
			t, err := b.destinationTopic(ctx, d, created)
			if err != nil {
				return err
			}
			topics, created = append(topics, t), append(created, d.Topic)
			waiting = slices.DeleteFunc(waiting, func(other broker.Destination) bool { return other.Topic == d.Topic })
		}
		if err := b.create(ctx, topics...); err != nil {
			return err
		}
	}
	return nil
}

// nextToCreate returns the destinations whose other sources all exist. If routes
// move to each other's sources there may be none, and it picks one.
func (b *Broker) nextToCreate(waiting []broker.Destination) []broker.Destination {
	ready := slices.DeleteFunc(slices.Clone(waiting), func(d broker.Destination) bool {
		return slices.ContainsFunc(waiting, func(other broker.Destination) bool {
			return other.Topic != d.Topic && slices.Contains(d.Sources, other.Topic)
		})
	})
	if len(ready) > 0 {
		return ready
	}
	withModel := slices.IndexFunc(waiting, func(d broker.Destination) bool { return len(b.existing(d.Sources)) > 0 })
	return []broker.Destination{waiting[max(0, withModel)]}
}

func plainTopic(name string) createtopics.RequestTopic {
	return createtopics.RequestTopic{Name: name, NumPartitions: clusterDefault, ReplicationFactor: clusterDefault}
}

// model is what a new topic takes its settings from.
type model struct {
	sources  []string
	settings map[string]topicSettings // of the sources
	defaults topicSettings            // of the cluster

	// unknown is set if a source is on another broker, or its settings are not
	// readable. The new topic then gets values that are safe whatever they are.
	unknown bool
}

func (b *Broker) modelFor(ctx context.Context, topic string, sources []string) (m model, err error) {
	m.sources = b.existing(sources)
	if m.settings, err = b.readSettings(ctx, m.sources); err != nil {
		return m, err
	}
	m.unknown = len(sources) == 0 || slices.ContainsFunc(m.sources, func(source string) bool { return !m.settings[source].readable() })
	m.defaults, err = b.defaultsFor(ctx, topic)
	return m, err
}

// defaultsFor returns the settings that a new topic would get, as far as the cluster tells.
func (b *Broker) defaultsFor(ctx context.Context, topic string) (topicSettings, error) {
	res, err := b.askController(ctx, &createtopics.Request{Topics: []createtopics.RequestTopic{plainTopic(topic)}, ValidateOnly: true})
	if err != nil {
		return nil, err
	}
	defaults := make(topicSettings)
	for _, t := range res.Topics {
		for _, c := range t.Configs {
			defaults[c.Name] = c.Value
		}
		if t.ReplicationFactor > 0 {
			defaults[replicationFactor] = strconv.Itoa(int(t.ReplicationFactor))
		}
	}
	return defaults, nil
}

// strongest returns the settings of the source with g's safest value, or nil.
func (m model) strongest(g safeguard) topicSettings {
	return m.settings[g.strongest(m.sources, m.settings)]
}

// durableTopic returns a topic that is as durable as each source, keeps every key
// and has no size limit. It also has the given settings.
func (m model) durableTopic(name string, given topicSettings) createtopics.RequestTopic {
	t := plainTopic(name)
	t.ReplicationFactor = int16(m.strongest(replicaGuard).number(replicationFactor, clusterDefault))

	assumed := make(topicSettings)
	if m.unknown {
		assumed[uncleanElection] = "false"
		// With fewer than three replicas, this would stop writes while one restarts.
		if replicas := m.strongest(replicaGuard).number(replicationFactor, m.defaults.number(replicationFactor, 0)); replicas >= 3 {
			assumed[minInSync] = strconv.FormatInt(min(max(2, m.defaults.number(minInSync, 0)), replicas), 10)
		}
	}
	settings := topicSettings{cleanupPolicy: "delete", retentionBytes: noLimit}
	for _, g := range durabilityGuards {
		wanted := m.strongest(g)
		if wanted == nil || g.weaker(wanted, assumed) {
			wanted = assumed
		}
		// Hosted clusters forbid some of these settings, so none is named without need.
		// A lower min.insync.replicas is needed: it goes with the source's replicas.
		if wanted[g.name] != "" && g.strength(wanted) > g.strength(m.defaults) || g.name == minInSync && g.weaker(wanted, m.defaults) {
			settings[g.name] = wanted[g.name]
		}
	}
	maps.Copy(settings, given)
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		t.Configs = append(t.Configs, createtopics.RequestConfig{Name: name, Value: settings[name]})
	}
	return t
}

// retentionMS returns a retention that is longer by wait than that of each source
// and the cluster's default.
func (m model) retentionMS(wait time.Duration) string {
	longest := minRetention
	for _, s := range m.settings {
		longest = max(longest, s.retention())
	}
	if m.defaults.readable() {
		longest = max(longest, m.defaults.retention())
	}
	if m.unknown || longest >= forever-wait {
		return noLimit
	}
	return strconv.FormatInt((longest + wait).Milliseconds(), 10)
}

// maxMessageBytes returns each source's limit and room for headers. The limits of
// the topics in withRoom include that room.
func (m model) maxMessageBytes(withRoom []string) string {
	var largest int64
	if m.unknown || len(m.sources) == 0 {
		largest = m.defaults.number(maxMessageBytes, defaultMaxMessageBytes) + headerRoom
	}
	for source, s := range m.settings {
		limit := s.number(maxMessageBytes, defaultMaxMessageBytes)
		if !slices.Contains(withRoom, source) {
			limit += headerRoom
		}
		largest = max(largest, limit)
	}
	return strconv.FormatInt(min(largest, math.MaxInt32), 10)
}

func (b *Broker) destinationTopic(ctx context.Context, d broker.Destination, created []string) (createtopics.RequestTopic, error) {
	m, err := b.modelFor(ctx, d.Topic, d.Sources)
	if err != nil {
		return createtopics.RequestTopic{}, err
	}
	t := m.durableTopic(d.Topic, topicSettings{retentionMS: m.retentionMS(max(0, d.Wait)), maxMessageBytes: m.maxMessageBytes(created)})
	for _, source := range m.sources {
		t.NumPartitions = max(t.NumPartitions, int32(b.cluster.partitions(source)))
	}
	return t, nil
}

// create returns once the cluster lists the topics.
func (b *Broker) create(ctx context.Context, topics ...createtopics.RequestTopic) error {
	if len(topics) == 0 {
		return nil
	}
	res, err := b.askController(ctx, &createtopics.Request{Topics: topics})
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

func (b *Broker) askController(ctx context.Context, req *createtopics.Request) (*createtopics.Response, error) {
	req.TimeoutMs = milliseconds(startTimeout)
	return call[*createtopics.Response](ctx, b.conns, cmp.Or(b.cluster.view.Load().controller, *b.cluster.answered.Load()), req)
}
