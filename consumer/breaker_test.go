package consumer_test

import (
	"context"
	"slices"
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
	"github.com/mulligan/mulligan/errorpolicy/breaker"
	functionretry "github.com/mulligan/mulligan/errorpolicy/retry"
)

// breakerOn opens after 5 messages have failed with errA.
func breakerOn(t *testing.T) *breaker.Breaker {
	b, err := breaker.New(breaker.Config{Errors: []errorpolicy.Matcher{is(errA)}})
	require.NoError(t, err)
	return b
}

// dependency goes down for a minute at its nth call.
type dependency struct {
	breaker *breaker.Breaker
	nth     int64

	calls, whileOpen atomic.Int64
	back             atomic.Pointer[time.Time]
	mu               sync.Mutex // so that no call after the nth succeeds before back is set
}

func (d *dependency) call() error {
	if d.breaker.State().Open {
		d.whileOpen.Add(1)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.calls.Add(1) == d.nth {
		d.back.Store(new(time.Now().Add(time.Minute)))
	}
	if back := d.back.Load(); back != nil && time.Now().Before(*back) {
		return errA
	}
	return nil
}

func TestAnOutageSpendsNoAttemptsOnceTheBreakerIsOpen(t *testing.T) {
	inEachOrder(t, func(t *testing.T, order consumer.Order) {
		for _, partitions := range []int{1, 8} {
			db := &dependency{breaker: breakerOn(t), nth: 5000}
			cfg := config(func(context.Context, broker.Message) error { return db.call() }, retry(3), move("D"))
			cfg.Order, cfg.Breaker = order, db.breaker
			consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
				k.Broker.CreateTopic("T", partitions)
				k.Broker.Append("T", keyed(8000*partitions, 997)...)
				k.Settle()
				dead := 0
				if order == consumer.ByPartition && partitions == 1 {
					dead = 4 // one lane: each message spends its attempts before the next is tried
				}
				assert.Len(t, k.Broker.Messages("D"), dead)
				assert.Less(t, db.whileOpen.Load(), int64(100))
				assert.Len(t, k.Events(consumer.BreakerOpened, consumer.BreakerClosed), 2)
			})
		}
	})
}

func TestABreakerHoldsBatchesWhole(t *testing.T) {
	inEachOrder(t, func(t *testing.T, order consumer.Order) {
		db := &dependency{breaker: breakerOn(t), nth: 3}
		s := &sink{answer: func(*sink, []broker.Message) error { return db.call() }}
		cfg := s.config(order, retry(3), move("D"))
		cfg.Breaker = db.breaker
		consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
			k.Broker.Append("T", keyed(5000, 997)...)
			k.Settle()
			assert.LessOrEqual(t, len(k.Broker.Messages("D")), 4)
			assert.Len(t, s.written, 5000-len(k.Broker.Messages("D")))
			assert.Less(t, db.whileOpen.Load(), int64(100))
		})
	})
}

func TestProbesRotateSoThatBadMessagesDoNotHoldItOpen(t *testing.T) {
	h := rejecting(numbers(7)...)
	cfg := config(h.handle, errorpolicy.Retry().Backoff(fixed(time.Hour)))
	cfg.Order, cfg.Concurrency, cfg.Breaker = consumer.ByKey, 1, breakerOn(t)
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		k.Broker.Append("T", keyed(20, 20)...)
		k.Advance(10 * time.Second)
		assert.Equal(t, numbers(8), h.values()[:8])
		assert.Len(t, k.Events(consumer.Handled), 13)
	})
}

func TestAfterItsPatienceAProbesFailureCountsIfNothingElseCanBeTried(t *testing.T) {
	for name, partitions := range map[string]int{"one lane": 1, "every lane": 5} {
		t.Run(name, func(t *testing.T) {
			slowly := func(ctx context.Context, m broker.Message) error {
				time.Sleep(2 * time.Second)
				return rejecting(numbers(5)...).handle(ctx, m)
			}
			cfg := config(slowly, retry(1), move("D"))
			cfg.Breaker = breakerOn(t)
			consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
				k.Broker.CreateTopic("T", partitions)
				k.Send("T", numbers(20)...)
				k.Advance(10 * time.Minute)
				assert.True(t, k.Consumer.Status().Breaker.Open)
				assert.Less(t, len(k.Broker.Messages("D")), 5)
				k.Settle()
				assert.Len(t, k.Broker.Messages("D"), 5)
				assert.False(t, k.Consumer.Status().Breaker.Open)
			})
		})
	}
}

