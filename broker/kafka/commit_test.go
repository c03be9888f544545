package kafka_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/kafka"
)

// Kafka may give a member that rejoins the same generation, and would then take
// the old session's commit.
func TestASessionThatIsOverSendsNoCommit(t *testing.T) {
	cluster, b := start(t, kafka.Config{}, kfake.SeedTopics(1, "T"))
	sub, err := b.Subscribe(t.Context(), broker.Request{Group: "g", Topics: []string{"T"}, Notify: func(broker.Notice) {}})
	require.NoError(t, err)
	defer sub.Close(t.Context())
	over, err := sub.Join(t.Context())
	require.NoError(t, err)
	current, err := sub.Join(t.Context())
	require.NoError(t, err)

	sent := cluster.Fault(kfake.Fault{Observe: true, Count: -1, Keys: []kmsg.Key{kmsg.OffsetCommit}})
	assert.ErrorIs(t, over.Commit(t.Context(), []broker.Commit{{}}), broker.ErrRevoked)
	require.NoError(t, current.Commit(t.Context(), []broker.Commit{{}}))
	assert.Equal(t, 1, sent.Hits())
}
