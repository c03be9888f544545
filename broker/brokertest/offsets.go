package brokertest

import (
	"context"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
)

// offsetRules hold for the groups of a [broker.Log].
var offsetRules = []rule{
	{"a fetch starts at its offset and yields a message larger than it asked for", fetchFromOffset},
	{"an open fetch is answered when a message comes", fetchWaits},
	{"a commit and its metadata reach the next owner, and no other group", commitReachesNextOwner},
	{"a member that must stop can still commit, and cannot once it has rejoined", rebalance},
}

func fetchFromOffset(t *trial) {
	topic := t.topic(1)
	t.send(topic, numbered(5)...)
	t.send(topic, numbered(2)...)
	_, s := t.join(topic)
	assert.Equal(t, []string{"3", "4", "0", "1"}, values(t.read(s, 0, 3, 1)))
	assert.Equal(t, []string{"1", "2", "3", "4", "0", "1"}, values(t.read(s, 0, 1, 1<<20)), "going back")
}

func fetchWaits(t *trial) {
	topic := t.topic(1)
	_, s := t.join(topic)
	require.EqualValues(t, broker.NoOffset, s.Claims()[0].Offset)
	require.Equal(t, broker.Fetched{}, receive(t, open(s, 0, broker.NoOffset, 1<<20)))

	next := open(s, 0, 0, 1<<20)
	t.send(topic, numbered(1)...)
	b := receive(t, next)
	if b.Messages == nil { // the write was slow
		b = receive(t, open(s, 0, 0, 1<<20))
	}
	assert.Equal(t, []string{"0"}, values(t.messagesOf(b)))
	assert.Equal(t, []int64{0, 1, 1}, []int64{b.From, b.Next, b.End})
	assert.Positive(t, b.Bytes)

	for _, offset := range []int64{0, 1} {
		assert.Equal(t, broker.Fetched{From: offset, Next: offset, End: 1}, receive(t, open(s, 0, offset, 0)), "a fetch for 0 bytes")
	}
}

func commitReachesNextOwner(t *trial) {
	topic := t.topic(1)
	t.send(topic, numbered(5)...)
	first, s := t.join(topic)
	require.NoError(t, s.Commit(t.ctx, []broker.Commit{{Offset: 3, Metadata: "note"}}))
	t.leave(first)

	_, s = t.join(topic)
	assert.EqualValues(t, 3, s.Claims()[0].Offset)
	assert.Equal(t, "note", s.Claims()[0].Metadata)
	assert.Len(t, t.contents(topic), 5)
}

func rebalance(t *trial) {
	topic := t.topic(2)
	t.send(topic, numbered(50)...)
	first, old := t.join(topic)
	require.Len(t, old.Claims(), 2)

	second := t.subscribe(broker.Request{Topics: []string{topic}})
	joined := make(chan broker.Session, 1)
	go func() {
		s, _ := second.Join(t.ctx)
		joined <- s
	}()
	receive(t, old.Context().Done())
	require.ErrorIs(t, context.Cause(old.Context()), broker.ErrRevoked)
	require.NoError(t, old.Commit(t.ctx, []broker.Commit{{Claim: 0, Offset: 2}, {Claim: 1, Offset: 2}}))
	require.Empty(t, joined, "the partitions were given away before their owner let go")

	mine, theirs := t.rejoin(first), receive(t, joined)
	require.NotNil(t, theirs)
	require.Len(t, mine.Claims(), 1)
	require.Len(t, theirs.Claims(), 1)
	assert.NotEqual(t, mine.Claims()[0].Partition, theirs.Claims()[0].Partition)
	assert.EqualValues(t, 2, theirs.Claims()[0].Offset)
	assert.ErrorIs(t, old.Commit(t.ctx, []broker.Commit{{Offset: 1}}), broker.ErrRevoked)
}