func TestASharedBreakerPausesEveryConsumerThroughRebalances(t *testing.T) {
	db := &dependency{breaker: breakerOn(t), nth: 1}
	cfg := config(func(context.Context, broker.Message) error { return db.call() }, retry(3), move("D"))
	cfg.Order, cfg.Breaker = consumer.Unordered, db.breaker
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		other := cfg
		other.Group, other.Topics = "other", []string{"U"}
		launch(t, k.Broker, other)
		k.Send("T", numbers(10)...)
		k.Advance(time.Second)
		k.Send("U", numbers(1000)...)
		k.Rebalance()
		k.Advance(2 * time.Minute)
		assert.Less(t, db.whileOpen.Load(), int64(20))
		assert.Zero(t, k.Broker.Lag("test", "T")+k.Broker.Lag("other", "U"))
		assert.Empty(t, k.Broker.Messages("D"))
	})
}

func TestAnErrorCanNameItsOwnWait(t *testing.T) {
	h := answering(errorpolicy.After(time.Hour, errA), errorpolicy.After(2*time.Hour, errA), nil)
	consumertest.Run(t, config(h.handle, retry(1), retryIn("R", time.Second)), func(t *testing.T, k *kit) {
		k.Send("T", "m0")
		k.Settle()
		assert.Equal(t, 3*time.Hour, k.Events(consumer.Handled)[0].At)
	})
}

func TestThrottlingPausesTheWholeConsumerAtNoCost(t *testing.T) {
	tooMany := errorpolicy.Throttled(time.Minute, errA)
	h := answering(tooMany, tooMany, nil)
	cfg := config(h.handle) // any failure that counted would stop it
	cfg.Topics, cfg.Concurrency = []string{"T", "U"}, 1
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		k.Send("T", "m0")
		k.Advance(time.Second)
		k.Send("U", "elsewhere")
		assert.Equal(t, time.Now().Add(59*time.Second), k.Consumer.Status().ThrottledUntil)
		k.Settle()
		require.Len(t, k.Events(consumer.Handled), 2)
		for _, r := range k.Events(consumer.Handled) {
			assert.Equal(t, 2*time.Minute, r.At)
			assert.Equal(t, 1, r.Message.Attempt())
		}
	})
}

func TestARetryWithinATimeGivesWayWhenThatIsSpent(t *testing.T) {
	h := answering(errA)
	consumertest.Run(t, config(h.handle, errorpolicy.Retry().Backoff(fixed(time.Minute)).Within(150*time.Second), retryIn("R", time.Hour), move("D")), func(t *testing.T, k *kit) {
		k.Send("T", "m0")
		k.Settle()
		assert.Equal(t, 4, h.count(), "it stays spent after the retry topic")
		assert.Equal(t, 2*time.Minute, k.Events(consumer.Moved)[0].At)
	})
}

func TestBadMessagesInEveryBatchDoNotProlongAnOutage(t *testing.T) {
	inEachOrder(t, func(t *testing.T, order consumer.Order) {
		db := &dependency{breaker: breakerOn(t), nth: 1}
		s := &sink{answer: func(_ *sink, batch []broker.Message) error {
			err := db.call()
			if err == nil && slices.ContainsFunc(batch, func(m broker.Message) bool { return m.Offset%200 == 199 }) {
				return errB
			}
			return err
		}}
		cfg := s.config(order, move("D"))
		cfg.Breaker, cfg.Batch.RetryWhole = db.breaker, []errorpolicy.Matcher{is(errA)}
		consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
			k.Broker.Append("T", keyed(2000, 997)...)
			k.Advance(0)
			assert.True(t, k.Consumer.Status().Breaker.Open, "one batch is enough messages")
			k.Patience = 2 * time.Minute
			k.Settle()
			assert.Len(t, k.Broker.Messages("D"), 10)
		})
	})
}

func TestOneMessageDoesNotOpenABreakerThatARetryInItsHandlerShares(t *testing.T) {
	shared := breakerOn(t)
	inner, err := functionretry.New(functionretry.Config{Policy: retry(2), Breaker: shared})
	require.NoError(t, err)
	cfg := config(func(ctx context.Context, _ broker.Message) error {
		return inner.Run(ctx, func(context.Context) error { return errA })
	}, retry(8), move("D"))
	cfg.Breaker = shared
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		k.Send("T", "m0")
		k.Settle()
		assert.Empty(t, k.Events(consumer.BreakerOpened))
	})
}
