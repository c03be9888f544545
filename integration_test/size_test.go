package integration_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/identity"
)

func sizeLimit(n int) string { return fmt.Sprint("max.message.bytes=", n) }

// awaitHeld waits until the member holds one message, and returns it.
func (m *member) awaitHeld() (held consumer.Unsettled) {
	m.t.Helper()
	await(m.t, func() error {
		for _, p := range m.Status().Partitions {
			for _, held = range p.Oldest {
				if held.Activity == consumer.Held {
					return nil
				}
			}
		}
		return errors.New("no message is held")
	})
	return held
}

func (s *scene) raiseSizeLimit(topic string, limit int) {
	s.t.Helper()
	_, err := s.admin.AlterTopicConfigs(s.ctx(), []kadm.AlterConfig{{Name: "max.message.bytes", Value: new(strconv.Itoa(limit))}}, topic)
	require.NoError(s.t, err)
}

func TestAMessageThatItsDestinationRefusesHoldsOnlyItsLaneUntilItFits(t *testing.T) {
	s := newScene(t)
	orders, dead := s.topic("orders", 2, sizeLimit(5<<20)), s.topic("dead", 1, sizeLimit(1<<20))
	large := noise(2 << 20)
	s.produceWith(s.newClient(kgo.ProducerBatchMaxBytes(5<<20)), orders, &kgo.Record{Value: large})
	h := s.handler(func(c call) error { return declineIf(len(c.Value) == len(large)) })

	m := s.start(orders, h, errorpolicy.MoveMessage(dead).ApplyTo(errorpolicy.Is(errDeclined)), errorpolicy.Skip())
	assert.Contains(t, m.awaitHeld().Error, "max.message.bytes")
	m.log.await("level=ERROR", dead)
	s.produce(orders, numbered(0, 2, 2)...)
	h.awaitCalls(2)
	assert.Equal(t, 1, h.calls()[1].Partition)
	assert.Empty(t, s.read(dead))

	s.raiseSizeLimit(dead, 5<<20)
	h.awaitCalls(3)
	m.stop()
	assert.True(t, bytes.Equal(large, s.only(dead).Value), "the value is intact")
	assert.Equal(t, []string{"m1", "m0"}, h.handled())
}

func TestAMessageThatIsTooLargeDoesNotFailItsNeighbours(t *testing.T) {
	s := newScene(t)
	orders, dead := s.topic("orders", 1), s.topic("dead", 1, sizeLimit(2000))
	small := numbered(0, 30, 1)
	s.produce(orders, append(small, &kgo.Record{Value: noise(4000)})...)

	m := s.start(orders, s.failing(), errorpolicy.MoveMessage(dead))
	assert.EqualValues(t, 30, m.awaitHeld().Position.Offset)
	m.stop()

	assert.Equal(t, values(small), values(s.read(dead)))
	s.assertCommit(orders, 30)
}

func TestANotificationThatIsTooLargeLeavesOneLetter(t *testing.T) {
	s := newScene(t)
	orders, dead, notes := s.topic("orders", 1), s.topic("dead", 1), s.topic("notes", 1, sizeLimit(2000))
	s.produce(orders, &kgo.Record{Value: noise(4000)})
	policy := errorpolicy.MoveMessage(dead).Publish(notes, notify)

	for range 3 {
		m := s.start(orders, s.failing(), policy)
		assert.Contains(t, m.awaitHeld().Error, notes)
		m.stop()
	}
	s.raiseSizeLimit(notes, 8000)
	s.start(orders, s.failing(), policy)
	s.awaitCommit(orders, 1)

	s.only(dead)
	s.only(notes)
}

