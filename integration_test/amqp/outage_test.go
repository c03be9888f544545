package amqp_test

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/amqp"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/integration_test/internal/relay"
)

// underLoad has trouble strike while a backlog is read. Every tenth message must
// end as a dead letter, by way of a retry queue, and all others must be handled.
func (s *scene) underLoad(cfg amqp.Config, trouble func(*member)) {
	const total = 2000
	source, later, dead := s.queue("quorum"), s.declare(s.name(".wait.1s"), "quorum"), s.queue("classic")
	s.publish(source, numbered(total)...)
	struck := make(chan struct{})
	m := s.runWith(s.broker(cfg), consumer.Config{Group: "billing", Topics: []string{source}, Order: consumer.Unordered, OnError: errorpolicy.Chain(
		errorpolicy.MoveMessage(later).MaxFailedAttempts(1).RetryAfter(errorpolicy.Fixed(time.Second)), errorpolicy.MoveMessage(dead),
	)}, func(m broker.Message) error {
		select {
		case <-struck:
		case <-time.After(100 * time.Millisecond):
		}
		if strings.HasSuffix(string(m.Value), "0") {
			return errBad
		}
		return nil
	})
	m.called(total / 10)
	trouble(m)
	close(struck)

	ended := make(map[string]bool)
	s.await("every message", func() bool {
		for _, d := range s.take(dead) {
			ended[string(d.Body)] = true
		}
		for _, c := range m.seen() {
			if !strings.HasSuffix(string(c.Value), "0") {
				ended[string(c.Value)] = true
			}
		}
		return len(ended) == total
	})
	m.stop()
	assert.Contains(s, m.logged(), "read queue", "the trouble was noticed")
	assert.NotContains(s, m.logged(), "unknown delivery tag")
}

func TestABrokerRestartLosesNothing(t *testing.T) {
	for _, how := range []string{"restart", "crash"} {
		t.Run(how, func(t *testing.T) {
			s := alone(t)
			need(t, "PORT")
			s.underLoad(amqp.Config{}, func(*member) {
				script(t, how)
			})
		})
	}
}

func TestACutLinkLosesNothing(t *testing.T) {
	s := parallel(t)
	link, urls := s.relayed()
	s.underLoad(amqp.Config{URLs: urls}, func(m *member) {
		for range 3 {
			link.Cut()
			m.called(min(len(m.seen())+300, 2000))
		}
	})
}

func TestASilentNodeIsNoticedAndLeftForTheNext(t *testing.T) {
	s := parallel(t)
	link, urls := s.relayed()
	s.underLoad(amqp.Config{URLs: append(urls, s.url), Heartbeat: 2 * time.Second}, func(*member) { link.Set(relay.Silent) })
}

func TestShutdownIsBoundedOnASilentLink(t *testing.T) {
	s := parallel(t)
	source, dead := s.queue("classic"), s.queue("classic")
	link, urls := s.relayed()
	s.publish(source, numbered(1)...)
	m := s.runWith(s.broker(amqp.Config{URLs: urls, Heartbeat: time.Minute}), consumer.Config{
		Group: "billing", Topics: []string{source}, DrainTimeout: time.Second, OnError: errorpolicy.Chain(errorpolicy.MoveMessage(dead)),
	}, func(broker.Message) error {
		link.Set(relay.Silent)
		return errBad
	})
	m.called(1)
	began := time.Now()
	m.cancel()
	_ = m.result() // it may say that the broker did not answer
	assert.Less(t, time.Since(began), 15*time.Second)
	link.Cut()
	s.holds(source, 1)
}

func TestABlockedBrokerIsWaitedOutWithNoDuplicates(t *testing.T) {
	s := alone(t)
	source, dead := s.queue("classic"), s.queue("classic")
	s.publish(source, numbered(5)...)
	script(t, "ctl", "set_vm_memory_high_watermark", "absolute", "1")
	m := s.run(s.broker(amqp.Config{}), source, failing, errorpolicy.MoveMessage(dead))
	func() {
		defer script(t, "ctl", "set_vm_memory_high_watermark", "0.6")
		m.says("low on memory")
	}()
	s.holds(dead, 5)
	m.stop()
	s.emptied(source)
	for i, d := range s.take(dead) {
		assert.Equal(t, strconv.Itoa(i), d.MessageId)
	}
}

func TestADeletedSourceEndsTheRun(t *testing.T) {
	for _, kind := range []string{"classic", "quorum"} {
		t.Run(kind, func(t *testing.T) {
			s := parallel(t)
			source := s.queue(kind)
			s.publish(source, numbered(1)...)
			m := s.run(s.broker(amqp.Config{}), source, passing)
			m.called(1)
			s.remove(source)
			assert.ErrorContains(t, m.result(), "no queue '"+source)
		})
	}
}

func TestClosingTheBrokerEndsTheRun(t *testing.T) {
	s := parallel(t)
	source, b := s.queue("classic"), s.broker(amqp.Config{})
	s.publish(source, numbered(1)...)
	m := s.run(b, source, passing)
	m.called(1)
	require.NoError(t, b.Close())
	assert.ErrorIs(t, m.result(), broker.ErrClosed)
}
