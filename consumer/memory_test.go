package consumer_test

import (
	"context"
	"log/slog"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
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

func bulky(n, size int, key func(i int) string) []broker.Message {
	all := make([]broker.Message, n)
	for i := range all {
		all[i] = message(key(i), strings.Repeat("x", size))
	}
	return all
}

func TestBlockedPartitionsLeaveRoomForTheOthers(t *testing.T) {
	inEachOrder(t, func(t *testing.T, order consumer.Order) {
		var down atomic.Bool
		down.Store(true)
		cfg := config(func(_ context.Context, m broker.Message) error {
			if m.Topic == "T" && down.Load() {
				return errA
			}
			return nil
		}, errorpolicy.Retry().Backoff(fixed(time.Hour)))
		cfg.Topics, cfg.Order, cfg.MaxBufferedBytes = []string{"T", "U"}, order, 256<<10
		cfg.Concurrency = 1 // the messages of running calls come on top of the half
		consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
			k.Broker.CreateTopic("T", 50)
			k.Broker.Append("T", bulky(5000, 1000, strconv.Itoa)...)
			k.Advance(time.Minute)
			waiting := len(k.Events(consumer.Failed))
			assert.GreaterOrEqual(t, waiting, 50, "every partition had its turn")
			assert.Less(t, waiting*1000, cfg.MaxBufferedBytes/2)

			k.Broker.Append("U", bulky(2000, 1000, strconv.Itoa)...)
			k.Advance(time.Minute)
			assert.Zero(t, k.Broker.Lag("test", "U"))

			down.Store(false)
			k.Settle()
			assert.Len(t, k.Events(consumer.Handled), 7000, "what was dropped is fetched again, once")
		})
	})
}

func TestAKeyWhoseBacklogOutgrowsItsSharePausesThePartitionAndSaysSo(t *testing.T) {
	h := answering(errA, nil)
	cfg := config(h.handle, retry(1).Backoff(fixed(time.Hour)))
	cfg.Order, cfg.MaxBufferedBytes = consumer.ByKey, 256<<10
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		k.Broker.Append("T", bulky(1000, 1000, func(int) string { return "hot" })...)
		k.Broker.Append("T", message("other", ""))
		k.Advance(time.Minute)
		assert.Equal(t, 1, h.count())
		assert.Len(t, k.Events(consumer.Backlogged), 1)
		k.Settle()
		assert.Equal(t, 1002, h.count())
	})
}

func TestAHungCallAndItsBacklogDoNotKeepFetchBuffers(t *testing.T) {
	cfg := config(func(ctx context.Context, m broker.Message) error {
		if m.Offset == 0 {
			return sleep(ctx, time.Hour)
		}
		return nil
	})
	cfg.Order, cfg.MaxBufferedBytes = consumer.ByKey, 1<<20
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		k.Broker.CreateTopic("T", 1)
		k.Broker.Append("T", bulky(10_000, 1000, func(i int) string { return strconv.Itoa(i % 200) })...)
		k.Advance(time.Minute)
		assert.Len(t, k.Events(consumer.Handled), 9950)
	})
}

func TestAMessageLargerThanTheBudgetIsStillHandled(t *testing.T) {
	inEachOrder(t, func(t *testing.T, order consumer.Order) {
		cfg := config(failsOnce, retry(1))
		cfg.Order, cfg.MaxBufferedBytes = order, 8<<10
		consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
			k.Broker.CreateTopic("T", 3)
			k.Broker.Append("T", bulky(12, 100_000, strconv.Itoa)...)
			k.Settle()
			assert.Len(t, k.Events(consumer.Handled), 12)
		})
	})
}

func TestUnconfirmedCopiesHoldBackReading(t *testing.T) {
	h := answering(errA)
	cfg := config(h.handle, move("D"))
	cfg.MaxBufferedBytes = 256 << 10
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		k.FailWrites("D", 1e9, errB)
		k.Broker.Append("T", bulky(2000, 1000, strconv.Itoa)...)
		k.Advance(time.Minute)
		assert.Less(t, h.count()*1000, cfg.MaxBufferedBytes/2)
		k.FailWrites("D", 0, nil)
		k.Settle()
		assert.Len(t, k.Broker.Messages("D"), 2000)
	})
}

func TestAHealthyMessageCostsNoAllocation(t *testing.T) {
	inEachOrder(t, func(t *testing.T, order consumer.Order) {
		synctest.Test(t, func(t *testing.T) {
			const n = 100_000
			b := memory.New()
			b.Append("T", keyed(n, 10_007)...)
			var handled atomic.Int64
			cfg := config(func(context.Context, broker.Message) error { handled.Add(1); return nil }, retry(3), move("D"))
			cfg.Order, cfg.Concurrency, cfg.Logger = order, 1, slog.New(slog.DiscardHandler)

			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			require.NoError(t, launch(t, b, cfg)())
			runtime.ReadMemStats(&after)
			require.EqualValues(t, n, handled.Load())
			assert.Less(t, after.Mallocs-before.Mallocs, uint64(n/100))
		})
	})
}

func TestBacklogsElsewhereDoNotMakeOneWaitingKeyStopItsPartition(t *testing.T) {
	cfg := config(func(_ context.Context, m broker.Message) error {
		if string(m.Key) == "stuck" {
			return errA
		}
		return nil
	}, errorpolicy.Retry().Backoff(fixed(time.Hour)))
	cfg.Topics, cfg.Order, cfg.MaxBufferedBytes = numbers(9), consumer.ByKey, 1<<20
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		for _, topic := range numbers(8) {
			k.Broker.Append(topic, bulky(700, 1000, func(int) string { return "stuck" })...)
			k.Advance(time.Second)
		}
		k.Broker.Append("8", message("stuck", ""))
		k.Advance(time.Second)
		k.Broker.Append("8", keyed(100, 100)...)
		k.Advance(time.Second)
		assert.Len(t, k.Events(consumer.Handled), 100)
	})
}
