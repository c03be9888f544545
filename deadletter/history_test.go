package deadletter_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/memory"
	"github.com/mulligan/mulligan/deadletter"
)

func TestAHistoryOfLargeLettersLeavesTheOldestOut(t *testing.T) {
	b, m := memory.New(), broker.Message{Value: make([]byte, 16<<20), Time: time.UnixMilli(1)}
	for offset := range 7 {
		m.Headers = broker.Headers{
			{Key: broker.HeaderMovedTo, Value: []byte("D")},
			{Key: broker.HeaderMovedChecksum, Value: fmt.Appendf(nil, "%016x", m.Checksum())},
			{Key: broker.HeaderRedriveCount, Value: []byte("1")},
			{Key: broker.HeaderRedrivenFrom, Value: fmt.Appendf(nil, "D/0/%d@1", offset-1)},
		}
		b.Append("D", m)
	}
	topic, err := deadletter.New(b, deadletter.Config{Topic: "D"})
	require.NoError(t, err)
	last, err := topic.Get(t.Context(), 0, 6)
	require.NoError(t, err)

	stays, err := topic.History(t.Context(), last)

	require.NoError(t, err)
	assert.Equal(t, 5, len(stays)) //nolint:testifylint // Len would print them
	assert.EqualValues(t, 2, stays[0].Position.Offset)
}
