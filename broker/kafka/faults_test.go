package kafka_test

import (
	"context"
	"log/slog"
	"net/netip"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/kafka"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/errorpolicy"
)

const patience = 30 * time.Second

// moveAll starts a consumer that moves n new messages from T to D.
func moveAll(t *testing.T, b broker.Broker, n int, before func()) (result <-chan error, calls *atomic.Int64) {
	t.Helper()
	messages := make([]broker.Message, n)
	for i := range messages {
		messages[i] = broker.Message{Topic: "T", Key: []byte(strconv.Itoa(i))}
	}
	require.NoError(t, broker.Send(t.Context(), b, messages...))
	before()

	calls = new(atomic.Int64)
	c, err := consumer.New(b, consumer.Config{
		Group:          "g",
		Topics:         []string{"T"},
		Handler:        func(context.Context, broker.Message) error { calls.Add(1); return assert.AnError },
		OnError:        errorpolicy.Chain(errorpolicy.MoveMessage("D")),
		CommitInterval: 10 * time.Millisecond,
		Logger:         slog.New(slog.DiscardHandler),
	})
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	done := make(chan error, 1)
	var running sync.WaitGroup
	running.Go(func() { done <- c.Run(ctx) })
	t.Cleanup(func() { cancel(); running.Wait() })
	return done, calls
}

func committed(cluster *kfake.Cluster) (sum int64) {
	if g := cluster.GroupInfo("g"); g != nil {
		for _, c := range g.Commits["T"] {
			sum += c.Offset
		}
	}
	return sum
}

func fault(key kmsg.Key, err *kerr.Error, count int) kfake.Fault {
	return kfake.Fault{Keys: []kmsg.Key{key}, Err: err, Count: count}
}

func TestPassingErrorsAreWaitedOut(t *testing.T) {
	for _, f := range []kfake.Fault{
		fault(kmsg.Metadata, kerr.LeaderNotAvailable, 2),
		fault(kmsg.FindCoordinator, kerr.CoordinatorNotAvailable, 2),
		fault(kmsg.JoinGroup, kerr.NotCoordinator, 2),
		fault(kmsg.SyncGroup, kerr.RebalanceInProgress, 2),
		fault(kmsg.OffsetFetch, kerr.CoordinatorLoadInProgress, 2),
		fault(kmsg.ListOffsets, kerr.OffsetNotAvailable, 4),
		fault(kmsg.Fetch, kerr.NotLeaderForPartition, 4),
		fault(kmsg.Fetch, kerr.OffsetOutOfRange, 2),
		fault(kmsg.Produce, kerr.NotEnoughReplicas, 4),
		fault(kmsg.OffsetCommit, kerr.NotCoordinator, 2),
	} {
		t.Run(f.Keys[0].Name()+"/"+f.Err.Message, func(t *testing.T) {
			t.Parallel()
			cluster, b := start(t, kafka.Config{OutOfRange: kafka.Latest()}, kfake.SeedTopics(3, "T", "D"))
			var injected *kfake.FaultHandle
			_, calls := moveAll(t, b, 100, func() { injected = cluster.Fault(f) })
			require.Eventually(t, func() bool { return committed(cluster) == 100 }, patience, 10*time.Millisecond)
			assert.EqualValues(t, 100, calls.Load())
			assert.Positive(t, injected.Hits())
		})
	}
}

func TestARefusalEndsTheRunWithItsCauseAndNothingCommitted(t *testing.T) {
	for want, f := range map[string]kfake.Fault{
		`join group "g"`:     fault(kmsg.JoinGroup, kerr.GroupAuthorizationFailed, -1),
		`read T/0`:           fault(kmsg.Fetch, kerr.TopicAuthorizationFailed, -1),
		`write to topic "D"`: fault(kmsg.Produce, kerr.TopicAuthorizationFailed, -1),
		`commit T/0`:         fault(kmsg.OffsetCommit, kerr.GroupAuthorizationFailed, -1),
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			cluster, b := start(t, kafka.Config{}, kfake.SeedTopics(1, "T", "D"))
			result, _ := moveAll(t, b, 5, func() { cluster.Fault(f) })
			err := <-result
			assert.ErrorContains(t, err, want)
			assert.ErrorContains(t, err, "Authorization Failed")
			assert.Zero(t, committed(cluster))
		})
	}
}

