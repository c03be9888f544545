package consumer_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/memory"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/consumer/consumertest"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/identity"
)

func retryIn(topic string, wait time.Duration) errorpolicy.MovePolicy {
	return move(topic).MaxFailedAttempts(1).RetryAfter(fixed(wait))
}

func failsOnce(_ context.Context, m broker.Message) error {
	if m.Attempt() == 1 {
		return errA
	}
	return nil
}

func TestACopyIsHandledWhenDueEvenAcrossARestart(t *testing.T) {
	for _, topic := range []string{"R", "T"} {
		t.Run("in "+topic, func(t *testing.T) {
			h := rejecting("bad")
			consumertest.Run(t, config(h.handle, retryIn(topic, 5*time.Minute), skip()), func(t *testing.T, k *kit) {
				k.Send("T", "bad")
				k.Advance(time.Minute)
				k.Restart()
				k.Send("T", "good")
				k.Settle()
				require.Equal(t, []string{"bad", "good", "bad"}, h.values())
				assert.Equal(t, time.Minute, h.seen()[1].at.Sub(h.seen()[0].at), "the partition moves on")
				assert.Equal(t, 5*time.Minute, h.seen()[2].at.Sub(h.seen()[0].at))
			})
		})
	}
}

func TestALongWaitDoesNotHoldUpAShorterOneWithAnotherKey(t *testing.T) {
	slow := func(f errorpolicy.Failure) bool { return string(f.Message.Key) == "slow" }
	cfg := config(failsOnce, retryIn("R", time.Hour).ApplyWhen(slow), retryIn("R", time.Second))
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		k.Broker.Append("T", message("slow", ""), message("quick", ""))
		k.Settle()
		handled := k.Events(consumer.Handled)
		require.Len(t, handled, 2)
		assert.Equal(t, "quick", string(handled[0].Message.Key))
		assert.Equal(t, []time.Duration{time.Second, time.Hour}, []time.Duration{handled[0].At, handled[1].At})
	})
}

func TestOtherGroupsPassOverOurCopies(t *testing.T) {
	for _, topic := range []string{"R", "T"} {
		t.Run("in "+topic, func(t *testing.T) {
			h := new(spy)
			consumertest.Run(t, config(h.handle, retryIn(topic, time.Second)), func(t *testing.T, k *kit) {
				failing := config(failsOnce, retryIn(topic, time.Second))
				failing.Group = "failing"
				launch(t, k.Broker, failing)
				k.Send("T", "m0")
				k.Advance(time.Minute)
				assert.Equal(t, 1, h.count())
				assert.Len(t, k.Events(consumer.PassedOver), 1)
				assert.Zero(t, k.Broker.Lag("test", topic)+k.Broker.Lag("failing", topic))
			})
		})
	}
}

func TestHeadersCopiedOntoANewMessageDoNotCount(t *testing.T) {
	h := &spy{answer: failsOnce}
	consumertest.Run(t, config(h.handle, retryIn("T", time.Hour)), func(t *testing.T, k *kit) {
		bystander := new(spy)
		other := config(bystander.handle)
		other.Group = "other"
		launch(t, k.Broker, other)
		k.Send("T", "old")
		k.Advance(time.Second)

		k.Broker.Append("T", broker.Message{Value: []byte("new"), Headers: k.Broker.Messages("T")[1].Headers})
		k.Advance(time.Second)
		assert.Equal(t, []string{"old", "new"}, bystander.values())
		require.Equal(t, []string{"old", "new"}, h.values(), "it is not held until the old copy is due")
		fresh := h.seen()[1].Message
		assert.Equal(t, 1, fresh.Attempt())
		assert.Equal(t, fresh.Position(), fresh.Origin())
		assert.NotEqual(t, identity.Of(h.seen()[0].Message), identity.Of(fresh))
	})
}

func TestACopyInASharedRetryTopicReturnsToItsRoute(t *testing.T) {
	orders, repairs := answering(errA), &spy{answer: func(_ context.Context, m broker.Message) error {
		if m.Topic == "D" {
			return errB
		}
		return nil
	}}
	cfg := config(orders.handle, retryIn("R", time.Second), move("D").MaxFailedAttempts(1))
	cfg.Routes = []consumer.Route{{Topics: []string{"D"}, Handler: repairs.handle, OnError: chain(retryIn("R", time.Second))}}
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		k.Send("T", "m0")
		k.Settle()
		require.NoError(t, k.Err())
		topics := func(s *spy) (all []string) {
			for _, c := range s.seen() {
				all = append(all, c.Topic)
			}
			return all
		}
		assert.Equal(t, []string{"T", "R"}, topics(orders))
		assert.Equal(t, []string{"D", "R"}, topics(repairs), "although its origin is the other route's topic")
	})
}

