package amqp_test

import (
	"context"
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
)

const dropped = "the broker has dropped messages"

func failingOnce(m broker.Message) error {
	if m.Attempt() == 1 {
		return errBad
	}
	return nil
}

func retryAfter(queue string, wait time.Duration) errorpolicy.Policy {
	return errorpolicy.MoveMessage(queue).RetryAfter(errorpolicy.Fixed(wait))
}

// retried waits until n different messages have had a second attempt.
func (m *member) retried(n int) {
	m.s.Helper()
	m.s.await(strconv.Itoa(n)+" second attempts", func() bool {
		again := make(map[string]bool)
		for _, c := range m.seen() {
			if c.Attempt() > 1 {
				again[string(c.Value)] = true
			}
		}
		return len(again) == n
	})
}

// To keep a wait queue in use counts against its delivery limit.
func TestCopiesOutlastAPolicyOnTheirWaitQueues(t *testing.T) {
	for _, prefix := range []string{expiringWaits, limitedTo5} {
		t.Run(prefix, func(t *testing.T) {
			s := parallel(t)
			s.define()
			const total, wait = 1000, 16 * time.Second
			source, later := s.queue("classic"), s.declare(s.nameWith(prefix, ".wait.1s", ".wait.4s", ".wait.16s"), "classic")
			s.publish(source, numbered(total)...)
			m := s.runWith(s.broker(amqp.Config{}), consumer.Config{
				Group: "billing", Topics: []string{source}, Order: consumer.Unordered, OnError: errorpolicy.Chain(retryAfter(later, wait)),
			}, failingOnce)
			m.retried(total)
			calls := m.seen()
			require.Len(t, calls, 2*total)
			assert.GreaterOrEqual(t, calls[total].at.Sub(calls[0].at), wait)
			assert.NotContains(t, m.logged(), dropped)
		})
	}
}

func TestAWaitQueueThatIsGoneIsReportedAndMadeAgain(t *testing.T) {
	s := parallel(t)
	source, later := s.queue("classic"), s.declare(s.name(".wait.1s", ".wait.4s"), "classic")
	rung, b, step := later+".wait.4s", s.broker(amqp.Config{}), retryAfter(later, 4*time.Second)
	deleteRung := func() {
		_, err := s.channel().QueueDelete(rung, false, false, false)
		require.NoError(t, err)
	}
	s.publish(source, numbered(5)...)
	m := s.run(b, source, failingOnce, step)
	m.called(5)
	s.holds(rung, 5)
	assert.NotContains(t, m.logged(), dropped)
	time.Sleep(1500 * time.Millisecond) // for the consumer to count them
	deleteRung()
	m.says(dropped)
	assert.Regexp(t, `level=ERROR msg="`+dropped+`.*count=5`, m.logged())
	assert.Contains(t, m.logged(), rung)

	s.publish(source, numbered(1)...)
	m.retried(1)
	m.stop()
	assert.Equal(t, 1, strings.Count(m.logged(), dropped))

	deleteRung()
	s.run(b, source, failingOnce, step).says("while no consumer ran")
}

func TestAWaitQueueThatCannotBeKeptInUseIsRefused(t *testing.T) {
	s := parallel(t)
	source, later := s.queue("classic"), s.declare(s.name(".wait.1s"), "classic")
	require.NoError(t, s.broker(amqp.Config{}).Prepare(t.Context(), []broker.Destination{{Topic: later, Retry: true, Wait: time.Second}}))
	s.publish(source, numbered(1)...)
	cfg, step := amqp.Config{URLs: s.as(noWaitRead)}, retryAfter(later, time.Second)
	assert.ErrorContains(t, s.run(s.broker(cfg), source, failingOnce, step).result(), "cannot be kept in use")
	cfg.AllowLossyQueues = []string{later}
	s.run(s.broker(cfg), source, failingOnce, step).retried(1)
}

func TestAStartNamesTheWaitQueueThatDoesNotAnswer(t *testing.T) {
	s := parallel(t)
	later, b := s.declare(s.name(".wait.1s"), "classic"), s.broker(amqp.Config{})
	destinations := []broker.Destination{{Topic: later, Retry: true, Wait: time.Second}}
	require.NoError(t, b.Prepare(t.Context(), destinations))
	process := "'%2F_" + later + ".wait.1s'"
	script(t, "ctl", "eval", "sys:suspend("+process+").")
	defer script(t, "ctl", "eval", "sys:resume("+process+").")

	ctx, cancel := context.WithTimeout(t.Context(), 4*time.Second)
	defer cancel()
	err := b.Prepare(ctx, destinations)
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.ErrorContains(t, err, later+".wait.1s")
	assert.ErrorContains(t, err, "has a leader")
}

func TestANewQueueIsNotTrustedUntilItOutlastsACrash(t *testing.T) {
	s := alone(t)
	need(t, "PORT")
	source, later := s.name(), s.name(".wait.1s", ".wait.4s")
	b := s.broker(amqp.Config{CreateTopics: true})
	require.NoError(t, b.Prepare(t.Context(), []broker.Destination{{Topic: source}}))
	s.publish(source, numbered(100)...)
	m := s.runWith(b, consumer.Config{
		Group: "billing", Topics: []string{source}, Order: consumer.Unordered, OnError: errorpolicy.Chain(retryAfter(later, 4*time.Second)),
	}, failingOnce)
	m.called(100)
	s.holds(later+".wait.4s", 100)
	time.Sleep(100 * time.Millisecond) // for the source to store the acknowledgements
	script(t, "crash")
	m.retried(100)
}
