package amqp_test

import (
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

// prepare returns what Prepare says of a destination of moves.
func (s *scene) prepare(cfg amqp.Config, topic string) (warnings []string, err error) {
	err = s.broker(cfg).Prepare(s.Context(), []broker.Destination{{Topic: topic, Moves: true, Notify: func(n broker.Notice) {
		assert.Equal(s, []any{broker.UnsafeTopic, topic}, []any{n.Kind, n.Topic})
		warnings = append(warnings, n.Err.Error())
	}}})
	return warnings, err
}

func TestADestinationThatDropsIsRefusedWithEachCause(t *testing.T) {
	s := parallel(t)
	transient := s.name()
	_, err := s.channel().QueueDeclare(transient, false, true, false, false, amqp091.Table{"x-message-ttl": 7})
	require.NoError(t, err)
	for queue, causes := range map[string][]string{
		transient:                               {"not durable", "auto-delete", "x-message-ttl is 7"},
		s.queue("classic", "x-max-length", 100): {"x-max-length is 100"},
		s.queue("quorum", "x-max-length-bytes", int64(1<<40), "x-overflow", "drop-head"):                           {"x-max-length-bytes is 1099511627776"},
		s.queue("quorum", "x-max-length", 9, "x-overflow", "reject-publish-dlx"):                                   {"x-max-length is 9"},
		s.queue("stream", "x-max-age", "7D", "x-max-length-bytes", 9000):                                           {"x-max-age is 7D", "x-max-length-bytes is 9000"},
		s.queue("classic", "x-single-active-consumer", true, "x-max-priority", 3, "x-expires", 600000):             {"x-expires is 600000"},
		s.queue("quorum", "x-dead-letter-exchange", "", "x-dead-letter-routing-key", "7", "x-message-ttl", 60_000): {"x-message-ttl is 60000"},
		s.declare(s.nameWith(strings.Repeat("n", 200)), "classic", "x-max-length", 100):                            {"has x-max-length with an x-overflow that could not be read", "255 bytes"},
	} {
		_, err := s.prepare(amqp.Config{}, queue)
		for _, part := range append(causes, queue, "AllowLossyQueues", "Not checked: its policies") {
			assert.ErrorContains(t, err, part)
		}
		warnings, err := s.prepare(amqp.Config{AllowLossyQueues: []string{queue}}, queue)
		assert.NoError(t, err)
		assert.Empty(t, warnings)
		assert.NoError(t, s.broker(amqp.Config{}).Prepare(t.Context(), []broker.Destination{{Topic: queue}}), "it gets only notifications")
	}
}

func TestADestinationThatKeepsAllStartsWithNoWarning(t *testing.T) {
	s := parallel(t)
	for _, queue := range []string{
		s.queue("classic"), s.queue("quorum"), s.queue("stream"),
		s.queue("quorum", "x-max-length", 9, "x-overflow", "reject-publish", "x-delivery-limit", -1),
		s.queue("classic", "x-max-length-bytes", 9, "x-overflow", "reject-publish-dlx", "x-dead-letter-exchange", "it's"),
		s.queue("quorum", "x-message-ttl", 9, "x-overflow", "reject-publish", "x-dead-letter-exchange", "", "x-dead-letter-strategy", "at-least-once"),
	} {
		warnings, err := s.prepare(amqp.Config{}, queue)
		assert.NoError(t, err)
		assert.Empty(t, warnings)
	}
}

func TestEveryKindOfMoveIsCheckedBeforeAMessageIsRead(t *testing.T) {
	s := parallel(t)
	source, lossy := s.queue("classic"), s.queue("classic", "x-max-length", 100)
	s.publish(source, numbered(1)...)
	move := errorpolicy.MoveMessage(lossy)
	for _, step := range []errorpolicy.Policy{move, move.RetryAfter(errorpolicy.Fixed(time.Second)), move.Via(s.broker(amqp.Config{}))} {
		assert.ErrorContains(t, s.run(s.broker(amqp.Config{}), source, failing, step).result(), "x-max-length is 100")
	}
	assert.False(t, s.take(source)[0].Redelivered)
}

func TestWhatCannotBeCheckedIsSaid(t *testing.T) {
	s := parallel(t)
	dead := s.queue("classic", "x-max-length", 100)
	for why, cfg := range map[string]amqp.Config{
		"configure permission":  {URLs: s.as(noConfigure)},
		`exchange "amq.direct"`: {Targets: map[string]amqp.Target{dead: {Exchange: "amq.direct"}}},
	} {
		warnings, err := s.prepare(cfg, dead)
		require.NoError(t, err)
		require.Len(t, warnings, 1)
		assert.Contains(t, warnings[0], why)

		cfg.AllowLossyQueues = []string{dead}
		warnings, err = s.prepare(cfg, dead)
		require.NoError(t, err)
		assert.Empty(t, warnings)
	}
}
