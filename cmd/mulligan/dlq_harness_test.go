package main

import (
	"context"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/mulligan/mulligan/broker"
)

// cluster is an embedded broker with the topics orders, refunds and dead.
type cluster struct {
	t      *testing.T
	addr   string
	client *kgo.Client
}

func newCluster(t *testing.T, letters ...*kgo.Record) *cluster {
	t.Helper()
	t.Parallel()
	embedded, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "orders", "refunds", "dead"))
	require.NoError(t, err)
	t.Cleanup(embedded.Close)
	c := &cluster{t: t, addr: embedded.ListenAddrs()[0]}
	c.client, err = kgo.NewClient(kgo.SeedBrokers(c.addr), kgo.DefaultProduceTopic("dead"), kgo.ProducerLinger(0))
	require.NoError(t, err)
	t.Cleanup(c.client.Close)
	require.NoError(t, c.client.ProduceSync(t.Context(), letters...).FirstErr())
	return c
}

// deadLetter has the headers that Mulligan shares with Silverback. Its value is
// its key.
func deadLetter(key, origin, group, reason string, age time.Duration) *kgo.Record {
	r := &kgo.Record{Key: []byte(key), Value: []byte(key), Timestamp: time.Now().Add(-age)}
	for _, h := range [][2]string{
		{broker.HeaderMessageID, "id-" + key}, {broker.HeaderFailureReason, reason}, {broker.HeaderSourceTopic, origin}, {broker.HeaderSourceGroup, group},
	} {
		r.Headers = append(r.Headers, kgo.RecordHeader{Key: h[0], Value: []byte(h[1])})
	}
	return r
}

func fourLetters() []*kgo.Record {
	return []*kgo.Record{
		deadLetter("a", "orders", "billing", "card 1111 declined", 50*time.Hour),
		deadLetter("b", "orders", "billing", "card 2222 declined", 3*time.Hour),
		deadLetter("c", "orders", "shipping", "no such Street", time.Hour),
		deadLetter("d", "refunds", "billing", "card 3333 declined", time.Minute),
	}
}

// outcome is what a command left behind.
type outcome struct {
	out, remarks string
	exit         int
}

func (c *cluster) arguments(args ...string) []string {
	return append([]string{"dlq", args[0], "--brokers", c.addr, "--topic", "dead"}, args[1:]...)
}

func (c *cluster) dlq(args ...string) outcome { return c.dlqUntil(c.t.Context(), args...) }

func (c *cluster) dlqUntil(ctx context.Context, args ...string) outcome {
	var out, remarks strings.Builder
	root := rootCommand()
	root.SetArgs(c.arguments(args...))
	root.SetIn(strings.NewReader("y\n"))
	root.SetOut(&out)
	root.SetErr(&remarks)
	err := runRoot(ctx, root)
	return outcome{out.String(), remarks.String(), exitCode(err)}
}

func (c *cluster) must(args ...string) outcome {
	c.t.Helper()
	o := c.dlq(args...)
	require.Zero(c.t, o.exit, "%v: %s", args, o.remarks)
	return o
}

// field returns one field of each line of JSON.
func (c *cluster) field(name string, args ...string) (values []any) {
	c.t.Helper()
	for doc := range strings.Lines(c.must(append(args, "--json")...).out) {
		var fields map[string]any
		require.NoError(c.t, json.Unmarshal([]byte(doc), &fields))
		values = append(values, fields[name])
	}
	return values
}

// keys joins the keys of the letters that the filters choose.
func (c *cluster) keys(filters ...string) (keys string) {
	c.t.Helper()
	for _, key := range c.field("key", append([]string{"list"}, filters...)...) {
		keys += key.(string)
	}
	return keys
}

// size returns how many records a topic has, and 0 if it does not exist.
func (c *cluster) size(topic string) int {
	ends, _ := kadm.NewClient(c.client).ListEndOffsets(c.t.Context(), topic)
	return int(max(0, ends[topic][0].Offset))
}
