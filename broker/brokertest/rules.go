package brokertest

import (
	"context"
	"crypto/rand"
	"strconv"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
)

type rule struct {
	name  string
	check func(*trial)
}

// rules hold for every broker.
var rules = []rule{
	{"bytes, header order, nil and empty survive", bytesSurvive},
	{"a write is stamped now and keeps none of the caller's memory", writeCopies},
	{"a key keeps its partition and its order", keyKeepsOrder},
	{"an oversized message fails alone", oversizedFailsAlone},
	{"an oversized message is shrunk in its place", oversizedIsShrunk},
	{"closing a writer finishes every receipt once", closeFinishesReceipts},
	{"an open fetch is answered when no message comes", fetchEnds},
	{"a retry topic is read from its start", retryTopicIsRead},
	{"a destination that exists passes the check at start", destinationIsPrepared},
	{"a session ends with the context of its join", sessionEndsWithContext},
}

func numbered(n int) []broker.Message {
	messages := make([]broker.Message, n)
	for i := range messages {
		messages[i] = broker.Message{Key: []byte(strconv.Itoa(i % 7)), Value: []byte(strconv.Itoa(i))}
	}
	return messages
}

func values(messages []broker.Message) []string {
	all := make([]string, len(messages))
	for i, m := range messages {
		all[i] = string(m.Value)
	}
	return all
}

// noise is bytes that no codec can shrink.
func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.Read(b) // it never fails
	return b
}

func bytesSurvive(t *trial) {
	sent := []broker.Message{
		{},
		{Key: []byte{}, Value: []byte{}},
		{Key: []byte{0xff, 0}, Value: noise(70_000), Headers: broker.Headers{
			{Key: "b", Value: []byte("1")}, {Key: "a"}, {Key: "b", Value: []byte{}}, {Key: "ü", Value: []byte{0xfe}},
		}},
	}
	topic := t.topic(1)
	t.send(topic, sent...)
	got := t.contents(topic)
	require.Len(t, got, len(sent))
	for i, m := range got {
		assert.Equal(t, topic, m.Topic)
		assert.EqualValues(t, i, m.Offset)
		assert.Equal(t, sent[i].Key, m.Key)
		assert.Equal(t, sent[i].Value, m.Value)
		assert.Equal(t, sent[i].Headers, withoutExpiry(m.Headers))
	}
}

// withoutExpiry drops the header that every message gets from an MQTT broker that
// limits how long it keeps one.
func withoutExpiry(headers broker.Headers) (kept broker.Headers) {
	return append(kept, headers.Without("message-expires-at")...)
}

func writeCopies(t *trial) {
	topic, r := t.topic(1), newReceipt()
	w := t.Broker.NewWriter(nil)
	defer w.Close()
	m := broker.Message{Topic: topic, Value: []byte("kept"), Headers: broker.Headers{{Key: "h", Value: []byte("kept")}}, Time: time.Unix(1e9, 0)}
	w.Write(m, r)
	copy(m.Value, "lost")
	m.Headers[0] = broker.Header{}
	require.NoError(t, receive(t, r.done))

	got := t.contents(topic)
	require.Equal(t, []string{"kept"}, values(got))
	assert.Equal(t, "kept", got[0].Headers.Get("h"))
	assert.WithinDuration(t, time.Now(), got[0].Time, time.Minute)
}

func keyKeepsOrder(t *trial) {
	got := t.passThrough(t.topic(3), numbered(5000))
	require.Len(t, got, 5000)
	next, home := make(map[string]int), make(map[string]int)
	for _, m := range got {
		key := string(m.Key)
		if _, seen := home[key]; !seen {
			home[key] = m.Partition
			next[key], _ = strconv.Atoi(key)
		}
		require.Equal(t, home[key], m.Partition)
		require.Equal(t, strconv.Itoa(next[key]), string(m.Value))
		next[key] += 7
	}
}

