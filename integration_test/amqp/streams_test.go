package amqp_test

import (
	"context"
	"strconv"
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/amqp"
	"github.com/mulligan/mulligan/errorpolicy"
)

func TestAStreamYieldsItsSpansThroughACutLink(t *testing.T) {
	s := parallel(t)
	link, urls := s.relayed()
	stream, log := s.queue("stream"), s.broker(amqp.Config{URLs: urls}).Streams()
	total := int64(0)
	for _, n := range []int{0, 1, 6000, 700} {
		s.publish(stream, numbered(n)...)
		total += int64(n)
		spans, err := log.Spans(t.Context(), stream)
		require.NoError(t, err)
		require.Equal(t, []broker.Span{{End: total}}, spans)
	}

	spans := []broker.Span{{Start: 3, End: 5}, {Start: 7, End: 7}, {Start: 9, End: 2000}, {Start: 5000, End: 5001}}
	var want, got []int64
	for _, span := range spans {
		for offset := span.Start; offset < span.End; offset++ {
			want = append(want, offset)
		}
	}
	require.NoError(t, log.Read(t.Context(), stream, spans, func(m *broker.Message) error {
		if got = append(got, m.Offset); m.Offset == 100 {
			link.Cut()
		}
		assert.Equal(t, strconv.FormatInt(m.Offset-1, 10), string(m.Value))
		return nil
	}))
	assert.Equal(t, want, got)
	assert.ErrorIs(t, log.Read(t.Context(), stream, spans, func(*broker.Message) error { return errBad }), errBad)
}

func TestAStreamBehindAnExchangeKeepsEveryHeader(t *testing.T) {
	s := parallel(t)
	source, stream := s.queue("classic"), s.queue("stream")
	require.NoError(t, s.channel().QueueBind(stream, stream, "amq.direct", false, nil))
	b := s.broker(amqp.Config{Targets: map[string]amqp.Target{stream: {Exchange: "amq.direct", RoutingKey: stream}}})
	s.publish(source, typed())
	m := s.run(b, source, failing, errorpolicy.MoveMessage(stream))
	m.called(1)
	m.stop()
	s.emptied(source)
	require.NoError(t, b.Streams().Read(t.Context(), stream, []broker.Span{{End: 1}}, func(m *broker.Message) error {
		m.Topic = source
		return broker.Send(t.Context(), b, *m)
	}))
	assertTyped(t, s.take(source)[0])
}

func TestNoLookAtAQueueDeliversAMessage(t *testing.T) {
	s := parallel(t)
	log := s.broker(amqp.Config{}).Streams()
	for _, kind := range []string{"classic", "quorum"} {
		queue := s.queue(kind)
		s.publish(queue, numbered(1)...)
		_, err := log.Spans(t.Context(), queue)
		assert.ErrorIs(t, err, amqp.ErrNotStream)
		assert.ErrorIs(t, log.Read(t.Context(), queue, []broker.Span{{End: 1}}, nil), amqp.ErrNotStream)
		assert.ErrorIs(t, log.PrepareJournal(t.Context(), queue, ""), amqp.ErrNotStream)
		assert.False(t, s.take(queue)[0].Redelivered)
	}
	_, err := log.Spans(t.Context(), s.name())
	assert.ErrorIs(t, err, broker.ErrNoTopic)
}

func TestAnInterruptedCollectResumesInOrderAndRepeatsNothing(t *testing.T) {
	s := parallel(t)
	const total = 3000
	queue, stream, log := s.queue("quorum"), s.name(), s.broker(amqp.Config{}).Streams()
	s.publish(queue, numbered(total)...)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	first, err := log.Collect(ctx, queue, stream, func(int64, int64) { cancel() })
	require.ErrorIs(t, err, context.Canceled)
	second, err := log.Collect(t.Context(), queue, stream, nil)
	require.NoError(t, err)
	assert.Equal(t, total, first+second)
	s.emptied(queue)
	require.NoError(t, log.Read(t.Context(), stream, []broker.Span{{End: total}}, func(m *broker.Message) error {
		require.Equal(t, strconv.FormatInt(m.Offset, 10), string(m.Value))
		require.Equal(t, queue, string(m.Key))
		return nil
	}))
}

func TestACollectThatIsCutOffLosesNothing(t *testing.T) {
	s := parallel(t)
	const total = 3000
	link, urls := s.relayed()
	queue, stream, log := s.queue("quorum"), s.name(), s.broker(amqp.Config{URLs: urls}).Streams()
	s.publish(queue, append(numbered(total-1), amqp091.Publishing{})...)
	_, err := log.Collect(t.Context(), queue, stream, func(int64, int64) { link.Cut() })
	require.Error(t, err)
	s.await("no consumer", func() bool { return s.look(queue).Consumers == 0 })
	_, err = log.Collect(t.Context(), queue, stream, nil)
	require.NoError(t, err)
	s.emptied(queue)

	spans, err := log.Spans(t.Context(), stream)
	require.NoError(t, err)
	found := make(map[string]bool)
	require.NoError(t, log.Read(t.Context(), stream, spans, func(m *broker.Message) error {
		found[string(m.Value)] = true
		return nil
	}))
	assert.Len(t, found, total)
}
