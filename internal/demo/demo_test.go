package demo_test

import (
	"context"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/mulligan/mulligan/internal/demo"
)

// newCluster has a topic of somebody else's, and checks at the end of the test
// that this is all it has.
func newCluster(t *testing.T) *kfake.Cluster {
	t.Helper()
	cluster, err := kfake.NewCluster(kfake.SeedTopics(1, "orders"))
	require.NoError(t, err)
	t.Cleanup(func() {
		defer cluster.Close()
		admin, err := kadm.NewOptClient(kgo.SeedBrokers(cluster.ListenAddrs()...))
		require.NoError(t, err)
		defer admin.Close()
		ctx := context.WithoutCancel(t.Context())
		topics, err := admin.ListTopics(ctx)
		require.NoError(t, err)
		assert.Equal(t, []string{"orders"}, topics.Names())
		groups, err := admin.ListGroups(ctx)
		require.NoError(t, err)
		assert.Empty(t, groups.Groups())
	})
	return cluster
}

func TestTheDemoShowsEveryOutcomeAndCleansUp(t *testing.T) {
	t.Parallel()
	var out strings.Builder

	require.NoError(t, demo.Run(t.Context(), &out, newCluster(t).ListenAddrs()))

	for _, row := range []string{
		`charged at once +920 +920`,
		`charged after a retry +50 +50`,
		`charged from the retry topic +20 +20`,
		`dead-lettered +10 +10`,
		`failure notified +10 +10`,
		`lost +0 +0`,
		`x-failure-reason +charging order-0007: payment gateway is busy`,
		`x-failed-attempts +4\n`,
	} {
		assert.Regexp(t, row, out.String())
	}
}

func TestAnInterruptedDemoFailsAndCleansUp(t *testing.T) {
	t.Parallel()
	cluster := newCluster(t)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	cluster.ControlKey(kmsg.Fetch.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		interrupt()
		return nil, nil, false
	})

	assert.ErrorIs(t, demo.Run(ctx, io.Discard, cluster.ListenAddrs()), context.Canceled)
}

func TestTheDemoNamesWhatTheClusterRefuses(t *testing.T) {
	t.Parallel()
	cluster := newCluster(t)
	cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.CreateTopics}, Err: kerr.TopicAuthorizationFailed, Count: -1})

	err := demo.Run(t.Context(), io.Discard, cluster.ListenAddrs())

	assert.ErrorIs(t, err, kerr.TopicAuthorizationFailed)
	assert.ErrorContains(t, err, "creating topic mulligan-demo-")
}

func TestTheDemoEndsInTimeOnAClusterThatFallsSilent(t *testing.T) {
	t.Parallel()
	cluster, err := kfake.NewCluster()
	require.NoError(t, err)
	defer cluster.Close()
	silent := false
	cluster.Control(func(req kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		silent = silent || req.Key() == kmsg.Fetch.Int16()
		return nil, nil, silent
	})
	began := time.Now()

	err = demo.Run(t.Context(), io.Discard, cluster.ListenAddrs())

	assert.ErrorContains(t, err, "by hand")
	assert.Less(t, time.Since(began), 15*time.Second)
}

func TestTheDemoNamesAnAddressThatDoesNotAnswer(t *testing.T) {
	t.Parallel()
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1))
	require.NoError(t, err)
	gone := cluster.ListenAddrs()
	cluster.Close()

	assert.ErrorContains(t, demo.Run(t.Context(), io.Discard, gone), "cannot reach Kafka at "+gone[0])
}
