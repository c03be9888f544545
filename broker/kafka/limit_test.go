package kafka_test

import (
	"testing"

	"github.com/segmentio/kafka-go/compress"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/kafka"
)

func readTopic(t *testing.T, b *kafka.Broker, topic string) (read []broker.Position) {
	t.Helper()
	spans, err := b.Spans(t.Context(), topic)
	require.NoError(t, err)
	require.NoError(t, b.Read(t.Context(), topic, spans, func(m *broker.Message) error {
		read = append(read, m.Position())
		return nil
	}))
	return read
}

func TestNoBatchIsWrittenThatCouldNotBeRead(t *testing.T) {
	_, b := start(t, kafka.Config{MaxBatchBytes: 10_000, Compression: compress.Zstd}, kfake.SeedTopics(1, "T"))
	for _, m := range []broker.Message{{Topic: "T", Value: make([]byte, 10_000)}, {Topic: "T", Headers: make(broker.Headers, 250)}} {
		err := broker.Send(t.Context(), b, m)
		assert.ErrorIs(t, err, broker.ErrTooLarge)
		assert.ErrorContains(t, err, "MaxBatchBytes")
	}

	small := make([]broker.Message, 100)
	for i := range small {
		small[i] = broker.Message{Topic: "T", Value: make([]byte, 1000)}
	}
	require.NoError(t, broker.Send(t.Context(), b, small...))
	assert.Len(t, readTopic(t, b, "T"), len(small))
}
