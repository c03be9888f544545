// These tests have the last release and the working tree each read what the other
// stored in Kafka. They run both versions as processes, which scripts/compat.sh
// builds:
//
//	eval "$(scripts/kafka.sh start)"
//	scripts/compat.sh stored -v
package compat_test

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

var (
	brokers  = os.Getenv("MULLIGAN_KAFKA_BROKERS")
	programs = os.Getenv("MULLIGAN_COMPAT_PROGRAMS")
)

// patience bounds every wait. It only decides how soon a broken test fails.
const patience = time.Minute

// version is a build of Mulligan.
type version string

const (
	released version = "released"
	current  version = "current"
)

func (v version) program(name string) string { return filepath.Join(programs, string(v), name) }

// bothWays runs a test as an upgrade and as a rollback.
func bothWays(t *testing.T, test func(t *testing.T, s *service, writer, reader version)) {
	t.Parallel()
	t.Run("upgrade", func(t *testing.T) { test(t, newService(t), released, current) })
	t.Run("rollback", func(t *testing.T) { test(t, newService(t), current, released) })
}

// service is one test's topics, each with one partition, and its group.
type service struct {
	t      *testing.T
	client *kgo.Client
	admin  *kadm.Client

	name, group                 string
	orders, refunds, retry, dlq string
}

func newService(t *testing.T) *service {
	t.Helper()
	if programs == "" {
		require.Empty(t, os.Getenv("MULLIGAN_TEST_ALL"), "needs the programs that scripts/compat.sh builds")
		t.Skip("needs the programs that scripts/compat.sh builds")
	}
	t.Parallel()
	client, err := kgo.NewClient(kgo.SeedBrokers(strings.Split(brokers, ",")...), kgo.MetadataMinAge(50*time.Millisecond))
	require.NoError(t, err)
	t.Cleanup(client.Close)
	name := "compat-" + rand.Text()[:8]
	s := &service{t: t, client: client, admin: kadm.NewClient(client), name: name, group: name + ".billing"}
	s.orders, s.refunds, s.retry, s.dlq = s.createTopic("orders"), s.createTopic("refunds"), s.createTopic("retry"), s.createTopic("dlq")
	return s
}

func (s *service) createTopic(suffix string) string {
	s.t.Helper()
	topic := s.name + "." + suffix
	_, err := s.admin.CreateTopic(s.t.Context(), 1, -1, nil, topic)
	require.NoError(s.t, err)
	s.awaitSize(topic, 0)
	return topic
}

// configure changes one setting of a topic.
func (s *service) configure(topic, name, value string) {
	s.t.Helper()
	altered, err := s.admin.AlterTopicConfigs(s.t.Context(), []kadm.AlterConfig{{Name: name, Value: &value}}, topic)
	require.NoError(s.t, err)
	require.NoError(s.t, altered[0].Err)
	s.await(func(c *assert.CollectT) {
		topics, err := s.admin.DescribeTopicConfigs(s.t.Context(), topic)
		require.NoError(c, err)
		assert.True(c, slices.ContainsFunc(topics[0].Configs, func(setting kadm.Config) bool {
			return setting.Key == name && setting.MaybeValue() == value
		}), "%s has %s=%s", topic, name, value)
	})
}

// await repeats check until it passes, and else ends the test.
func (s *service) await(check func(c *assert.CollectT)) {
	s.t.Helper()
	require.EventuallyWithT(s.t, check, patience, 50*time.Millisecond)
}

// send writes values with the header "tenant: acme". What precedes a colon in a
// value is its key too. It returns the identity that each message must keep.
func (s *service) send(topic string, values ...string) (identities []string) {
	s.t.Helper()
	records := make([]*kgo.Record, len(values))
	for i, value := range values {
		records[i] = &kgo.Record{Topic: topic, Value: []byte(value), Headers: []kgo.RecordHeader{{Key: "tenant", Value: []byte("acme")}}}
		if key, _, keyed := strings.Cut(value, ":"); keyed {
			records[i].Key = []byte(key)
		}
	}
	return s.produce(records...)
}

func (s *service) produce(records ...*kgo.Record) (identities []string) {
	s.t.Helper()
	require.NoError(s.t, s.client.ProduceSync(s.t.Context(), records...).FirstErr())
	for _, r := range records {
		identities = append(identities, fmt.Sprintf("%s/0/%d@%d", r.Topic, r.Offset, r.Timestamp.UnixMilli()))
	}
	return identities
}

// size returns how many records a topic has had.
func (s *service) size(t require.TestingT, topic string) int64 {
	ends, err := s.admin.ListEndOffsets(s.t.Context(), topic)
	require.NoError(t, err)
	require.NoError(t, ends.Error())
	end, listed := ends.Lookup(topic, 0)
	require.True(t, listed, "%s has no end offset", topic)
	return end.Offset
}

func (s *service) awaitSize(topic string, want int64) {
	s.t.Helper()
	s.await(func(c *assert.CollectT) { assert.Equal(c, want, s.size(c, topic), "records in %s", topic) })
}

// awaitMember waits until a worker has joined the group.
func (s *service) awaitMember(group string) {
	s.t.Helper()
	s.await(func(c *assert.CollectT) {
		groups, err := s.admin.DescribeGroups(s.t.Context(), group)
		require.NoError(c, err)
		assert.Equal(c, "Stable", groups[group].State)
	})
}