// routes returns a consumer with a route for each topic, which all retry in R. The
// handlers note which route got which message.
func routes(h consumer.Handler, got *spy, topics ...string) consumer.Config {
	cfg := consumer.Config{Group: "test"}
	for _, topic := range topics {
		cfg.Routes = append(cfg.Routes, consumer.Route{
			Topics:  []string{topic},
			OnError: chain(retryIn("R", time.Minute), move("D")),
			Handler: func(ctx context.Context, m broker.Message) error {
				_ = got.handle(ctx, broker.Message{Value: fmt.Appendf(nil, "%s got %s", topic, m.Value)})
				return h(ctx, m)
			},
		})
	}
	return cfg
}

// withARefundInTheRetryTopic runs test on a consumer that has only the route of
// orders, once a consumer with both routes has left a copy of each.
func withARefundInTheRetryTopic(t *testing.T, got *spy, test func(*testing.T, *kit)) {
	t.Helper()
	consumertest.Run(t, routes(failsOnce, got, "orders"), func(t *testing.T, k *kit) {
		require.NoError(t, k.Shutdown())
		k.Broker.SetRetention("R", retention)
		shutdown := launch(t, k.Broker, routes(failsOnce, new(spy), "orders", "refunds"))
		for _, topic := range []string{"refunds", "orders"} {
			k.Broker.Append(topic, message("one key", "one of "+topic))
			k.Advance(time.Second)
		}
		require.NoError(t, shutdown())
		k.Restart()
		test(t, k)
	})
}

func TestACopyRunsOnlyOnTheRouteThatMovedIt(t *testing.T) {
	got := new(spy)
	withARefundInTheRetryTopic(t, got, func(t *testing.T, k *kit) {
		pass(k, "R", 3*retention)
		assert.Equal(t, []string{"orders got one of orders"}, got.values())
		refund := held(t, k)
		assert.Contains(t, refund.Error, `belongs to the route of topic "refunds"`)
		assert.NotEmpty(t, k.Events(consumer.RouteMissing))
		assert.ErrorContains(t, k.Consumer.Release(refund.Position, consumer.TryNow), "belongs to the route")
		require.NoError(t, k.Shutdown())

		launch(t, k.Broker, routes(failsOnce, got, "orders", "refunds"))
		k.Advance(time.Minute)
		assert.Equal(t, []string{"orders got one of orders", "refunds got one of refunds"}, got.values())
		assert.Zero(t, k.Broker.Lag("test", "R"))
	})
}

func TestNextStepMakesADeadLetterOfACopyWithNoRoute(t *testing.T) {
	got := new(spy)
	withARefundInTheRetryTopic(t, got, func(t *testing.T, k *kit) {
		require.NoError(t, k.Consumer.Release(held(t, k).Position, consumer.NextStep))
		k.Settle()
		assert.Equal(t, []string{"refunds"}, headersOf(k.Broker.Messages("D"), "x-source-topic"))
		assert.Equal(t, []string{"orders got one of orders"}, got.values())
	})
}

// skewed returns a retry copy as a member whose clock is off by skew writes it now.
func skewed(t *testing.T, wait, skew time.Duration) broker.Message {
	t.Helper()
	b := memory.New()
	b.Append("T", message("k", "m0"))
	require.NoError(t, launch(t, b, config(failsOnce, retryIn("R", wait)))())
	m := b.Messages("R")[0]
	for _, key := range []string{"x-retry-at", "x-failure-time", "x-first-failure-time"} {
		at, err := time.Parse(time.RFC3339Nano, m.Headers.Get(key))
		require.NoError(t, err)
		m.Headers = m.Headers.With(key, []byte(at.Add(skew).Format(time.RFC3339Nano)))
	}
	m.Time = m.Time.Add(skew)
	return m
}

func TestACopyWaitsAsLongAsWasChosenWhateverItsWritersClock(t *testing.T) {
	for _, row := range []struct {
		wait, skew time.Duration
		reported   string
	}{
		{wait: 10 * time.Minute, skew: time.Second},
		{wait: 10 * time.Minute, skew: 24 * time.Hour, reported: "24h0m0s ahead of"},
		{wait: 10 * time.Minute, skew: -20 * time.Minute, reported: "20m0s behind"},
		{wait: 3 * retention, skew: 24 * time.Hour, reported: "24h0m0s ahead of"}, // it is written again meanwhile
	} {
		consumertest.Run(t, config(failsOnce, retryIn("R", row.wait)), func(t *testing.T, k *kit) {
			keepForAnHour(k, "R")
			k.Broker.Append("R", skewed(t, row.wait, row.skew))
			k.Settle()
			assert.Equal(t, row.wait, k.Events(consumer.Handled)[0].At)
			if events := k.Events(consumer.ClockSkew); row.reported == "" {
				assert.Empty(t, events)
			} else if assert.Len(t, events, 1) {
				assert.ErrorContains(t, events[0].Err, row.reported)
			}
		})
	}
}

