package kafka

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/describeconfigs"
)

// The names of a topic's settings.
const (
	cleanupPolicy   = "cleanup.policy"
	retentionMS     = "retention.ms"
	retentionBytes  = "retention.bytes"
	maxMessageBytes = "max.message.bytes"
	minInSync       = "min.insync.replicas"
	uncleanElection = "unclean.leader.election.enable"
	flushMessages   = "flush.messages"
	flushMS         = "flush.ms"

	// replicationFactor comes from the topic's metadata, so it is always known.
	replicationFactor = "replication.factor"
)

const (
	// noLimit is the value of a retention setting that deletes nothing.
	noLimit = "-1"

	// forever is the retention of a topic that deletes nothing by age.
	forever time.Duration = math.MaxInt64
)

// topicSettings are the values in effect, by name. Those that the cluster did not
// tell are absent.
type topicSettings map[string]string

// readable reports whether the cluster told when the topic deletes records.
func (s topicSettings) readable() bool { return s[retentionMS] != "" }

func (s topicSettings) compacted() bool { return strings.Contains(s[cleanupPolicy], "compact") }

func (s topicSettings) limitsSize() bool { return s.number(retentionBytes, -1) >= 0 }

// retention is forever if the settings are not readable.
func (s topicSettings) retention() time.Duration {
	retention, err := time.ParseDuration(s[retentionMS] + "ms")
	if err != nil || retention < 0 { // one that overflows is over 290 years
		return forever
	}
	return max(retention, time.Millisecond)
}

func (s topicSettings) number(name string, otherwise int64) int64 {
	n, err := strconv.ParseInt(s[name], 10, 64)
	if err != nil {
		return otherwise
	}
	return n
}

// applyCleanupPolicy removes the retention limits that the policy leaves unused.
func (s topicSettings) applyCleanupPolicy() {
	if policy, known := s[cleanupPolicy]; known && !strings.Contains(policy, "delete") {
		s[retentionMS], s[retentionBytes] = noLimit, noLimit
	}
}

// readSettings returns the settings of topics that were looked up and exist.
func (b *Broker) readSettings(ctx context.Context, topics []string) (map[string]topicSettings, error) {
	if len(topics) == 0 {
		return nil, nil
	}
	settings := make(map[string]topicSettings)
	req := new(describeconfigs.Request)
	for _, topic := range topics {
		settings[topic] = topicSettings{replicationFactor: strconv.Itoa(b.cluster.topic(topic).replicas)}
		req.Resources = append(req.Resources, describeconfigs.RequestResource{
			ResourceType: int8(kafkago.ResourceTypeTopic),
			ResourceName: topic,
			ConfigNames:  []string{cleanupPolicy, retentionMS, retentionBytes, maxMessageBytes, minInSync, uncleanElection, flushMessages, flushMS},
		})
	}
	res, err := askAny[*describeconfigs.Response](ctx, b.cluster, req)
	if errors.Is(err, errNoVersion) {
		return settings, nil
	} else if err != nil {
		return nil, err
	}
	for _, r := range res.Resources {
		s := settings[r.ResourceName]
		if s == nil {
			return nil, errNotKafka
		}
		if code := kafkago.Error(r.ErrorCode); code.Temporary() {
			return nil, fmt.Errorf("read the settings of topic %q: %w", r.ResourceName, code)
		}
		for _, e := range r.ConfigEntries {
			s[e.ConfigName] = e.ConfigValue
		}
		s.applyCleanupPolicy()
	}
	return settings, nil
}

func unreadableError(topic string) error {
	return fmt.Errorf("the settings of topic %q could not be read, so its retention, durability and size limit are unknown; allow this client DescribeConfigs on the topic", topic)
}