func TestWritesWaitForAllReplicasAndCommitsCarryNoEpoch(t *testing.T) {
	cluster, b := start(t, kafka.Config{}, kfake.SeedTopics(1, "T", "D"))
	seen := cluster.Fault(kfake.Fault{Observe: true, Count: -1, Keys: []kmsg.Key{kmsg.Produce, kmsg.OffsetCommit}, When: func(req kmsg.Request) bool {
		switch req := req.(type) {
		case *kmsg.ProduceRequest:
			assert.EqualValues(t, -1, req.Acks)
		case *kmsg.OffsetCommitRequest:
			assert.EqualValues(t, -1, req.Topics[0].Partitions[0].LeaderEpoch)
		}
		return true
	}})
	moveAll(t, b, 1, func() {})
	require.Eventually(t, func() bool { return committed(cluster) == 1 }, patience, 10*time.Millisecond)
	assert.GreaterOrEqual(t, seen.Hits(), 3)
}

func TestClosingTheBrokerEndsARunningConsumer(t *testing.T) {
	cluster, b := start(t, kafka.Config{}, kfake.SeedTopics(1, "T", "D"))
	result, _ := moveAll(t, b, 1, func() {})
	require.Eventually(t, func() bool { return committed(cluster) == 1 }, patience, 10*time.Millisecond)
	require.NoError(t, b.Close())
	assert.ErrorIs(t, <-result, broker.ErrClosed)
}

func TestAnIdleConsumerSettlesIntoOneLongPoll(t *testing.T) {
	t.Parallel()
	cluster, b := start(t, kafka.Config{}, kfake.NumBrokers(1), kfake.SeedTopics(8, "T", "D"))
	moveAll(t, b, 20, func() {})
	whole := cluster.Fault(kfake.Fault{Observe: true, Count: -1, Keys: []kmsg.Key{kmsg.Fetch}, When: func(req kmsg.Request) bool {
		fetch := req.(*kmsg.FetchRequest)
		return fetch.MaxWaitMillis >= 500 && len(fetch.Topics[0].Partitions) == 8
	}})
	assert.Eventually(t, func() bool { return whole.Hits() >= 2 }, patience, 10*time.Millisecond)
}

func TestLatestNeverSkipsTheConsumersOwnCopies(t *testing.T) {
	_, b := start(t, kafka.Config{StartAt: kafka.Latest()}, kfake.SeedTopics(1, "T"))
	c, err := consumer.New(b, consumer.Config{
		Group:   "g",
		Topics:  []string{"T"},
		Handler: func(context.Context, broker.Message) error { return nil },
		OnError: errorpolicy.Chain(errorpolicy.MoveMessage("T").MaxFailedAttempts(1)),
		Logger:  slog.New(slog.DiscardHandler),
	})
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	assert.ErrorContains(t, c.Run(ctx), "could pass over moved copies")
}

func TestAdvertisedAddressesThatLeadNowhereAreAnErrorAtStart(t *testing.T) {
	t.Parallel()
	cluster, b := start(t, kafka.Config{}, kfake.NumBrokers(1))
	gone, _ := start(t, kafka.Config{}, kfake.NumBrokers(1))
	closed := netip.MustParseAddrPort(gone.ListenAddrs()[0])
	gone.Close()
	cluster.ControlKey(kmsg.Metadata.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		res := req.ResponseKind().(*kmsg.MetadataResponse)
		res.Brokers = []kmsg.MetadataResponseBroker{{Host: closed.Addr().String(), Port: int32(closed.Port())}}
		return res, nil, true
	})
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
	defer cancel()
	_, err := b.Subscribe(ctx, broker.Request{Group: "g"})
	assert.ErrorContains(t, err, "advertised.listeners")
	assert.ErrorContains(t, err, closed.String())
}