func oversizedFailsAlone(t *trial) {
	topic := t.topic(1)
	w := t.Broker.NewWriter(nil)
	defer w.Close()
	messages, receipts := numbered(9), make([]*receipt, 9)
	messages[4].Value = noise(2 * t.MaxBytes)
	for i, m := range messages {
		m.Topic, receipts[i] = topic, newReceipt()
		w.Write(m, receipts[i])
	}
	for i, r := range receipts {
		if err := receive(t, r.done); i == 4 {
			require.ErrorIs(t, err, broker.ErrTooLarge)
		} else {
			require.NoError(t, err)
		}
	}
	assert.Equal(t, []string{"0", "1", "2", "3", "5", "6", "7", "8"}, values(t.contents(topic)))
}

func oversizedIsShrunk(t *trial) {
	topic := t.topic(1)
	w := t.Broker.NewWriter(nil)
	defer w.Close()
	big := newReceipt(broker.Message{Topic: topic, Value: noise(t.MaxBytes / 2 * 3)}, broker.Message{Topic: topic, Value: []byte("small")})
	after := newReceipt()
	first := broker.Message{Topic: topic, Value: noise(2 * t.MaxBytes), Headers: broker.Headers{{Key: "h"}}}
	w.Write(first, big)
	w.Write(broker.Message{Topic: topic, Value: []byte("after")}, after)
	require.NoError(t, receive(t, big.done))
	require.NoError(t, receive(t, after.done))
	require.Len(t, big.refused, 2)
	assert.Equal(t, first, big.refused[0])
	assert.Equal(t, []string{"small", "after"}, values(t.contents(topic)))
}

func closeFinishesReceipts(t *trial) {
	topic := t.topic(1)
	w := t.Broker.NewWriter(nil)
	messages, receipts := numbered(100), make([]*receipt, 100)
	for i, m := range messages {
		m.Topic, receipts[i] = topic, newReceipt()
		w.Write(m, receipts[i])
	}
	w.Close()
	stored := values(t.contents(topic))
	for i, r := range receipts {
		require.Len(t, r.done, 1)
		if err := <-r.done; err == nil {
			assert.Contains(t, stored, string(messages[i].Value))
		} else {
			assert.ErrorIs(t, err, broker.ErrClosed)
		}
	}
}

// A consumer that drops what it has fetched must be able to ask for it again.
func fetchEnds(t *trial) {
	_, s := t.join(t.topic(1))
	for range 2 {
		assert.Equal(t, broker.Fetched{}, receive(t, open(s, 0, 0, 1<<20)))
	}
}

func retryTopicIsRead(t *trial) {
	source, retry, dead := t.topic(1), t.topic(1), t.topic(1)
	t.send(retry, numbered(2)...)
	s := t.rejoin(t.subscribe(broker.Request{Topics: []string{source}, Destinations: []broker.Destination{
		{Topic: retry, Sources: []string{source}, Moves: true, Retry: true, Wait: time.Second},
		{Topic: dead, Sources: []string{source}, Moves: true},
	}}))
	got := make(map[string][]string)
	for i, c := range s.Claims() {
		if got[c.Topic] = nil; c.Topic == retry {
			got[c.Topic] = values(t.next(s, i, c.Offset, 2))
		}
	}
	assert.Equal(t, map[string][]string{source: nil, retry: {"0", "1"}}, got)
}

func destinationIsPrepared(t *trial) {
	topic := t.topic(1)
	assert.NoError(t, t.Broker.Prepare(t.ctx, []broker.Destination{{Topic: topic, Moves: true}}))
	has, err := t.Broker.HasTopic(t.ctx, topic)
	assert.NoError(t, err)
	assert.True(t, has)
	assert.NotEmpty(t, t.Broker.System())
}

func sessionEndsWithContext(t *trial) {
	topic := t.topic(1)
	sub := t.subscribe(broker.Request{Topics: []string{topic}})
	ctx, cancel := context.WithCancel(t.ctx)
	defer cancel()
	s, err := sub.Join(ctx)
	require.NoError(t, err)
	require.NoError(t, s.Context().Err())
	cancel()
	require.Error(t, s.Context().Err())
	assert.NoError(t, s.Commit(t.ctx, []broker.Commit{{Offset: 0}}), "a shutdown commits last")
}
