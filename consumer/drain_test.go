package consumer_test

import (
	"context"
	"log/slog"
	"slices"
	"sync"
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
)

// timedShutdown returns how long the drain took, and what Run returned.
func timedShutdown(k *kit) (time.Duration, error) {
	start := time.Now()
	err := k.Shutdown()
	return time.Since(start), err
}

func TestShutdownLetsARunningCallFinishAndStartsNoOther(t *testing.T) {
	h := &spy{answer: func(ctx context.Context, _ broker.Message) error { return sleep(ctx, 2*time.Second) }}
	consumertest.Run(t, config(h.handle), func(t *testing.T, k *kit) {
		k.Send("T", "m0", "m1")
		took, err := timedShutdown(k)
		require.NoError(t, err)
		assert.Equal(t, 2*time.Second, took)
		assert.Equal(t, []string{"m0"}, h.values())
		assert.EqualValues(t, 1, k.Committed("T", 0))
	})
}

func TestShutdownEndsAWaitAtOnce(t *testing.T) {
	consumertest.Run(t, config(rejecting("m1").handle, retry(1).Backoff(fixed(time.Hour)), skip()), func(t *testing.T, k *kit) {
		k.Send("T", "m0", "m1", "m2")
		took, err := timedShutdown(k)
		require.NoError(t, err)
		assert.Zero(t, took)
		assert.EqualValues(t, 1, k.Committed("T", 0))
	})
}

func TestAFailureDuringADrainIsNoFailure(t *testing.T) {
	for name, work := range map[string]time.Duration{"by itself": time.Second, "by cancellation": time.Hour} {
		t.Run(name, func(t *testing.T) {
			handler := func(ctx context.Context, _ broker.Message) error {
				_ = sleep(ctx, work)
				return errA
			}
			consumertest.Run(t, config(handler, move("D").Publish("N", notify)), func(t *testing.T, k *kit) {
				k.Send("T", "m0")
				took, err := timedShutdown(k)
				require.NoError(t, err)
				assert.Equal(t, min(work, 20*time.Second), took)
				assert.Empty(t, k.Events(consumer.Failed, consumer.Moved, consumer.Published))
				assert.EqualValues(t, 0, k.Committed("T", 0))
			})
		})
	}
}

func TestAHandlersOwnCancellationIsAFailure(t *testing.T) {
	consumertest.Run(t, config(answering(context.Canceled).handle, move("D")), func(t *testing.T, k *kit) {
		k.Send("T", "m0")
		k.Settle()
		assert.Len(t, k.Broker.Messages("D"), 1)
	})
}

func TestQueuedWritesGetTheDrainTimeoutAndNoMore(t *testing.T) {
	for refusals, commit := range map[int]int64{3: 1, 1e9: 0} {
		consumertest.Run(t, config(answering(errA).handle, move("D").Publish("N", notify)), func(t *testing.T, k *kit) {
			k.FailWrites("D", refusals, errB)
			k.Send("T", "m0")
			took, err := timedShutdown(k)
			require.NoError(t, err)
			assert.LessOrEqual(t, took, 20*time.Second)
			assert.Equal(t, commit, k.Committed("T", 0))
			assert.Len(t, k.Broker.Messages("N"), int(commit))
		})
	}
}

func TestACallThatIgnoresCancellationIsReportedAndDiscarded(t *testing.T) {
	deaf := func(context.Context, broker.Message) error { time.Sleep(time.Hour); return nil }
	consumertest.Run(t, config(deaf), func(t *testing.T, k *kit) {
		k.Send("T", "m0")
		took, err := timedShutdown(k)
		require.ErrorIs(t, err, consumer.ErrStuck)
		assert.ErrorContains(t, err, "T/0/0")
		assert.Equal(t, 21*time.Second, took)
		k.Advance(time.Hour)
		assert.EqualValues(t, 0, k.Committed("T", 0))
	})
}

func TestAStrayCallBlocksItsLaneWhenThePartitionReturns(t *testing.T) {
	for order, want := range map[consumer.Order][]string{
		consumer.ByPartition: {"m0"},
		consumer.ByKey:       {"m0", "other key"},
		consumer.Unordered:   {"m0", "same key", "other key"},
	} {
		h := new(spy)
		h.answer = func(context.Context, broker.Message) error {
			if h.count() == 1 {
				time.Sleep(time.Hour)
			}
			return nil
		}
		cfg := config(h.handle)
		cfg.Order = order
		consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
			k.Broker.Append("T", message("a", "m0"))
			k.Rebalance()
			k.Advance(time.Minute)
			k.Broker.Append("T", message("a", "same key"), message("b", "other key"))
			k.Advance(time.Minute)
			assert.ElementsMatch(t, want, h.values())

			k.Settle()
			assert.ElementsMatch(t, []string{"m0", "m0", "same key", "other key"}, h.values())
			assert.NoError(t, k.Shutdown())
		})
	}
}

