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

const retention = time.Hour

func keepForAnHour(k *kit, topic string) {
	k.Broker.SetRetention(topic, retention)
	k.Rebalance()
}

// pass lets d pass, while retention deletes from topic.
func pass(k *kit, topic string, d time.Duration) {
	for range d / time.Minute {
		k.Advance(time.Minute)
		k.Broker.EnforceRetention(topic)
	}
}

func TestACopyThatWaitsLongerThanRetentionIsNeitherLostNorEarly(t *testing.T) {
	const wait = 5 * time.Hour
	for name, disturb := range map[string]func(*kit){
		"restarts": (*kit).Restart,
		"crashes":  (*kit).Crash,
		"a pause":  func(k *kit) { k.Consumer.Pause(); pass(k, "R", 40*time.Minute); k.Restart() },
	} {
		t.Run(name, func(t *testing.T) {
			h := &spy{answer: func(ctx context.Context, m broker.Message) error { return errorpolicy.After(wait, failsOnce(ctx, m)) }}
			consumertest.Run(t, config(h.handle, retryIn("R", time.Second)), func(t *testing.T, k *kit) {
				keepForAnHour(k, "R")
				start := time.Now()
				k.Broker.Append("T", keyed(20, 3)...)
				for time.Since(start) < wait {
					pass(k, "R", 74*time.Minute) // a crash between a write and its commit would repeat the copy
					disturb(k)
				}
				k.Settle()
				require.Equal(t, 40, h.count())
				last := make(map[string]int)
				for _, c := range h.seen()[20:] {
					assert.GreaterOrEqual(t, c.at.Sub(start), wait)
					assert.Equal(t, 2, c.Attempt())
					assert.EqualValues(t, number(c.Value), c.Origin().Offset)
					assert.GreaterOrEqual(t, number(c.Value), last[string(c.Key)], "a key keeps its order")
					last[string(c.Key)] = number(c.Value)
				}
				assert.Empty(t, k.Events(consumer.OffsetReset, consumer.ClockSkew))
			})
		})
	}
}

func TestACopyThatIsDueInTimeIsNotWrittenAgain(t *testing.T) {
	consumertest.Run(t, config(failsOnce, retryIn("R", retention/3)), func(t *testing.T, k *kit) {
		keepForAnHour(k, "R")
		k.Send("T", "m0")
		k.Settle()
		assert.Len(t, k.Broker.Messages("R"), 1)
	})
}

func TestAMessageThatWouldWaitPastRetentionGoesToALaterMove(t *testing.T) {
	throttled := func(context.Context, broker.Message) error { return errorpolicy.Throttled(time.Minute, errA) }
	for name, row := range map[string]struct {
		first   errorpolicy.Policy
		handler consumer.Handler
	}{
		"short retries": {first: errorpolicy.Retry()},
		"one long wait": {first: errorpolicy.Retry().Backoff(fixed(24 * time.Hour))},
		"a hold":        {first: stop().HoldLane()},
		"throttled":     {first: errorpolicy.Retry(), handler: throttled},
	} {
		t.Run(name, func(t *testing.T) {
			h := func(ctx context.Context, m broker.Message) error {
				switch {
				case string(m.Value) != "bad":
					return nil
				case row.handler != nil:
					return row.handler(ctx, m)
				}
				return errA
			}
			chain := []errorpolicy.Policy{row.first, skip().ApplyTo(is(errA)), move("other").ApplyTo(is(errB)), move("D")}
			consumertest.Run(t, config(h, chain...), func(t *testing.T, k *kit) {
				keepForAnHour(k, "T")
				k.Send("T", append([]string{"bad"}, numbers(100)...)...)
				pass(k, "T", 53*time.Minute)
				assert.Empty(t, k.Broker.Messages("D"))
				pass(k, "T", 3*time.Minute)
				assert.Equal(t, []string{"bad"}, valuesOf(k.Broker.Messages("D")))
				assert.Equal(t, []string{"A"}, headersOf(k.Broker.Messages("D"), "x-failure-reason"))
				assert.Equal(t, numbers(100), handled(k))
				assert.Len(t, k.Events(consumer.Escalated), 1)
				assert.EqualValues(t, 101, k.Committed("T", 0))
			})
		})
	}
}

func TestARunOfBadMessagesKeepsAheadOfRetention(t *testing.T) {
	inEachOrder(t, func(t *testing.T, order consumer.Order) {
		single := config(answering(errA).handle, errorpolicy.Retry(), move("D"))
		batched := (&sink{answer: func(*sink, []broker.Message) error { return errA }}).config(order, move("D"))
		single.Order, batched.Batch.RetryWhole = order, []errorpolicy.Matcher{is(errA)}
		for _, cfg := range []consumer.Config{single, batched} {
			consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
				keepForAnHour(k, "T")
				k.Broker.Append("T", keyed(50, 2)...)
				pass(k, "T", 57*time.Minute)
				assert.ElementsMatch(t, numbers(50), valuesOf(k.Broker.Messages("D")))
			})
		}
	})
}

func TestWithNoLaterMoveAMessageNearRetentionStaysAndKeepsItsWait(t *testing.T) {
	h := answering(errA, errA, nil)
	cfg := config(h.handle, errorpolicy.Retry().Backoff(fixed(57*time.Minute)), move("D").ApplyTo(is(errB)), skip())
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		keepForAnHour(k, "T")
		start := time.Now()
		k.Send("T", "m0")
		for _, d := range []time.Duration{time.Minute, 55 * time.Minute} {
			k.Advance(d)
			assert.Equal(t, start.Add(57*time.Minute), k.Consumer.Status().Partitions[0].Oldest[0].NextTry)
		}
		assert.Len(t, k.Events(consumer.NearRetention), 1)
		k.Settle()
		assert.Equal(t, 114*time.Minute, h.seen()[2].at.Sub(start))
		assert.Equal(t, []string{"m0"}, handled(k))
	})
}

func TestAMessageThatIsOldWhenItIsReadStillGetsItsQuickRetries(t *testing.T) {
	consumertest.Run(t, config(failsOnce, retry(3), move("D")), func(t *testing.T, k *kit) {
		keepForAnHour(k, "T")
		for _, m := range keyed(500, 5) {
			m.Time = time.Now().Add(-59 * time.Minute)
			k.Broker.Append("T", m)
		}
		k.Settle()
		assert.Empty(t, k.Broker.Messages("D"))
	})
}
