package brokertest

import (
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
)

// logRules hold for a [broker.Log].
var logRules = []rule{
	{"a read yields its spans, and joins no group", readYieldsSpans},
	{"a read ends at the first error", readEndsAtError},
	{"a look at a missing topic says so, and creates none", missingTopic},
	{"the readers of a topic are the groups with a commit in it", readersHaveCommits},
	{"a write goes to the partition that it names, if there is one", writeNamesPartition},
	{"a journal is created once", journalIsCreated},
	{"topics with equal settings are not reported as unsafe", equalTopicsAreSafe},
}

func (t *trial) log() broker.Log { return t.Broker.(broker.Log) }

func (t *trial) spans(topic string) []broker.Span {
	spans, err := t.log().Spans(t.ctx, topic)
	require.NoError(t, err)
	return spans
}

func (t *trial) offsetsIn(topic string, spans ...broker.Span) map[int][]int64 {
	got := make(map[int][]int64)
	require.NoError(t, t.log().Read(t.ctx, topic, spans, func(m *broker.Message) error {
		got[m.Partition] = append(got[m.Partition], m.Offset)
		return nil
	}))
	return got
}

func readYieldsSpans(t *trial) {
	topic, messages := t.topic(12), make([]broker.Message, 3000)
	for i := range messages {
		messages[i] = broker.Message{Key: noise(8), Value: noise(1000)}
	}
	t.send(topic, messages...)
	whole := t.spans(topic)
	t.send(topic, numbered(50)...)

	got, total := t.offsetsIn(topic, whole...), 0
	for _, s := range whole {
		require.Len(t, got[s.Partition], int(s.End-s.Start))
		assert.IsIncreasing(t, got[s.Partition])
		total += len(got[s.Partition])
	}
	assert.Equal(t, len(messages), total)
	assert.Equal(t, map[int][]int64{1: {3, 4, 7, 150}, 5: {0}}, t.offsetsIn(topic,
		broker.Span{Partition: 1, Start: 3, End: 5}, broker.Span{Partition: 5, End: 1}, broker.Span{Partition: 6, Start: 2, End: 2},
		broker.Span{Partition: 1, Start: 7, End: 8}, broker.Span{Partition: 1, Start: 150, End: 151}))

	readers, err := t.log().Readers(t.ctx, []string{topic})
	require.NoError(t, err)
	assert.Empty(t, readers[topic])
}

func readEndsAtError(t *trial) {
	topic, calls := t.topic(3), 0
	t.send(topic, numbered(100)...)
	assert.ErrorIs(t, t.log().Read(t.ctx, topic, t.spans(topic), func(*broker.Message) error {
		calls++
		return assert.AnError
	}), assert.AnError)
	assert.Equal(t, 1, calls)
}

func missingTopic(t *trial) {
	for _, topic := range []string{unique(), "no such/name"} {
		for range 2 {
			has, err := t.Broker.HasTopic(t.ctx, topic)
			assert.NoError(t, err)
			assert.False(t, has)
			_, err = t.log().Spans(t.ctx, topic)
			assert.ErrorIs(t, err, broker.ErrNoTopic)
			assert.ErrorContains(t, err, topic)
		}
	}
}

func readersHaveCommits(t *trial) {
	read, unread := t.topic(2), t.topic(1)
	sub, s := t.join(read)
	require.NoError(t, s.Commit(t.ctx, []broker.Commit{{Claim: 1}}))
	for _, idle := range []bool{false, true} {
		readers, err := t.log().Readers(t.ctx, []string{read, unread})
		require.NoError(t, err)
		assert.Equal(t, map[string][]broker.Reader{read: {{Group: t.group, Idle: idle}}}, readers)
		t.leave(sub)
	}
}

func writeNamesPartition(t *trial) {
	topic, r := t.topic(3), &receipt{done: make(chan error, 4)}
	w := t.Broker.NewWriter(nil).(broker.PartitionWriter)
	defer w.Close()
	for partition := range 4 {
		w.WriteTo(partition, broker.Message{Topic: topic, Key: []byte("k"), Value: []byte{byte(partition)}}, r)
		require.NoError(t, receive(t, r.done))
	}
	got := t.contents(topic)
	require.Len(t, got, 4)
	for _, m := range got {
		assert.Contains(t, []int{m.Partition, 3}, int(m.Value[0]))
	}
}

func journalIsCreated(t *trial) {
	about, journal := t.topic(2), unique()
	for range 2 {
		require.NoError(t, t.log().PrepareJournal(t.ctx, journal, about))
		t.send(journal, numbered(1)...)
	}
	assert.Equal(t, []broker.Span{{End: 2}}, t.spans(journal))
}

func equalTopicsAreSafe(t *trial) {
	notify := func(n broker.Notice) { assert.NotEqual(t, broker.UnsafeTopic, n.Kind, n.Err) }
	sources := []string{t.topic(1)}
	s := t.rejoin(t.subscribe(broker.Request{Topics: sources, Notify: notify, Destinations: []broker.Destination{
		{Topic: t.topic(1), Sources: sources, Moves: true, Retry: true, Wait: time.Minute},
		{Topic: t.topic(1), Sources: sources, Moves: true},
	}}))
	for _, c := range s.Claims() {
		assert.False(t, c.RetentionUnknown, c.Topic)
	}
}