func TestAFormerOwnerChangesNothing(t *testing.T) {
	a := &spy{answer: func(context.Context, broker.Message) error { time.Sleep(time.Hour); return errA }}
	consumertest.Run(t, config(a.handle, move("D")), func(t *testing.T, k *kit) {
		k.Send("T", numbers(10)...)
		k.Advance(0)
		launch(t, k.Broker, config(new(spy).handle))
		k.Advance(time.Minute)
		require.EqualValues(t, 10, k.Committed("T", 0))
		k.Advance(2 * time.Hour)
		assert.EqualValues(t, 10, k.Committed("T", 0))
		assert.Equal(t, 1, a.count())
		assert.Empty(t, k.Broker.Messages("D"))
	})
}

func TestAJoinDuringTheLastCallLeavesTheMessageToTheNextOwner(t *testing.T) {
	for range 50 {
		handler := func(ctx context.Context, m broker.Message) error {
			if m.Offset == 2 {
				_ = sleep(ctx, time.Second)
				return errA
			}
			return nil
		}
		consumertest.Run(t, config(handler, retry(2).Backoff(fixed(0)), stop()), func(t *testing.T, k *kit) {
			k.Send("T", numbers(5)...)
			k.Advance(2500 * time.Millisecond)
			next := new(spy)
			launch(t, k.Broker, config(next.handle))
			assert.EqualValues(t, 2, k.Committed("T", 0))
			k.Settle()
			assert.Equal(t, []string{"2", "3", "4"}, next.values())
		})
	}
}

func TestAJoinDoesNotWaitForABackoff(t *testing.T) {
	for _, stay := range []time.Duration{time.Second, 15 * time.Second} {
		h := answering(errA, errA, errA, nil)
		cfg := config(h.handle, errorpolicy.Retry().Backoff(fixed(10*time.Second)))
		consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
			k.Send("T", "m0")
			k.Advance(time.Second)
			leave := launch(t, k.Broker, cfg)
			assert.Equal(t, 2, h.count(), "the new member has the partition at once")
			k.Advance(stay)
			require.NoError(t, leave())
			k.Settle()
			assert.EqualValues(t, 1, k.Committed("T", 0))
		})
	}
}

func TestNothingIsLostWhileAMemberComesAndGoes(t *testing.T) {
	inEachOrder(t, func(t *testing.T, order consumer.Order) {
		var mu sync.Mutex
		tried, handled := make([]bool, 10_000), make([]bool, 10_000)
		cfg := config(func(_ context.Context, m broker.Message) error {
			time.Sleep(10 * time.Millisecond)
			mu.Lock()
			defer mu.Unlock()
			n := number(m.Value)
			if n%100 == 0 && !tried[n] {
				tried[n] = true
				return errA
			}
			handled[n] = true
			return nil
		}, retry(1))
		cfg.Order, cfg.Concurrency = order, 4
		consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
			k.Broker.CreateTopic("T", 4)
			k.Broker.Append("T", keyed(10_000, 97)...)
			for range 20 {
				leave := launch(t, k.Broker, cfg)
				k.Advance(333 * time.Millisecond)
				require.NoError(t, leave())
				k.Advance(111 * time.Millisecond)
			}
			require.Positive(t, k.Broker.Lag("test", "T"), "the churn must meet work")
			k.Settle()
			require.NoError(t, k.Err())
			assert.False(t, slices.Contains(handled, false))
		})
	})
}

func TestAHandlerThatCancelsTheRunIsTheLastToBeCalled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := memory.New()
		b.Append("T", keyed(100, 1)...)
		var cancel context.CancelFunc
		h := &spy{answer: func(context.Context, broker.Message) error { cancel(); return nil }}
		cfg := config(h.handle)
		cfg.Logger = slog.New(slog.DiscardHandler)
		c, err := consumer.New(b, cfg)
		require.NoError(t, err)
		for run := range int64(3) { // a consumer may be run again
			var ctx context.Context
			ctx, cancel = context.WithCancel(t.Context())
			require.NoError(t, c.Run(ctx))
			cancel()
			assert.Equal(t, run+1, b.Committed("test", "T", 0))
		}
		assert.Equal(t, numbers(3), h.values())
	})
}

func TestAConsumerRunsOnceAtATime(t *testing.T) {
	consumertest.Run(t, config(new(spy).handle), func(t *testing.T, k *kit) {
		assert.ErrorContains(t, k.Consumer.Run(t.Context()), "running already")
	})
}
