package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/mulligan/mulligan/bench/trial"
)

// cluster makes the topics and groups of a run, and deletes them.
type cluster struct {
	seeds []string
	nodes kadm.BrokerDetails
	admin *kadm.Client
	text  []byte

	prefix string
	serial int
	topics map[string]bool
	groups []string
	inputs map[shape]string
	unused string // a dead-letter topic that no trial has had reason to write to
}

func connect(ctx context.Context, brokers string) (*cluster, error) {
	c := &cluster{
		seeds: strings.Split(brokers, ","), text: prose(), prefix: "bench-" + strings.ToLower(rand.Text()[:4]),
		topics: map[string]bool{}, inputs: map[shape]string{},
	}
	var err error
	if c.admin, err = kadm.NewOptClient(kgo.SeedBrokers(c.seeds...), kgo.MetadataMinAge(10*time.Millisecond)); err != nil {
		return nil, err
	}
	if c.nodes, err = c.admin.ListBrokers(ctx); err != nil {
		c.admin.Close()
		return nil, fmt.Errorf("reaching Kafka at %s: %w", brokers, err)
	}
	return c, nil
}

func (c *cluster) close() error {
	defer c.admin.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	err := c.drop(ctx, slices.Collect(maps.Keys(c.topics))...)
	_, _ = c.admin.DeleteGroups(ctx, c.groups...) // Kafka expires those that a pilot has not left
	return err
}

func (c *cluster) name(kind string) string {
	c.serial++
	return c.prefix + "-" + kind + strconv.Itoa(c.serial)
}

// create returns a new topic, once every partition has a leader that answers.
func (c *cluster) create(ctx context.Context, kind string, partitions int) (string, error) {
	topic := c.name(kind)
	return topic, c.createNamed(ctx, topic, partitions)
}

func (c *cluster) createNamed(ctx context.Context, topic string, partitions int) error {
	c.topics[topic] = true
	configs := map[string]*string{"file.delete.delay.ms": new("0")}
	if _, err := c.admin.CreateTopic(ctx, int32(partitions), int16(min(3, len(c.nodes))), configs, topic); err != nil {
		return fmt.Errorf("creating %s: %w", topic, err)
	}
	return await(ctx, "the leaders of "+topic, func() bool {
		ends, err := c.admin.ListEndOffsets(ctx, topic)
		return err == nil && ends.Error() == nil && len(ends[topic]) == partitions
	})
}

func (c *cluster) drop(ctx context.Context, topics ...string) error {
	topics = slices.DeleteFunc(topics, func(topic string) bool { return !c.topics[topic] })
	if len(topics) == 0 {
		return nil
	}
	deleted, err := c.admin.DeleteTopics(ctx, topics...)
	if err = errors.Join(err, deleted.Error()); err != nil {
		return fmt.Errorf("deleting %v: %w", topics, err)
	}
	for _, topic := range topics {
		delete(c.topics, topic)
	}
	return nil
}

// input returns the topic of this shape, which it fills the first time.
func (c *cluster) input(ctx context.Context, s shape) (string, error) {
	if topic, ok := c.inputs[s]; ok {
		return topic, nil
	}
	topic, err := c.create(ctx, "in", s.partitions)
	if err == nil {
		err = c.produce(ctx, topic, s, 0)
	}
	if err == nil {
		c.inputs[s] = topic
	}
	return topic, err
}

// produce writes a shape's records: at once, or evenly over a live period.
func (c *cluster) produce(ctx context.Context, topic string, s shape, live time.Duration, changes ...func(*kgo.Record)) error {
	opts := []kgo.Opt{
		kgo.SeedBrokers(c.seeds...), kgo.DefaultProduceTopic(topic), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(codecs[s.codec]), kgo.MaxBufferedRecords(200_000), kgo.MaxBufferedBytes(64 << 20),
	}
	if s.singles {
		opts = append(opts, kgo.ProducerBatchMaxBytes(512)) // too small for two
	}
	if s.singles || live > 0 {
		opts = append(opts, kgo.ProducerLinger(0))
	}
	client, err := kgo.NewClient(opts...)
	if err != nil {
		return err
	}
	defer client.Close()

	var failure atomic.Pointer[error]
	written := func(_ *kgo.Record, err error) {
		if err != nil {
			failure.Store(new(err))
		}
	}
	began := time.Now()
	for i := int64(0); i < s.messages && ctx.Err() == nil; i++ {
		r := s.record(c.text, int(i%int64(s.partitions)), i/int64(s.partitions))
		for _, change := range changes {
			change(r)
		}
		if live > 0 {
			time.Sleep(time.Until(began.Add(live * time.Duration(i) / time.Duration(s.messages))))
			trial.StampValue(r.Value, time.Now())
		}
		client.Produce(ctx, r, written)
	}
	err = client.Flush(ctx)
	if failed := failure.Load(); failed != nil {
		return fmt.Errorf("filling %s: %w", topic, *failed)
	}
	return err
}

// startGroup returns a new group that has committed spec.From.
func (c *cluster) startGroup(ctx context.Context, spec *trial.Spec) (string, error) {
	group := c.name("g")
	c.groups = append(c.groups, group)
	var offsets kadm.Offsets
	for p := range spec.Partitions {
		offsets.AddOffset(spec.Topic, int32(p), spec.From, -1)
	}
	return group, await(ctx, "the first commit of "+group, func() bool {
		return c.admin.CommitAllOffsets(ctx, group, offsets) == nil
	})
}

// feed produces a live trial's records, once its consumer has joined.
func (c *cluster) feed(ctx context.Context, spec *trial.Spec, s shape) error {
	err := await(ctx, "a member of "+spec.Group, func() bool {
		groups, err := c.admin.DescribeGroups(ctx, spec.Group)
		return err == nil && groups[spec.Group].State == "Stable"
	})
	if err != nil {
		return err
	}
	time.Sleep(100 * time.Millisecond) // for its first fetch
	return c.produce(ctx, spec.Topic, s, spec.Live)
}

func await(ctx context.Context, what string, ready func() bool) error {
	for deadline := time.Now().Add(30 * time.Second); !ready(); time.Sleep(10 * time.Millisecond) {
		if ctx.Err() != nil || time.Now().After(deadline) {
			return errors.Join(errors.New("gave up waiting for "+what), ctx.Err())
		}
	}
	return nil
}
