package integration_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/errorpolicy"
)

func sizeLimit(n int) string { return fmt.Sprint("max.message.bytes=", n) }

func TestAMessageThatCanNeverFitStopsTheConsumer(t *testing.T) {
	s := newScene(t)
	orders, dead := s.topic("orders", 1), s.topic("dead", 1, sizeLimit(2000))
	s.produce(orders, &kgo.Record{Value: noise(4000)})
	h := s.failing()

	m := s.start(orders, h, errorpolicy.MoveMessage(dead).ApplyTo(errorpolicy.Is(errDeclined)), errorpolicy.Skip())

	m.assertStopped(broker.ErrTooLarge)
	assert.ErrorContains(t, m.err, dead)
	assert.Len(t, h.calls(), 1)
	s.assertCommit(orders, 0)
	assert.Empty(t, s.read(dead))
}

func TestAMessageThatIsTooLargeDoesNotFailItsNeighbours(t *testing.T) {
	s := newScene(t)
	orders, dead := s.topic("orders", 1), s.topic("dead", 1, sizeLimit(2000))
	small := numbered(0, 30, 1)
	s.produce(orders, append(small, &kgo.Record{Value: noise(4000)})...)

	s.start(orders, s.failing(), errorpolicy.MoveMessage(dead)).assertStopped(broker.ErrTooLarge)

	assert.Equal(t, values(small), values(s.read(dead)))
	s.assertCommit(orders, 30)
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

	s.start(orders, s.failing(), viaRetryTopic(later, 1), errorpolicy.Skip()).assertStopped(broker.ErrTooLarge)

	s.assertCommit(orders, 0)
	assert.Empty(t, s.read(later))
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