func TestACopyShedsOurHeadersUntilItFits(t *testing.T) {
	t.Parallel()
	const size = 20_000
	for name, tc := range map[string]struct {
		room       int // beyond the value
		kept, shed []string
	}{
		"nothing":     {16_000, []string{"x-failure-stack", "x-failure-reason", "x-failed-attempts"}, nil},
		"the stack":   {3100, []string{"x-failure-reason", "x-failure-type", "x-failed-attempts"}, []string{"x-failure-stack"}},
		"the reason":  {1100, []string{"x-failure-type", "x-failed-attempts"}, []string{"x-failure-stack", "x-failure-reason"}},
		"all of ours": {130, nil, []string{"x-failure-type", "x-failed-attempts", "x-moved-to"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			orders, dead := s.topic("orders", 1), s.topic("dead", 1, sizeLimit(size+tc.room))
			source := &kgo.Record{Value: noise(size), Headers: []kgo.RecordHeader{{Key: "trace", Value: []byte("1")}}}
			s.produce(orders, source)
			// The stack and the reason are long enough that no codec makes up for them.
			h := s.handler(func(call) error { return panicAt(60, fmt.Errorf("%x", noise(1000)), 0, 0, 0, 0) })

			s.start(orders, h, errorpolicy.MoveMessage(dead))
			s.awaitCommit(orders, 1)

			letter := s.only(dead)
			assert.True(t, bytes.Equal(source.Value, letter.Value), "the value is intact")
			keys := each(letter.Headers, func(h kgo.RecordHeader) string { return h.Key })
			assert.Subset(t, keys, append(tc.kept, "trace"))
			assert.Equal(t, tc.shed, missing(tc.shed, keys))
			assert.Len(t, h.calls(), 1)
		})
	}
}

// panicAt panics this many calls deep. Random arguments show in each frame.
//
//go:noinline
func panicAt(depth int, err error, a, b, c, d uint64) error {
	if depth == 0 {
		panic(err)
	}
	return fmt.Errorf("%w %d", panicAt(depth-1, err, rand.Uint64(), rand.Uint64(), rand.Uint64(), rand.Uint64()), a^b^c^d)
}

func TestARetryCopyNeverShedsItsCounts(t *testing.T) {
	s := newScene(t)
	orders, later := s.topic("orders", 1), s.topic("later", 1, sizeLimit(20_130))
	s.produce(orders, &kgo.Record{Value: noise(20_000)})

	m := s.start(orders, s.failing(), viaRetryTopic(later, 1), errorpolicy.Skip())
	m.awaitHeld()
	m.stop()

	s.assertCommit(orders, 0)
	assert.Empty(t, s.read(later))
}

func TestAMessageJustUnderEqualLimitsGoesPastTheRetryTopicAndKeepsItsOrigin(t *testing.T) {
	s := newScene(t)
	const limit, framing = 20_000, 72 // of a batch of one record
	orders, later, dead := s.topic("orders", 1, sizeLimit(limit)), s.topic("later", 1, sizeLimit(limit)), s.topic("dead", 1, sizeLimit(limit))
	s.produce(orders, &kgo.Record{Value: noise(limit - framing - 200)})
	h := s.failing()

	m := s.start(orders, h, viaRetryTopic(later, 1), errorpolicy.Skip().ApplyTo(errorpolicy.Is(errDeclined)), errorpolicy.MoveMessage(dead))
	s.awaitCommit(orders, 1)
	m.log.await("level=WARN", "headers dropped")
	assert.Empty(t, s.read(later))

	reader := s.succeeding()
	s.as("repairs").start(dead, reader)
	reader.awaitCalls(1)
	assert.Equal(t, identity.Of(h.calls()[0].Message), identity.Of(reader.calls()[0].Message))
}

func TestARecordThatFittedOnlyCompressedStillMoves(t *testing.T) {
	t.Parallel()
	for name, codec := range codecs {
		if name == "none" {
			continue
		}
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			orders, dead := s.topic("orders", 1), s.topic("dead", 1)
			value := []byte(strings.Repeat(`{"sku":"A-1","count":1},`, 200_000)) // over four times the default limit
			s.produceWith(s.newClient(kgo.ProducerBatchCompression(codec.theirs), kgo.ProducerBatchMaxBytes(8<<20)), orders, &kgo.Record{Value: value})

			s.start(orders, s.failing(), errorpolicy.MoveMessage(dead))
			s.awaitCommit(orders, 1)

			letter := s.only(dead)
			require.True(t, bytes.Equal(value, letter.Value), "the value is intact")
			assert.Equal(t, "card declined", header(letter, "x-failure-reason"))
		})
	}
}
