package memory_test

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/memory"
)

func join(t *testing.T, b broker.Broker, notify func(broker.Notice)) broker.Session {
	t.Helper()
	sub, err := b.Subscribe(t.Context(), broker.Request{Group: "g", Topics: []string{"T"}, Notify: notify})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, sub.Close(context.Background())) })
	s, err := sub.Join(t.Context())
	require.NoError(t, err)
	return s
}

func fetch(s broker.Session, offset int64) broker.Fetched {
	answer := make(chan broker.Fetched, 1)
	s.Fetch(0, offset, 1<<20, func(f broker.Fetched) { answer <- f })
	return <-answer
}

func TestAFetchHandsOutCopies(t *testing.T) {
	type store interface {
		broker.Broker
		Append(topic string, messages ...broker.Message)
		Messages(topic string) []broker.Message
	}
	for name, b := range map[string]store{"Broker": memory.New(), "Queues": new(memory.Queues)} {
		t.Run(name, func(t *testing.T) {
			sent := broker.Message{Key: []byte("k"), Value: []byte("v"), Headers: broker.Headers{{Key: "h", Value: []byte("x")}}}
			b.Append("T", slices.Repeat([]broker.Message{sent}, 1000)...)
			s := join(t, b, nil)
			count := 0
			allocations := testing.AllocsPerRun(1, func() {
				var m broker.Message
				for cursor := fetch(s, 0).Messages; ; count++ {
					if ok, _ := cursor.Next(&m); !ok {
						return
					}
					m.Key[0], m.Value[0], m.Headers[0].Value[0], m.Headers[0].Key = '!', '!', '!', "!"
				}
			})
			assert.Equal(t, 2000, count, "one run is a warm-up")
			assert.Less(t, allocations, 50.0)
			for _, m := range b.Messages("T") {
				stored := broker.Message{Key: m.Key, Value: m.Value, Headers: m.Headers}
				require.Equal(t, sent, stored)
			}
		})
	}
}

func TestEnforceRetentionDeletesExpiredMessagesFromTheStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, old := memory.New(), broker.Message{Time: time.Now().Add(-2 * time.Hour)}
		b.Append("T", old, old, broker.Message{}, old)
		b.EnforceRetention("T")
		b.SetRetention("T", time.Hour)
		require.Len(t, b.Messages("T"), 4, "neither call deletes alone")

		b.EnforceRetention("T")
		spans, err := b.Spans(t.Context(), "T")
		require.NoError(t, err)
		assert.Equal(t, []broker.Span{{Start: 2, End: 4}}, spans)
		assert.Equal(t, 2, b.Lag("g", "T"))
		var read []int64
		require.NoError(t, b.Read(t.Context(), "T", []broker.Span{{End: 1}, {Start: 1, End: 4}}, func(m *broker.Message) error {
			read = append(read, m.Offset)
			return nil
		}))
		assert.Equal(t, []int64{2, 3}, read)

		var notices []broker.Notice
		s := join(t, b, func(n broker.Notice) { notices = append(notices, n) })
		assert.EqualValues(t, 2, fetch(s, broker.NoOffset).From)
		assert.Empty(t, notices, "a group with no commit has missed nothing")
		assert.EqualValues(t, 2, fetch(s, 1).From)
		require.Len(t, notices, 1)
		assert.Equal(t, broker.OffsetReset, notices[0].Kind)

		time.Sleep(2 * time.Hour)
		b.EnforceRetention("T")
		b.Append("T", broker.Message{})
		assert.EqualValues(t, 4, b.Messages("T")[0].Offset)
	})
}

func TestAnInvalidMessageFailsAtOnceAndAlone(t *testing.T) {
	type store interface {
		broker.Broker
		FailWrites(fault func(broker.Message) error)
		Messages(topic string) []broker.Message
	}
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		for name, b := range map[string]store{"Broker": memory.New(), "Queues": new(memory.Queues)} {
			b.FailWrites(func(m broker.Message) error {
				if m.Key == nil {
					return broker.ErrInvalidMessage
				}
				return nil
			})
			sound := broker.Message{Topic: "T", Key: []byte("k")}
			assert.ErrorIs(t, broker.Send(ctx, b, sound, broker.Message{Topic: "T"}, sound), broker.ErrInvalidMessage, name)
			assert.Len(t, b.Messages("T"), 2, name)
		}
	})
}

func TestATopicCanBeMarkedAsCompacted(t *testing.T) {
	b := memory.New()
	b.SetCompacted("T", true)
	compacted, err := b.IsCompacted(t.Context(), "T")
	require.NoError(t, err)
	assert.True(t, compacted)
}
