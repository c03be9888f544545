package consumer_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/consumer/consumertest"
	"github.com/mulligan/mulligan/errorpolicy"
)

var m0 = broker.Position{Topic: "T"}

func TestPauseLetsRunningCallsFinishAndLastsThroughARebalance(t *testing.T) {
	h := &spy{answer: func(ctx context.Context, _ broker.Message) error { return sleep(ctx, time.Second) }}
	consumertest.Run(t, config(h.handle), func(t *testing.T, k *kit) {
		k.Send("T", numbers(3)...)
		k.Advance(0)
		k.Consumer.Pause()
		k.Advance(time.Minute)
		k.Rebalance()
		k.Advance(time.Minute)
		assert.Equal(t, 1, h.count())
		status := k.Consumer.Status()
		assert.True(t, status.Paused)
		assert.Zero(t, status.Partitions[0].Running)

		k.Consumer.Resume()
		k.Settle()
		assert.Equal(t, numbers(3), h.values())
	})
}

func TestTheRateLimitCountsMessages(t *testing.T) {
	single, batched := config(new(spy).handle), new(sink).config(consumer.Unordered)
	single.Order, batched.Batch.MaxMessages = consumer.Unordered, 10
	for _, cfg := range []consumer.Config{single, batched} {
		cfg.RateLimit = 50
		consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
			k.Send("T", numbers(1000)...)
			k.Advance(10 * time.Second)
			assert.InDelta(t, 500, len(k.Events(consumer.Handled)), 10)
			took, err := timedShutdown(k)
			assert.NoError(t, err)
			assert.Zero(t, took)
		})
	}
}

func TestNoSecondHasMoreMessagesThanTheRateLimit(t *testing.T) {
	for _, topics := range [][]string{{"T"}, {"batched"}, {"T", "batched"}} {
		cfg := config(new(spy).handle)
		cfg.RateLimit, cfg.Routes = 50, []consumer.Route{{Topics: []string{"batched"}, Batch: consumer.Batch{Handler: new(sink).handle}}}
		consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
			k.Advance(time.Hour)
			for _, topic := range topics {
				k.Send(topic, numbers(30)...)
				k.Advance(700 * time.Millisecond)
				k.Send(topic, numbers(1000/len(topics)-30)...)
			}
			k.Settle()
			events := k.Events(consumer.Handled)
			for i := 50; i < len(events); i++ {
				require.GreaterOrEqual(t, events[i].At-events[i-50].At, time.Second, "%v, message %d", topics, i)
			}
			if len(topics) == 1 {
				assert.InDelta(t, 20, (events[999].At - events[0].At).Seconds(), 0.5, "%v gets the whole rate", topics)
			}
		})
	}
}

func TestStatusShowsWhatHoldsTheCommitBack(t *testing.T) {
	cfg := config(func(ctx context.Context, m broker.Message) error {
		switch string(m.Value) {
		case "fails":
			return errA
		case "hangs":
			return sleep(ctx, time.Hour)
		}
		return nil
	}, retry(1).Backoff(fixed(time.Hour)))
	cfg.Order = consumer.ByKey
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		start := time.Now()
		k.Broker.Append("T", message("a", "done"), message("b", "fails"), message("b", "behind"), message("c", "hangs"), message("d", "done"))
		k.Advance(time.Minute)
		status := k.Consumer.Status()
		assert.Positive(t, status.BufferedBytes)
		assert.Equal(t, consumer.Status{Phase: consumer.Consuming, Since: start, BufferedBytes: status.BufferedBytes, Partitions: []consumer.PartitionStatus{{
			Topic: "T", Committed: 1, Lag: 4, Running: 1, Waiting: 1, Queued: 1, Age: time.Minute,
			Oldest: []consumer.Unsettled{
				{Position: broker.Position{Topic: "T", Offset: 1}, Activity: consumer.Waiting, Age: time.Minute, Attempts: 1, Error: "A", NextTry: start.Add(time.Hour)},
				{Position: broker.Position{Topic: "T", Offset: 3}, Activity: consumer.Running, Age: time.Minute},
			},
		}}}, status)
	})
}

func TestABlockedPartitionStillKnowsItsLag(t *testing.T) {
	consumertest.Run(t, config(answering(errA).handle, stop().HoldLane()), func(t *testing.T, k *kit) {
		for sent := int64(100); sent <= 300; sent += 100 {
			k.Send("T", numbers(100)...)
			k.Advance(10 * time.Second)
			assert.Equal(t, sent, k.Consumer.Status().Partitions[0].Lag)
		}
	})
}

