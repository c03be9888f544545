package amqp_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/amqp"
	"github.com/mulligan/mulligan/errorpolicy"
)

func nested(levels int) (value any) {
	value = "core"
	for range levels {
		value = []any{value}
	}
	return value
}

func TestAMessageWithOddHeadersCostsOnlyItself(t *testing.T) {
	t.Parallel()
	many := amqp091.Table{}
	for i := range 9000 {
		many[strconv.Itoa(i)] = nil
	}
	for name, headers := range map[string]amqp091.Table{
		"nested too deep":     {"odd": nested(40)},
		"nested to the limit": {"odd": nested(32)},
		"a long array":        {"odd": make([]any, 9000)},
		"many headers":        many,
		"no text":             {"odd": "\xff\xfe", "\xff": "key", "": "empty", "x-\xff": "key"},
		"far times":           {"odd": time.Unix(1<<62, 0), "x-odd": time.Unix(-1, 0)},
		"a death as text":     {"x-death": "[]", "x-first-death-queue": int32(1)},
	} {
		t.Run(name, func(t *testing.T) {
			s := parallel(t)
			source, again, dead := s.queue("quorum"), s.declare(s.name(".wait.1s"), "quorum"), s.queue("stream")
			s.publish(source, append([]amqp091.Publishing{{Headers: headers, Body: []byte("odd")}}, numbered(3)...)...)
			b := s.broker(amqp.Config{})
			m := s.run(b, source, func(m broker.Message) error {
				if string(m.Value) == "odd" {
					return errBad
				}
				return nil
			}, errorpolicy.MoveMessage(again).MaxFailedAttempts(1).RetryAfter(errorpolicy.Fixed(time.Second)), errorpolicy.MoveMessage(dead))

			first := m.called(5)[0]
			m.stop()
			assert.NotContains(t, m.logged(), "Exception")
			s.emptied(source)
			s.emptied(again)
			require.NoError(t, b.Streams().Read(t.Context(), dead, []broker.Span{{End: 1}}, func(letter *broker.Message) error {
				kept := make(map[string]string)
				for _, h := range letter.Headers {
					kept[h.Key] = string(h.Value)
				}
				for _, h := range first.Headers {
					require.Equal(t, string(h.Value), kept[h.Key], "header %q", h.Key)
				}
				return nil
			}))
		})
	}
}

// The broker's own headers take a dead letter past the frame that it was published in.
func TestHeadersBeyondAFrameReachTheHandler(t *testing.T) {
	s := parallel(t)
	source, long := s.queue("classic"), strings.Repeat("x", 128<<10-100)
	s.publish(s.queue("classic", "x-message-ttl", int32(0), "x-dead-letter-exchange", "", "x-dead-letter-routing-key", source),
		amqp091.Publishing{Headers: amqp091.Table{"long": long, "short": "kept"}, MessageId: "id", Body: []byte("body")})
	s.holds(source, 1)
	s.publish(source, numbered(3)...)

	m := s.run(s.broker(amqp.Config{}), source, passing, errorpolicy.Skip())
	first := m.called(4)[0]
	m.stop()
	assert.Equal(t, []string{"body", "id", "kept"}, []string{string(first.Value), first.Headers.Get(broker.HeaderMessageID), first.Headers.Get("short")})
	assert.Equal(t, 1, strings.Count(first.Headers.Get(amqp.HeaderUnread), long))
	s.emptied(source)
}

func TestALargeHeaderThatAStreamWouldDropIsCollectedWhole(t *testing.T) {
	s := parallel(t)
	dead, trace := s.declare(s.name(".stream"), "quorum"), []byte(strings.Repeat("\xff", 100_000))
	s.publish(dead, amqp091.Publishing{Headers: amqp091.Table{"trace": trace}})
	s.holds(dead, 1)
	streams := s.broker(amqp.Config{}).Streams()

	_, err := streams.Collect(t.Context(), dead, dead+".stream", nil)
	require.NoError(t, err)
	var got string
	require.NoError(t, streams.Read(t.Context(), dead+".stream", []broker.Span{{End: 1}}, func(m *broker.Message) error {
		got = m.Headers.Get("trace")
		return nil
	}))
	assert.Equal(t, 1, strings.Count(got, string(trace)))
}

func TestATimestampIsReadInTheUnitThatItsSenderMeant(t *testing.T) {
	s := parallel(t)
	source, dead, sent := s.queue("classic"), s.declare(s.name(".stream"), "classic"), time.Unix(1_700_000_000, 0)
	for _, count := range []int64{sent.Unix(), sent.UnixMilli(), sent.UnixMicro(), sent.UnixNano()} {
		s.publish(source, amqp091.Publishing{Timestamp: time.Unix(count, 0)})
		s.publish(dead, amqp091.Publishing{Timestamp: time.Unix(count, 0)})
	}
	b := s.broker(amqp.Config{})

	var got []time.Time
	for _, c := range s.run(b, source, passing, errorpolicy.Skip()).called(4) {
		got = append(got, c.Time)
	}
	_, err := b.Streams().Collect(t.Context(), dead, dead+".stream", nil)
	require.NoError(t, err)
	require.NoError(t, b.Streams().Read(t.Context(), dead+".stream", []broker.Span{{End: 4}}, func(m *broker.Message) error {
		got = append(got, m.Time)
		return nil
	}))
	assert.Equal(t, slices.Repeat([]time.Time{sent}, 8), got)
}
