package consumer_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/consumer/consumertest"
	"github.com/mulligan/mulligan/errorpolicy"
)

func TestAWaitingRetryHoldsOnlyItsLane(t *testing.T) {
	for order, want := range map[consumer.Order][]string{
		consumer.ByPartition: {"bad", "elsewhere"},
		consumer.ByKey:       {"bad", "other key", "no key", "elsewhere"},
		consumer.Unordered:   {"bad", "same key", "other key", "no key", "elsewhere"},
	} {
		h := rejecting("bad")
		cfg := config(h.handle, retry(1).Backoff(fixed(time.Hour)), skip())
		cfg.Topics, cfg.Order, cfg.Concurrency = []string{"T", "U"}, order, 1
		consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
			k.Broker.Append("T", message("a", "bad"), message("a", "same key"), message("b", "other key"), broker.Message{Value: []byte("no key")})
			k.Broker.Append("U", message("a", "elsewhere"))
			k.Advance(time.Minute)
			assert.ElementsMatch(t, want, h.values())
			assert.EqualValues(t, 0, k.Committed("T", 0))
			k.Settle()
			assert.Equal(t, 6, h.count())
		})
	}
}

func TestByKeyRunsEachKeyInOrderAndAlone(t *testing.T) {
	var busy [2]atomic.Bool
	var successes [2][]int
	handler := func(_ context.Context, m broker.Message) error {
		key, n := number(m.Key), number(m.Value)
		assert.False(t, busy[key].Swap(true), "two calls for one key")
		defer busy[key].Store(false)
		time.Sleep(time.Duration(n%3) * time.Millisecond)
		if n%10 == 0 && m.Attempt() == 1 {
			return errA
		}
		successes[key] = append(successes[key], n)
		return nil
	}
	cfg := config(handler, retry(1))
	cfg.Order, cfg.Concurrency = consumer.ByKey, 8
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		k.Broker.Append("T", keyed(1000, 2)...)
		k.Settle()
		for _, got := range successes {
			assert.Len(t, got, 500)
			assert.IsIncreasing(t, got)
		}
	})
}

func TestConcurrencyIsReachedAndNeverPassed(t *testing.T) {
	for name, row := range map[string]struct {
		order       consumer.Order
		limit, want int
	}{
		"one for each partition":     {consumer.ByPartition, 0, 5},
		"fewer than the partitions":  {consumer.ByPartition, 2, 2},
		"more than the partitions":   {consumer.ByPartition, 50, 5},
		"the default by key":         {consumer.ByKey, 0, 64},
		"as many as asked, by key":   {consumer.ByKey, 256, 256},
		"as many as asked, no order": {consumer.Unordered, 7, 7},
	} {
		t.Run(name, func(t *testing.T) {
			var mu sync.Mutex
			var now, most int
			step := func(n int) {
				mu.Lock()
				defer mu.Unlock()
				now += n
				most = max(most, now)
			}
			cfg := config(func(ctx context.Context, _ broker.Message) error {
				step(1)
				defer step(-1)
				return sleep(ctx, time.Second)
			})
			cfg.Order, cfg.Concurrency = row.order, row.limit
			consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
				k.Broker.CreateTopic("T", 5)
				k.Broker.Append("T", keyed(1000, 1000)...)
				k.Settle()
				assert.Equal(t, row.want, most)
			})
		})
	}
}

func TestPartitionsTakeTurnsAtAScarceWorker(t *testing.T) {
	h := &spy{answer: func(ctx context.Context, _ broker.Message) error { return sleep(ctx, time.Second) }}
	cfg := config(h.handle)
	cfg.Topics, cfg.Concurrency = []string{"T", "U"}, 1
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		k.Send("T", numbers(100)...)
		k.Advance(1500 * time.Millisecond)
		k.Send("U", "latecomer")
		k.Advance(time.Second)
		assert.Equal(t, []string{"0", "1", "latecomer"}, h.values())
	})
}

func TestRetryingWithNoWaitStarvesNoOtherKey(t *testing.T) {
	var fixedByOther atomic.Bool
	cfg := config(func(_ context.Context, m broker.Message) error {
		if string(m.Key) == "other" {
			fixedByOther.Store(true)
		} else if !fixedByOther.Load() {
			return errA
		}
		return nil
	}, errorpolicy.Retry().Backoff(fixed(0)))
	cfg.Order, cfg.Concurrency = consumer.ByKey, 1
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		k.Broker.Append("T", message("spinning", ""), message("other", ""))
		k.Settle()
		require.Len(t, k.Events(consumer.Handled), 2)
	})
}

func TestACrashRepeatsAHeldMessageThatALaterOneOvertook(t *testing.T) {
	h := rejecting("m1")
	cfg := config(h.handle, errorpolicy.Retry().Backoff(fixed(time.Hour)))
	cfg.Order = consumer.ByKey
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		k.Broker.Append("T", message("a", "m0"), message("b", "m1"), message("c", "m2"))
		k.Advance(time.Minute)
		before := h.count()
		k.Crash()
		assert.EqualValues(t, 1, k.Committed("T", 0))
		assert.Contains(t, h.values()[before:], "m1")
	})
}

func TestASlowHotKeyDoesNotHideTheKeysBehindIt(t *testing.T) {
	cfg := config(func(ctx context.Context, m broker.Message) error {
		return sleep(ctx, time.Duration(1-number(m.Key))*time.Hour)
	})
	cfg.Order = consumer.ByKey
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		k.Broker.Append("T", append(keyed(10_000, 1), message("1", "other"))...)
		k.Advance(100 * time.Millisecond)
		assert.Len(t, k.Events(consumer.Handled), 1)
	})
}

func TestAPartitionGetsAWorkerWhileOthersHoldThemAll(t *testing.T) {
	for _, work := range []time.Duration{5 * time.Millisecond, 100 * time.Millisecond} {
		cfg := config(func(ctx context.Context, m broker.Message) error {
			return sleep(ctx, map[string]time.Duration{"slow": time.Hour, "busy": work}[m.Topic])
		})
		cfg.Topics, cfg.Order = []string{"slow", "busy", "late"}, consumer.Unordered
		consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
			k.Send("slow", numbers(44)...)
			k.Advance(0)
			k.Send("busy", numbers(10_000)...)
			k.Advance(time.Millisecond)
			k.Send("late", "m0")
			k.Advance(1500 * time.Millisecond)
			assert.Zero(t, k.Broker.Lag("test", "late"))
		})
	}
}