func TestAHeldMessageHoldsItsLaneUntilItIsReleased(t *testing.T) {
	h := answering(errA, nil, errA, nil)
	cfg := config(h.handle, stop().HoldLane().Publish("N", notify))
	cfg.Order, cfg.Concurrency = consumer.ByKey, 1
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		k.Broker.Append("T", message("a", "m0"), message("a", "behind"), message("b", "other"))
		k.Advance(time.Hour)
		assert.Equal(t, consumer.Held, k.Consumer.Status().Partitions[0].Oldest[0].Activity)
		assert.ErrorContains(t, k.Consumer.Release(m0, consumer.NextStep), "no policy accepts")
		assert.ErrorIs(t, k.Consumer.Release(broker.Position{Topic: "T", Offset: 1}, consumer.TryNow), consumer.ErrNotWaiting)

		for range 2 {
			require.NoError(t, k.Consumer.Release(m0, consumer.TryNow))
			k.Advance(time.Hour)
		}
		assert.Equal(t, []string{"m0", "other", "m0", "m0", "behind"}, h.values())
		assert.Equal(t, 3, h.seen()[3].Attempt())
		assert.Len(t, k.Broker.Messages("N"), 2)
		assert.ErrorIs(t, k.Consumer.Release(m0, consumer.TryNow), consumer.ErrNotWaiting)
	})
}

func TestAReleasePassesAMessageToTheNextStepThatAccepts(t *testing.T) {
	for name, first := range map[string]errorpolicy.Policy{"waiting": errorpolicy.Retry().Backoff(fixed(time.Hour)), "held": stop().HoldLane()} {
		t.Run(name, func(t *testing.T) {
			h := rejecting("m0")
			consumertest.Run(t, config(h.handle, first, skip().ApplyTo(is(errB)), move("D")), func(t *testing.T, k *kit) {
				k.Send("T", "m0", "m1")
				k.Advance(time.Minute)
				require.NoError(t, k.Consumer.Release(m0, consumer.NextStep))
				k.Advance(2 * time.Hour)
				assert.Equal(t, []string{"m0", "m1"}, h.values())
				assert.Equal(t, []string{"1"}, headersOf(k.Broker.Messages("D"), "x-failed-attempts"))
				assert.EqualValues(t, 2, k.Committed("T", 0))
			})
		})
	}
}

func TestARetryCopyCanBeTriedBeforeItIsDue(t *testing.T) {
	consumertest.Run(t, config(failsOnce, retryIn("R", time.Hour)), func(t *testing.T, k *kit) {
		k.Send("T", "m0")
		k.Advance(time.Minute)
		require.NoError(t, k.Consumer.Release(broker.Position{Topic: "R"}, consumer.TryNow))
		k.Settle()
		assert.Equal(t, time.Minute, k.Events(consumer.Handled)[0].At)
	})
}

func TestAMessageCanBePassedOnWhileCallsAreHeldBack(t *testing.T) {
	for name, row := range map[string]struct {
		err   error
		pause bool
	}{
		"paused":       {errB, true},
		"throttled":    {errorpolicy.Throttled(time.Hour, errB), false},
		"breaker open": {errA, false},
	} {
		t.Run(name, func(t *testing.T) {
			cfg := config(answering(row.err).handle, errorpolicy.Retry(), move("D"))
			cfg.Order, cfg.Concurrency, cfg.Breaker = consumer.ByKey, 1, breakerOn(t)
			consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
				k.Broker.Append("T", keyed(100, 100)...)
				if k.Advance(time.Second); row.pause {
					k.Consumer.Pause()
				}
				k.Advance(time.Minute)
				assert.NotEmpty(t, k.Consumer.Status().Partitions[0].Oldest[0].Error)
				require.NoError(t, k.Consumer.Release(m0, consumer.NextStep))
				k.Advance(0)
				assert.Equal(t, []string{"0"}, valuesOf(k.Broker.Messages("D")))
			})
		})
	}
}

func TestARebalanceLeavesNoDebtToTheRateLimit(t *testing.T) {
	h := new(spy)
	cfg := config(h.handle)
	cfg.Order, cfg.RateLimit = consumer.Unordered, 1
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		k.Send("T", numbers(1000)...)
		k.Rebalance()
		k.Advance(10 * time.Second)
		assert.Equal(t, 11, h.count())
	})
}

func TestAnObserverThatPausesIsObeyedAtOnce(t *testing.T) {
	h := new(spy)
	var running *kit
	cfg := config(h.handle)
	cfg.Observer = func(ev consumer.Event) {
		if ev.Kind == consumer.Handled {
			running.Consumer.Pause()
		}
	}
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		running = k
		k.Send("T", numbers(10)...)
		k.Advance(time.Minute)
		assert.Equal(t, 1, h.count())
	})
}
