package integration_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/identity"
)

func TestACooperativeClientIsReplacedByStoppingItFirst(t *testing.T) {
	s := newScene(t)
	orders, h := s.topic("orders", 1), s.succeeding()
	s.send(orders, "m0")
	old := s.newClient(kgo.ConsumerGroup(s.group), kgo.ConsumeTopics(orders))
	require.NoError(t, old.CommitRecords(s.ctx(), old.PollFetches(s.ctx()).Records()...))
	s.send(orders, "m1")

	assert.ErrorContains(t, s.start(orders, h).wait(), "stop them all first")
	old.Close()
	s.start(orders, h)
	s.awaitCommit(orders, 2)

	assert.Equal(t, []string{"m1"}, h.seen())
}

func TestARollForwardResumesTheRetryTopic(t *testing.T) {
	s := newScene(t)
	orders, later, dead := s.topic("orders", 1), s.topic("later", 1), s.topic("dead", 1)
	const wait = 2 * time.Second
	step := errorpolicy.MoveMessage(later).RetryAfter(errorpolicy.Fixed(wait))
	s.send(orders, serial(0))
	before, after := s.failing(), s.succeeding()
	first := s.start(orders, before, step)
	s.awaitCommit(orders, 1)
	first.stop()

	stopReader := s.readerBuild([]string{orders}, dead, func([]byte) error { return nil }).start("reader")
	s.send(orders, serial(1))
	s.awaitCommit(orders, 2)
	stopReader()
	s.start(orders, after, step)
	s.awaitNoLag(later)

	require.Equal(t, []string{serial(0)}, after.seen())
	failed, resumed := before.calls()[0], after.calls()[0]
	assert.Equal(t, s.size(later)+1, resumed.Attempt())
	assert.Equal(t, identity.Of(failed.Message), identity.Of(resumed.Message))
	assert.GreaterOrEqual(t, resumed.began.Sub(failed.began), wait-time.Millisecond)
}
