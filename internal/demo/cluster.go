package demo

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// names have a fresh prefix on a real cluster, so that the demo touches nothing
// else there.
type names struct {
	prefix, group                         string
	orders, retry, dead, receipts, failed string
	journal                               string
}

func freshPrefix() string { return "mulligan-demo-" + strings.ToLower(rand.Text()[:10]) + "." }

func newNames(p string) names {
	return names{
		prefix: p, group: p + "billing",
		orders: p + "orders", retry: p + "orders.retry", dead: p + "orders.dlq",
		receipts: p + "payments", failed: p + "payments.failed", journal: p + "orders.dlq.journal",
	}
}

func (n names) shorten(text string) string { return strings.ReplaceAll(text, n.prefix, "") }

// cluster is the demo's view of the broker, through a client that shares no
// code with the consumer.
type cluster struct {
	names  names
	client *kgo.Client
	admin  *kadm.Client
}

func connect(ctx context.Context, brokers []string, n names) (*cluster, error) {
	client, err := kgo.NewClient(
		kgo.SeedBrokers(strings.Fields(strings.Join(brokers, " "))...),
		kgo.ProducerLinger(0),
		kgo.DisableIdempotentWrite(), // or a write in flight would outlast its context
		kgo.MetadataMinAge(50*time.Millisecond),
	)
	if err != nil {
		return nil, err
	}
	if err := client.Ping(ctx); err != nil {
		client.Close()
		return nil, err
	}
	return &cluster{n, client, kadm.NewClient(client)}, nil
}

// place creates the topics that the consumer does not, and produces the orders.
func (c *cluster) place(ctx context.Context, orders []order) error {
	const partitions, defaultReplicas = 3, -1
	for _, topic := range []string{c.names.orders, c.names.receipts} {
		if _, err := c.admin.CreateTopic(ctx, partitions, defaultReplicas, nil, topic); err != nil {
			return fmt.Errorf("creating topic %s: %w", topic, err)
		}
	}
	records := make([]*kgo.Record, len(orders))
	for i, o := range orders {
		records[i] = &kgo.Record{Topic: c.names.orders, Key: []byte(o.ID), Value: o.payload()}
	}
	if err := c.client.ProduceSync(ctx, records...).FirstErr(); err != nil {
		return fmt.Errorf("producing the orders: %w", err)
	}
	return nil
}

// awaitCommitted waits for the orders first: once they are committed, the retry
// topic holds every copy that it will get.
func (c *cluster) awaitCommitted(ctx context.Context) error {
	for _, topic := range []string{c.names.orders, c.names.retry} {
		for !c.committed(ctx, topic) {
			select {
			case <-ctx.Done():
				return fmt.Errorf("consuming %s: %w", topic, context.Cause(ctx))
			case <-time.After(50 * time.Millisecond):
			}
		}
	}
	return nil
}

func (c *cluster) committed(ctx context.Context, topic string) bool {
	ends, err := c.admin.ListEndOffsets(ctx, topic)
	if err != nil || ends.Error() != nil {
		return false
	}
	commits, err := c.admin.FetchOffsets(ctx, c.names.group)
	if err != nil {
		return false
	}
	for partition, end := range ends[topic] {
		if commit, _ := commits.Lookup(topic, partition); max(commit.At, 0) < end.Offset {
			return false
		}
	}
	return true
}

// readBack returns the receipts, the dead letters and the notifications.
func (c *cluster) readBack(ctx context.Context) ([]*kgo.Record, error) {
	topics := []string{c.names.receipts, c.names.dead, c.names.failed}
	ends, err := c.admin.ListEndOffsets(ctx, topics...)
	if err := errors.Join(err, ends.Error()); err != nil {
		return nil, fmt.Errorf("reading back: %w", err)
	}
	total := 0
	ends.Each(func(end kadm.ListedOffset) { total += int(end.Offset) })

	c.client.AddConsumeTopics(topics...)
	var records []*kgo.Record
	for len(records) < total {
		fetches := c.client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return nil, fmt.Errorf("reading back: %w", err)
		}
		records = append(records, fetches.Records()...)
	}
	return records, nil
}

// close deletes the topics and the group, even if ctx has ended.
func (c *cluster) close(ctx context.Context) error {
	defer c.client.Close()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupLimit)
	defer cancel()

	n := c.names
	var errs []error
	deleted, err := c.admin.DeleteTopics(ctx, n.orders, n.retry, n.dead, n.receipts, n.failed, n.journal)
	errs = append(errs, err)
	for _, topic := range deleted {
		if !errors.Is(topic.Err, kerr.UnknownTopicOrPartition) {
			errs = append(errs, topic.Err)
		}
	}
	if _, err := c.admin.DeleteGroup(ctx, n.group); !errors.Is(err, kerr.GroupIDNotFound) {
		errs = append(errs, err)
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("cleaning up: delete the topics and the group named %s* by hand: %w", n.prefix, err)
	}
	return nil
}
