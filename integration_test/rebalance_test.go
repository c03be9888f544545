package integration_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/errorpolicy"
)

// waits is a backoff with a wait for each count, and then none.
type waits []time.Duration

func (w waits) Wait(n int) time.Duration {
	if n > len(w) {
		return 0
	}
	return w[n-1]
}

func TestAJoinDuringTheLastCallDoesNotCommitPastTheFailure(t *testing.T) {
	t.Parallel()
	runs := 4
	if runAll {
		runs = 50
	}
	for run := range runs {
		t.Run(fmt.Sprint(run), func(t *testing.T) {
			s := newScene(t)
			orders := s.topic("orders", 1)
			s.produce(orders, numbered(0, 5, 1)...)
			lastCall, nextOwner := s.gate(), s.gate()
			h := s.handler(func(c call) error {
				switch {
				case c.value != "m2":
					return nil
				case c.nth > 3:
					nextOwner.pass()
					return nil
				case c.nth == 3:
					lastCall.pass()
				}
				return errDeclined
			})
			s.start(orders, h, retry(2), errorpolicy.Stop())
			receive(t, lastCall.reached, "the last call")

			s.start(orders, h, retry(2), errorpolicy.Stop())
			s.awaitRebalance()
			// The call ends before the first member hears of the join, or after.
			time.Sleep(2 * s.kafka.HeartbeatInterval * time.Duration(run) / time.Duration(runs))
			lastCall.open()

			receive(t, nextOwner.reached, "the next owner to get m2")
			assert.LessOrEqual(t, s.committed(orders), int64(2))
			assert.NotContains(t, h.seen(), "m3")
			nextOwner.open()
			s.awaitCommit(orders, 5)
			assert.Equal(t, []string{"m0", "m1", "m2", "m3", "m4"}, h.handled())
		})
	}
}

func TestTheCountStartsAgainWhenThePartitionReturns(t *testing.T) {
	s := newScene(t)
	orders, other := s.topic("orders", 1), s.topic("other", 1)
	s.send(orders, "m0")
	h := s.handler(func(c call) error { return declineIf(c.nth <= 6) })
	m := s.start(orders, h, errorpolicy.Retry().MaxFailedAttempts(4).Backoff(waits{0, 0, 0, time.Hour}))
	h.awaitCalls(4)

	s.start(other, s.succeeding()) // it cannot take the partition, which so comes straight back
	s.awaitCommit(orders, 1)
	m.stop()

	assert.Equal(t, []int{1, 2, 3, 4, 1, 2, 3}, h.attempts())
}

func TestARestartInsideAWaitRenewsTheBudget(t *testing.T) {
	s := newScene(t)
	orders := s.topic("orders", 1)
	s.send(orders, "m0")
	h := s.failing()
	first := s.start(orders, h, errorpolicy.Retry().MaxFailedAttempts(3).Backoff(waits{0, time.Hour}), errorpolicy.Skip())
	h.awaitCalls(2)

	first.stop()
	s.start(orders, h, retry(3), errorpolicy.Skip())
	s.awaitCommit(orders, 1)

	assert.Equal(t, []int{1, 2, 1, 2, 3, 4}, h.attempts())
}

func TestAJoinDoesNotWaitForABackoff(t *testing.T) {
	t.Parallel()
	const backoff = 10 * time.Second
	for name, pastTheWait := range map[string]bool{"the member leaves inside it": false, "the member leaves past it": true} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			orders := s.topic("orders", 1)
			s.produce(orders, numbered(0, 3, 1)...)
			// Each new owner fails once, so only a wait that runs out ends in success.
			h := s.handler(func(c call) error { return declineIf(c.value == "m0" && c.Attempt() == 1) })
			step := errorpolicy.Retry().Backoff(errorpolicy.Fixed(backoff))
			first := s.start(orders, h, step)
			h.awaitCalls(1)

			second := s.start(orders, h, step)
			s.awaitMembers(2)
			assert.Less(t, time.Since(h.calls()[0].began), backoff/2, "the time to join")
			if pastTheWait {
				s.awaitNoLag(orders)
			}
			second.stop()
			s.produce(orders, numbered(3, 5, 1)...)
			s.awaitCommit(orders, 5)
			first.stop()

			assert.Equal(t, []string{"m0", "m1", "m2", "m3", "m4"}, h.handled())
		})
	}
}

