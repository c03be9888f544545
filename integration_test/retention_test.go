package integration_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/errorpolicy"
)

// expire deletes the records of a topic's partition 0 that are older than keep.
// A broker may have done so already, or may wait until a whole segment is that old.
func (s *scene) expire(topic string, keep time.Duration) {
	s.t.Helper()
	var offsets kadm.Offsets
	for _, r := range s.read(topic) {
		if time.Since(r.Timestamp) > keep {
			offsets = kadm.Offsets{topic: {0: {Topic: topic, At: r.Offset + 1}}}
		}
	}
	if len(offsets) == 0 {
		return
	}
	deleted, err := s.admin.DeleteRecords(s.ctx(), offsets)
	require.NoError(s.t, err)
	require.NoError(s.t, deleted.Error())
}

func TestCopiesThatWaitLongerThanRetentionSurviveARestart(t *testing.T) {
	s := newScene(t)
	const keep, wait = 6 * time.Second, 9 * time.Second
	orders, later := s.topic("orders", 1), s.topic("later", 1, "retention.ms=6000")
	sent := numbered(0, 20, 1)
	s.produce(orders, sent...)
	h := s.handler(func(c call) error { return errorpolicy.After(wait, declineIf(c.Attempt() == 1)) })
	policy := errorpolicy.MoveMessage(later).RetryAfter(errorpolicy.Fixed(time.Second))

	m := s.start(orders, h, policy)
	s.awaitCommit(orders, 20)
	time.Sleep(keep + 100*time.Millisecond)
	m.stop()
	s.expire(later, keep)
	require.GreaterOrEqual(t, s.read(later)[0].Offset, int64(20), "the first copies are deleted")
	s.start(orders, h, policy)

	h.awaitCalls(40)
	assert.ElementsMatch(t, values(sent), h.seen()[20:40])
	assert.GreaterOrEqual(t, h.calls()[20].began.Sub(h.calls()[0].began), wait)
}

func TestARetryThatWouldOutlastRetentionEndsInALaterMove(t *testing.T) {
	s := newScene(t)
	orders, dead := s.topic("orders", 1, "retention.ms=5000"), s.topic("dead", 1)
	h := s.failing("m0")
	s.start(orders, h, errorpolicy.Retry(), errorpolicy.Skip().ApplyTo(errorpolicy.Is(errDeclined)), errorpolicy.MoveMessage(dead))
	s.awaitCommit(orders, 0)
	sent := numbered(0, 101, 1)
	s.produce(orders, sent...)

	s.awaitCommit(orders, 101)
	assert.Equal(t, values(sent[1:]), h.handled())
	assert.Equal(t, "m0", string(s.only(dead).Value))
	assert.GreaterOrEqual(t, s.only(dead).Timestamp.Sub(sent[0].Timestamp), 3*time.Second, "nine tenths, on a clock of whole seconds")
}

// padded returns numbered records of one key, each with size bytes that do not compress.
func padded(from, to, size int) []*kgo.Record {
	records := numbered(from, to, 1)
	for _, r := range records {
		r.Headers = []kgo.RecordHeader{{Key: "padding", Value: noise(size)}}
	}
	return records
}

func TestARetryThatTheSizeLimitWouldOvertakeEndsInALaterMove(t *testing.T) {
	s := newScene(t)
	// The short time limit only shortens the time that a message gets in any case.
	orders, dead := s.topic("orders", 1, "retention.bytes=100000", "retention.ms=100000"), s.topic("dead", 1)
	h := s.failing("m0")
	s.produce(orders, padded(0, 50, 1000)...)
	m := s.start(orders, h, errorpolicy.Retry().Backoff(errorpolicy.Fixed(time.Hour)), errorpolicy.MoveMessage(dead))
	await(t, func() error {
		p := m.Status().Partitions
		return unless(len(p) == 1 && p[0].Age >= 3*time.Second, "m0 has not waited yet")
	})
	assert.Empty(t, s.read(dead))

	s.produce(orders, padded(50, 95, 1000)...)
	s.awaitCommit(orders, 95)
	assert.Equal(t, "m0", string(s.only(dead).Value))
	assert.Len(t, h.handled(), 94)
}

func TestALargeHeldMessageIsNotEscalatedFromANearlyEmptyTopic(t *testing.T) {
	s := newScene(t)
	orders, dead := s.topic("orders", 1, "retention.bytes=1000000000", "retention.ms=100000"), s.topic("dead", 1)
	s.produce(orders, padded(0, 1, 900_000)...)
	m := s.start(orders, s.failing("m0"), errorpolicy.Stop().HoldLane(), errorpolicy.MoveMessage(dead))
	m.awaitHeld()
	s.produce(orders, numbered(1, 5000, 1)...) // if all were as large as the first, the topic would be full
	await(t, func() error {
		p := m.Status().Partitions
		return unless(len(p) == 1 && p[0].Age >= 8*time.Second, "m0 has not waited yet")
	})
	assert.Empty(t, s.read(dead))
}

func TestACopyIsRenewedNearTheSizeLimit(t *testing.T) {
	s := newScene(t)
	orders := s.topic("orders", 1, "retention.bytes=100000")
	s.start(orders, s.failing("m0"), errorpolicy.MoveMessage(orders).RetryAfter(errorpolicy.Fixed(time.Hour)))
	s.awaitCommit(orders, 0)
	s.produce(orders, padded(0, 1, 1000)...)
	s.awaitSize(orders, 2)

	s.produce(orders, padded(1, 95, 1000)...)
	s.awaitSize(orders, 97)
	assert.Equal(t, "m0", string(s.read(orders)[96].Value))
}

func TestARenamedGroupTakesOverWaitingCopies(t *testing.T) {
	s := newScene(t)
	orders, later := s.topic("orders", 2), s.topic("later", 2)
	s.produce(orders, numbered(0, 20, 2)...)
	h := s.handler(func(c call) error { return declineIf(c.Attempt() == 1) })
	config := consumer.Config{Topics: []string{orders}, Handler: h.handle, OnError: errorpolicy.Chain(
		errorpolicy.MoveMessage(later).RetryAfter(errorpolicy.Fixed(8 * time.Second)),
	)}
	old := s.startWith(config)
	h.awaitCalls(20)
	old.log.await("partition assigned", later)
	await(t, func() error { return unless(len(s.read(later)) == 20, "not all copies are written") })
	old.stop()

	renamed := s.as("renamed")
	offsets, err := s.admin.FetchOffsets(s.ctx(), s.group)
	require.NoError(t, err)
	require.NoError(t, s.admin.CommitAllOffsets(s.ctx(), renamed.group, offsets.Offsets()))
	m := renamed.startWith(config)
	m.log.await("level=ERROR", "count=20", "FormerGroups")
	m.stop()

	config.FormerGroups = []string{s.group}
	m = renamed.startWith(config)
	h.awaitCalls(40)
	m.stop()
	assert.ElementsMatch(t, values(numbered(0, 20, 2)), h.handled())
}
