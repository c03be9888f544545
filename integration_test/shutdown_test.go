package integration_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/errorpolicy"
)

// closing is the time that a shutdown may take beyond the drain, to commit and
// to leave the group.
const closing = 3 * time.Second

// shutDownWithin returns what Run returns.
func (m *member) shutDownWithin(limit time.Duration) error {
	m.t.Helper()
	began := time.Now()
	m.shutDown()
	err := m.wait()
	m.t.Logf("after %v: %v", time.Since(began).Round(time.Millisecond), err)
	assert.Less(m.t, time.Since(began), limit)
	return err
}

func TestShutdownWhenIdleCommitsAndLeavesAtOnce(t *testing.T) {
	s := newScene(t)
	orders, h := s.topic("orders", 1), s.succeeding()
	s.send(orders, "m0", "m1")
	m := s.startWith(consumer.Config{Topics: []string{orders}, Handler: h.handle, CommitInterval: time.Hour})
	h.awaitCalls(2)

	began := time.Now()
	assert.NoError(t, m.shutDownWithin(drainTimeout))

	s.assertCommit(orders, 2)
	s.awaitMembers(0)
	assert.Less(t, time.Since(began), s.kafka.SessionTimeout-time.Second, "it left, and did not merely time out")
}

func TestShutdownEndsALongBackoff(t *testing.T) {
	s := newScene(t)
	orders, h := s.topic("orders", 1), s.failing("m1")
	s.send(orders, "m0", "m1", "m2")
	m := s.start(orders, h, errorpolicy.Retry().Backoff(errorpolicy.Fixed(time.Hour)))
	h.awaitCalls(2)

	assert.NoError(t, m.shutDownWithin(drainTimeout))

	s.assertCommit(orders, 1)
	assert.Equal(t, []string{"m0", "m1"}, h.seen())
}

func TestShutdownInTheMiddleOfARebalance(t *testing.T) {
	s := newScene(t)
	orders, dead := s.topic("orders", 1), s.topic("dead", 1)
	s.send(orders, "m0", "m1", "m2")
	h := s.handler(func(c call) error {
		if c.value == "m1" {
			<-c.ctx.Done()
		}
		return c.ctx.Err()
	})
	draining := s.start(orders, h, errorpolicy.MoveMessage(dead))
	h.awaitCalls(2)
	joining := s.start(orders, h, errorpolicy.MoveMessage(dead))
	s.awaitRebalance()

	draining.shutDown()
	assert.NoError(t, joining.shutDownWithin(drainTimeout+closing))
	assert.NoError(t, draining.shutDownWithin(drainTimeout+closing))

	s.assertCommit(orders, 1)
	assert.Empty(t, s.read(dead), "a cancelled call is not a failure")
}

func TestShutdownWithTheNetworkSilentlyDropped(t *testing.T) {
	s := newScene(t)
	orders, dead := s.topic("orders", 1), s.topic("dead", 1)
	s.send(orders, "m0", "m1")
	held := s.gate()
	h := s.handler(func(c call) error {
		if c.value == "m1" {
			held.pass()
		}
		return declineIf(c.value == "m1")
	})
	remote, network := s.proxied()
	m := remote.start(orders, h, errorpolicy.MoveMessage(dead))
	s.awaitCommit(orders, 1)
	receive(t, held.reached, "the call of m1")

	network.set(linkSilent)
	held.open()
	m.log.await(dead) // the move is decided, and its copy cannot be confirmed
	_ = m.shutDownWithin(drainTimeout + closing)

	s.assertCommit(orders, 1)
	assert.Empty(t, s.read(dead))
}

func TestShutdownWhileStartingOnASilentNetwork(t *testing.T) {
	remote, network := newScene(t).proxied()
	network.set(linkSilent)
	m := remote.start("orders", remote.succeeding())
	await(t, func() error { return unless(network.dials.Load() > 0, "it has not dialled") })

	assert.NoError(t, m.shutDownWithin(drainTimeout))
}
