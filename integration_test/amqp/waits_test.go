package amqp_test

import (
	"fmt"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/amqp"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/errorpolicy"
)

func TestABackoffPastTheConsumerTimeoutEndsInTheDeadLetters(t *testing.T) {
	s := parallel(t)
	source, dead := s.queue("quorum", "x-consumer-timeout", 1000), s.queue("quorum")
	s.publish(source, numbered(3)...)
	m := s.run(s.broker(amqp.Config{}), source, func(m broker.Message) error {
		if string(m.Value) == "1" {
			return errBad
		}
		return nil
	}, retry(2, 4*time.Second), errorpolicy.MoveMessage(dead))
	s.holds(dead, 1)
	s.await("the last message", func() bool { return string(m.seen()[len(m.seen())-1].Value) == "2" })
	m.stop()
	assert.Contains(t, m.logged(), "timed out")
	assert.NotContains(t, m.logged(), "unknown delivery tag")
	assert.Equal(t, "1", string(s.take(dead)[0].Body))
	s.emptied(source)
}

func TestRetryAfterOutlastsTheConsumerTimeoutAndHoldsUpNoShorterWait(t *testing.T) {
	s := parallel(t)
	source := s.queue("quorum")
	later := s.declare(s.name(".wait.1s", ".wait.4s"), "quorum", "x-consumer-timeout", 2500)
	const long, short = 7500 * time.Millisecond, time.Second
	first := errorpolicy.MoveMessage(later).ApplyWhen(func(f errorpolicy.Failure) bool { return string(f.Message.Value) == "0" })
	s.publish(source, numbered(2)...)
	m := s.run(s.broker(amqp.Config{Prefetch: 1}), source, func(m broker.Message) error {
		if m.Attempt() == 1 {
			return errBad
		}
		return nil
	}, first.RetryAfter(errorpolicy.Fixed(long)), errorpolicy.MoveMessage(later).RetryAfter(errorpolicy.Fixed(short)))
	calls := m.called(4)
	m.stop()
	assert.Equal(t, []string{"1", "0"}, []string{string(calls[2].Value), string(calls[3].Value)})
	assert.GreaterOrEqual(t, calls[2].at.Sub(calls[1].at), short)
	assert.GreaterOrEqual(t, calls[3].at.Sub(calls[0].at), long)
	assert.Less(t, calls[3].at.Sub(calls[0].at), long+4*time.Second)
	assert.False(t, calls[3].Redelivered)
	assert.NotContains(t, m.logged(), "timed out")
	for _, queue := range []string{source, later, later + ".wait.1s", later + ".wait.4s"} {
		s.emptied(queue)
	}
}

func TestACopyFromAMemberWhoseClockIsAheadWaitsNoLongerThanWasChosen(t *testing.T) {
	s := parallel(t)
	source, later := s.queue("classic"), s.declare(s.name(".wait.1s"), "classic")
	const wait = 1500 * time.Millisecond
	failed, body := time.Now().Add(time.Hour), []byte("0")
	s.publish(later, amqp091.Publishing{Body: body, Headers: amqp091.Table{
		"x-moved-to": later, "x-moved-checksum": fmt.Sprintf("%016x", broker.Message{Key: []byte(later), Value: body}.Checksum()),
		"x-source-topic": source, "x-retry-group": "billing",
		"x-failure-time": failed.Format(time.RFC3339Nano), "x-retry-at": failed.Add(wait).Format(time.RFC3339Nano),
	}})
	start := time.Now()
	m := s.run(s.broker(amqp.Config{}), source, passing, errorpolicy.MoveMessage(later).RetryAfter(errorpolicy.Fixed(wait)))
	assert.GreaterOrEqual(t, m.called(1)[0].at.Sub(start), wait)
	m.says("ahead of this member's")
}

func TestAWaitQueueThatWouldDropIsRefused(t *testing.T) {
	s := parallel(t)
	source, later := s.queue("classic"), s.declare(s.name(".wait.1s"), "classic")
	s.declare(later+".wait.1s", "classic")
	err := s.run(s.broker(amqp.Config{}), source, failing, errorpolicy.MoveMessage(later).RetryAfter(errorpolicy.Fixed(time.Second))).result()
	assert.ErrorContains(t, err, "RetryAfter needs wait queues")
	assert.ErrorContains(t, err, later+".wait.1s")
}

func TestAnotherGroupsCopyIsNeverDropped(t *testing.T) {
	s := parallel(t)
	source, other, later := s.queue("classic"), s.queue("classic"), s.declare(s.name(".wait.1s", ".wait.4s"), "classic")
	b, chain := s.broker(amqp.Config{}), errorpolicy.Chain(errorpolicy.MoveMessage(later).RetryAfter(errorpolicy.Fixed(4*time.Second)))
	s.publish(source, numbered(1)...)
	m := s.runWith(b, consumer.Config{Group: "old", Topics: []string{source}, OnError: chain}, failing)
	m.called(1)
	s.holds(later+".wait.4s", 1)
	m.stop()

	stranger := s.runWith(b, consumer.Config{Group: "stranger", Topics: []string{other}, OnError: chain}, passing)
	stranger.says("give each service its own group and retry topic")
	stranger.stop()
	assert.Empty(t, stranger.seen())

	renamed := s.runWith(b, consumer.Config{Group: "renamed", Topics: []string{source}, OnError: chain}, passing)
	assert.Equal(t, len(m.seen())+1, renamed.called(1)[0].Attempt())
}
