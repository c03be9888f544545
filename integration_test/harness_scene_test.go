package integration_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/mulligan/mulligan/broker/kafka"
)

// scene is one test's share of the cluster: fresh names, a group, and an
// independent client. Its methods fail the test, so only the test's own
// goroutine calls them.
type scene struct {
	t      *testing.T
	prefix string
	group  string
	kafka  kafka.Config // for the members started from now on
	client *kgo.Client
	admin  *kadm.Client
}

// newScene returns a scene, and lets the test run beside others.
func newScene(t *testing.T) *scene {
	t.Helper()
	t.Parallel()
	return newSoloScene(t)
}

// newSoloScene leaves the test to run alone, as one that stops nodes or measures
// must.
func newSoloScene(t *testing.T) *scene {
	t.Helper()
	s := &scene{t: t, prefix: "mulligan-test-" + strings.ToLower(rand.Text()[:10]) + "."}
	s.group = s.name("billing")
	s.kafka = kafka.Config{
		Brokers:           cluster.brokers,
		SessionTimeout:    6 * time.Second, // the least that Kafka allows by default
		HeartbeatInterval: 100 * time.Millisecond,
	}
	s.client = s.newClient()
	s.admin = kadm.NewClient(s.client)
	t.Cleanup(s.clear)
	return s
}

func (s *scene) name(name string) string { return s.prefix + name }

// as returns the same scene for another group.
func (s *scene) as(group string) *scene {
	other := *s
	other.group = s.name(group)
	return &other
}

// with returns the same scene with changed settings for its members.
func (s *scene) with(change func(*kafka.Config)) *scene {
	other := *s
	change(&other.kafka)
	return &other
}

func (s *scene) newClient(opts ...kgo.Opt) *kgo.Client {
	s.t.Helper()
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(cluster.brokers...),
		kgo.MetadataMinAge(10 * time.Millisecond), // also how stale kadm's answers may be
		kgo.RetryBackoffFn(func(int) time.Duration { return 100 * time.Millisecond }),
		kgo.UnknownTopicRetries(50),
		kgo.ProducerLinger(0),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
	}, opts...)...)
	require.NoError(s.t, err)
	s.t.Cleanup(client.Close)
	return client
}

// ctx bounds a request, and is still live during the test's clean-up.
func (s *scene) ctx() context.Context {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(s.t.Context()), patience)
	s.t.Cleanup(cancel)
	return ctx
}

// clear deletes the scene's topics and groups, as far as it can: a failure here
// says nothing about the code under test.
func (s *scene) clear() {
	ours := func(names []string) (own []string) {
		for _, name := range names {
			if strings.HasPrefix(name, s.prefix) {
				own = append(own, name)
			}
		}
		return own
	}
	groups, _ := s.admin.ListGroups(s.ctx())
	_, errGroups := s.admin.DeleteGroups(s.ctx(), ours(groups.Groups())...)
	topics, _ := s.admin.ListTopics(s.ctx())
	_, errTopics := s.admin.DeleteTopics(s.ctx(), ours(topics.Names())...)
	if err := errors.Join(errGroups, errTopics); err != nil {
		s.t.Log("cleaning up:", err)
	}
}

// topic creates a topic with "key=value" settings, and returns its full name.
func (s *scene) topic(name string, partitions int, settings ...string) string {
	s.t.Helper()
	s.createTopic(s.name(name), partitions, settings...)
	return s.name(name)
}

func (s *scene) createTopic(topic string, partitions int, settings ...string) {
	s.t.Helper()
	configs := map[string]*string{}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		configs[key] = &value
	}
	_, err := s.admin.CreateTopic(s.ctx(), int32(partitions), -1, configs, topic)
	require.NoError(s.t, err)
	s.awaitPartitions(topic, partitions)
}

func (s *scene) deleteTopic(topic string) {
	s.t.Helper()
	_, err := s.admin.DeleteTopic(s.ctx(), topic)
	require.NoError(s.t, err)
	s.awaitPartitions(topic, 0)
	s.client.PurgeTopicsFromClient(topic)
}

// awaitPartitions waits until every broker agrees, since each learns of a change
// in its own time.
func (s *scene) awaitPartitions(topic string, want int) {
	s.t.Helper()
	await(s.t, func() error {
		for _, seed := range s.client.SeedBrokers() {
			partitions, err := s.partitionsAt(seed, topic)
			if err != nil {
				return err
			}
			if len(partitions) != want {
				return fmt.Errorf("%s has %d partitions, want %d", topic, len(partitions), want)
			}
		}
		return nil
	})
}

// partitionsAt asks the broker itself, because kadm answers from a cache.
func (s *scene) partitionsAt(b kmsg.Requestor, topic string) ([]kmsg.MetadataResponseTopicPartition, error) {
	req := kmsg.NewPtrMetadataRequest()
	req.Topics = []kmsg.MetadataRequestTopic{{Topic: &topic}}
	resp, err := req.RequestWith(s.ctx(), b)
	if err != nil {
		return nil, err
	}
	return resp.Topics[0].Partitions, nil
}

func (s *scene) setting(topic, key string) string {
	s.t.Helper()
	described, err := s.admin.DescribeTopicConfigs(s.ctx(), topic)
	require.NoError(s.t, err)
	for _, config := range described[0].Configs {
		if config.Key == key {
			return config.MaybeValue()
		}
	}
	return ""
}
