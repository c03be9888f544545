package kafka_test

import (
	"bytes"
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/kafka"
)

func TestARecordThatIsRefusedForItsContentIsInvalidAndFailsAlone(t *testing.T) {
	for _, code := range []*kerr.Error{kerr.InvalidRecord, kerr.InvalidTimestamp, kerr.CorruptMessage} {
		t.Run(code.Message, func(t *testing.T) {
			t.Parallel()
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			cluster, b := start(t, kafka.Config{}, kfake.SeedTopics(1, "T"))
			f := fault(kmsg.Produce, code, -1)
			f.When = func(req kmsg.Request) bool {
				return bytes.Contains(req.(*kmsg.ProduceRequest).Topics[0].Partitions[0].Records, []byte("refused"))
			}
			cluster.Fault(f)

			sound := broker.Message{Topic: "T"}
			assert.ErrorIs(t, broker.Send(ctx, b, sound, broker.Message{Topic: "T", Value: []byte("refused")}, sound), broker.ErrInvalidMessage)
			spans, err := b.Spans(ctx, "T")
			require.NoError(t, err)
			assert.EqualValues(t, 2, spans[0].End)
		})
	}
}

func TestABatchThatWasDamagedOnItsWayIsSentAgain(t *testing.T) {
	cluster, b := start(t, kafka.Config{}, kfake.SeedTopics(1, "T"))
	cluster.Fault(fault(kmsg.Produce, kerr.CorruptMessage, 2))
	assert.NoError(t, broker.Send(t.Context(), b, broker.Message{Topic: "T"}))
}
