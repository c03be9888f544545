package kafka_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/kafka"
)

func readAll(t *testing.T, b broker.Log, spans ...broker.Span) (offsets []int64, err error) {
	t.Helper()
	err = b.Read(t.Context(), "T", spans, func(m *broker.Message) error {
		offsets = append(offsets, m.Offset)
		return nil
	})
	return offsets, err
}

func startLog(t *testing.T) (*kfake.Cluster, *kafka.Broker) {
	t.Helper()
	cluster, b := start(t, kafka.Config{}, kfake.SeedTopics(1, "T"))
	for range 4 {
		require.NoError(t, broker.Send(t.Context(), b, broker.Message{Topic: "T"}))
	}
	return cluster, b
}

func TestAReadGoesOnPastWhatRetentionHasDeleted(t *testing.T) {
	cluster, b := startLog(t)
	require.NoError(t, cluster.DeleteRecords("T", 0, 2))
	offsets, err := readAll(t, b, broker.Span{End: 4})
	require.NoError(t, err)
	assert.Equal(t, []int64{2, 3}, offsets)
}

func TestAReadWaitsOutAMovedLeader(t *testing.T) {
	cluster, b := startLog(t)
	cluster.Fault(fault(kmsg.Fetch, kerr.NotLeaderForPartition, 2))
	offsets, err := readAll(t, b, broker.Span{End: 4})
	require.NoError(t, err)
	assert.Len(t, offsets, 4)
}

func TestAReadBeyondTheLogIsAnError(t *testing.T) {
	_, b := startLog(t)
	_, err := readAll(t, b, broker.Span{Start: 9, End: 10})
	assert.ErrorContains(t, err, "offset 9 is outside the log")
}

func TestAJournalThatWouldForgetIsRefused(t *testing.T) {
	cluster, b := start(t, kafka.Config{})
	for name, settings := range map[string]map[string]string{
		"D":         {"retention.ms": "7200000"},
		"compacted": {"cleanup.policy": "compact"},
		"brief":     {"retention.ms": "3600000"},
		"long":      {"retention.ms": "7200000"},
	} {
		require.NoError(t, cluster.CreateTopic(name, 1, settings))
	}
	assert.ErrorContains(t, b.PrepareJournal(t.Context(), "compacted", "D"), "cleanup.policy")
	assert.ErrorContains(t, b.PrepareJournal(t.Context(), "brief", "D"), "retention.ms")
	assert.NoError(t, b.PrepareJournal(t.Context(), "long", "D"))
}