func TestAMemberThatLostItsPartitionLeavesItAlone(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		result    error
		heartbeat time.Duration
		slowStart time.Duration // the group's clock runs while the member reads its commits
	}{
		"its call succeeds":          {nil, 100 * time.Millisecond, 0},
		"its call fails":             {errDeclined, 100 * time.Millisecond, 0},
		"before its first heartbeat": {errDeclined, time.Second, 2 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			orders, dead := s.topic("orders", 1), s.topic("dead", 1)
			s.produce(orders, numbered(0, 10, 1)...)
			held := s.gate()
			stale := s.handler(func(call) error {
				held.pass()
				return tc.result
			})
			remote, network := s.proxied()
			remote.kafka.HeartbeatInterval = tc.heartbeat
			network.delays.Store(&map[kmsg.Key]time.Duration{kmsg.OffsetFetch: tc.slowStart})
			a := remote.start(orders, stale, errorpolicy.MoveMessage(dead))
			receive(t, held.reached, "the first call")

			network.set(linkSilent)
			b := s.start(orders, s.succeeding(), errorpolicy.MoveMessage(dead))
			s.awaitCommit(orders, 10)
			b.stop()
			network.set(linkUp)
			held.open()

			// Whatever it still meant to do, it has done when it is back, or has ended.
			await(t, func() error {
				require.EqualValues(t, 10, s.committed(orders))
				select {
				case <-a.done:
					return nil
				default:
					groups, _ := s.admin.DescribeGroups(s.ctx(), s.group)
					return unless(groups[s.group].State == "Stable", "the member is not back")
				}
			})
			a.shutDown()
			_ = a.wait() // an error if the call outlasted its cancellation
			s.assertCommit(orders, 10)
			assert.Equal(t, []string{"m0"}, stale.seen())
			assert.Empty(t, values(s.read(dead)))
		})
	}
}

func TestChurnLosesNothing(t *testing.T) {
	t.Parallel()
	slow(t)
	for name, order := range map[string]consumer.Order{"by partition": consumer.ByPartition, "by key": consumer.ByKey, "unordered": consumer.Unordered} {
		t.Run(name, func(t *testing.T) {
			const total, rounds = 10_000, 20
			s := newScene(t)
			orders := s.topic("orders", 4)
			records := numbered(0, total, 4)
			for i, r := range records {
				r.Key = fmt.Append(nil, i%40)
			}
			h := s.handler(func(c call) error {
				time.Sleep(time.Millisecond) // so that rebalances find calls running
				return declineIf(c.Offset%100 == 99 && c.nth == 1)
			})
			config := consumer.Config{Topics: []string{orders}, Handler: h.handle, OnError: errorpolicy.Chain(errorpolicy.Retry()), Order: order}
			if order != consumer.ByPartition {
				config.Concurrency = 4
			}

			steady := s.startWith(config)
			for batch := range slices.Chunk(records, total/rounds) {
				s.produce(orders, batch[:len(batch)/2]...)
				visitor := s.startWith(config)
				s.awaitMembers(2)
				before := len(h.calls())
				s.produce(orders, batch[len(batch)/2:]...)
				h.awaitCalls(before + 50)
				visitor.stop()
			}
			s.awaitNoLag(orders)
			steady.stop()

			assert.Empty(t, missing(values(records), h.handled()))
			t.Logf("%d duplicates", len(h.handled())-total)
			if order == consumer.ByPartition {
				assert.Len(t, h.handled(), total, "a clean handover repeats nothing")
			}
		})
	}
}