func TestACopyThatWasWrittenLongAgoIsNoSignOfSkew(t *testing.T) {
	consumertest.Run(t, config(failsOnce, retryIn("R", time.Hour)), func(t *testing.T, k *kit) {
		k.Send("T", "m0")
		require.NoError(t, k.Shutdown())
		k.Advance(50 * time.Minute)
		k.Restart()
		k.Settle()
		assert.Equal(t, time.Hour, k.Events(consumer.Handled)[0].At)
		assert.Empty(t, k.Events(consumer.ClockSkew))
	})
}

func TestLettersInATopicThatTheConsumerReadsAreForAllGroupsIfMarked(t *testing.T) {
	for _, marked := range []bool{false, true} {
		policy, repairs, audit, log := move("D").MaxFailedAttempts(1), new(spy), new(spy), new(logbook)
		if marked {
			policy = policy.DeadLetter()
		}
		cfg := config(answering(errA).handle, policy)
		cfg.Routes = []consumer.Route{{Topics: []string{"D"}, Handler: repairs.handle}}
		consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
			launch(t, k.Broker, consumer.Config{Group: "audit", Topics: []string{"D"}, Handler: audit.handle, Logger: log.logger()})
			k.Send("T", numbers(20)...)
			k.Advance(time.Minute)
			assert.Equal(t, numbers(20), repairs.values())
			if marked {
				assert.Equal(t, numbers(20), audit.values())
				assert.NotContains(t, log.String(), "level=WARN")
			} else {
				assert.Zero(t, audit.count())
				assert.Regexp(t, `level=WARN msg="every message read from this partition was for another group".* count=20 .*DeadLetter\(\)`, log.String())
			}
		})
	}
}

// withTwentyCopies runs test once a group "old" has left 20 copies that wait for
// an hour in R, and has stopped.
func withTwentyCopies(t *testing.T, test func(*testing.T, *memory.Broker)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		b, cfg := memory.New(), config(failsOnce, retryIn("R", time.Hour))
		cfg.Group = "old"
		b.Append("T", keyed(20, 5)...)
		require.NoError(t, launch(t, b, cfg)())
		require.Len(t, b.Messages("R"), 20)
		test(t, b)
	})
}

func TestARenamedGroupReportsTheCopiesOfItsFormerNameAndCanTakeThemOver(t *testing.T) {
	withTwentyCopies(t, func(t *testing.T, b *memory.Broker) {
		start, log, h := time.Now(), new(logbook), new(spy)
		cfg := config(h.handle, retryIn("R", time.Hour))
		cfg.Logger = log.logger()
		shutdown := launch(t, b, cfg)
		time.Sleep(time.Minute)
		require.NoError(t, shutdown())
		assert.Regexp(t, `level=ERROR msg="retry copies have no consumer" group=test topic=R count=20 .*add \\"old\\" to FormerGroups`, log.String())
		require.Zero(t, b.Lag("test", "R"))

		cfg.FormerGroups = []string{"old"}
		for range 3 {
			shutdown = launch(t, b, cfg)
			time.Sleep(40 * time.Minute)
			require.NoError(t, shutdown())
		}
		require.Equal(t, 40, h.count(), "the source's messages, and each copy once")
		for _, c := range h.seen()[20:] {
			assert.Equal(t, 2, c.Attempt())
			assert.Equal(t, time.Hour, c.at.Sub(start))
		}
	})
}

func TestCopiesInARetryTopicThatNoMemberReadsAreReported(t *testing.T) {
	withTwentyCopies(t, func(t *testing.T, b *memory.Broker) {
		log, h := new(logbook), new(spy)
		cfg := config(h.handle, move("D"))
		cfg.Group, cfg.Logger = "old", log.logger()
		shutdown := launch(t, b, cfg)
		time.Sleep(time.Minute)
		require.NoError(t, shutdown())
		assert.Regexp(t, `level=ERROR msg="retry copies have no consumer" group=old topic=R count=20 .*add the topic to the Topics`, log.String())

		cfg.Topics = []string{"T", "R"}
		launch(t, b, cfg)
		time.Sleep(time.Hour)
		assert.ElementsMatch(t, numbers(20), h.values())
	})
}

func TestARebalanceDoesNotStartASkewedCopysWaitAgain(t *testing.T) {
	h := &spy{answer: failsOnce}
	consumertest.Run(t, config(h.handle, retryIn("R", 10*time.Minute)), func(t *testing.T, k *kit) {
		k.Send("T", "m")
		k.Settle()

		// The same copy, as a member whose clock is three hours ahead writes it.
		m, ahead := k.Broker.Messages("R")[0].Clone(), time.Now().Add(3*time.Hour).UTC()
		m.Time, m.Headers = ahead, m.Headers.
			With("x-failure-time", []byte(ahead.Format(time.RFC3339Nano))).
			With("x-retry-at", []byte(ahead.Add(10*time.Minute).Format(time.RFC3339Nano)))
		firstRead := time.Now()
		k.Broker.Append("R", m)
		for range 50 {
			k.Advance(6 * time.Minute)
			k.Rebalance()
		}
		assert.LessOrEqual(t, h.seen()[2].at.Sub(firstRead), 11*time.Minute)
	})
}
