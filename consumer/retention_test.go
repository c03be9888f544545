package consumer_test

import (
	"context"
	"strconv"
	"strings"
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
		whole := (&sink{answer: func(*sink, []broker.Message) error { return errA }}).config(order, move("D"))
		single.Order, whole.Batch.RetryWhole = order, []errorpolicy.Matcher{is(errA)}
		for _, cfg := range []consumer.Config{single, whole} {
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

// lostOf counts the values that were neither handled nor are in D.
func lostOf(k *kit, want []string) (lost int) {
	safe := make(map[string]bool)
	for _, v := range append(handled(k), valuesOf(k.Broker.Messages("D"))...) {
		safe[v] = true
	}
	for _, v := range want {
		if !safe[v] {
			lost++
		}
	}
	return lost
}

func TestSeveralBadMessagesAmongSoundOnesKeepAheadOfRetention(t *testing.T) {
	h := func(_ context.Context, m broker.Message) error {
		if number(m.Value)%10 == 0 {
			return errA
		}
		return nil
	}
	consumertest.Run(t, config(h, errorpolicy.Retry(), move("D")), func(t *testing.T, k *kit) {
		keepForAnHour(k, "T")
		padding := broker.Headers{{Key: "padding", Value: []byte(strings.Repeat("x", 20_000))}}
		for _, v := range numbers(1000) {
			k.Broker.Append("T", broker.Message{Value: []byte(v), Headers: padding})
		}
		pass(k, "T", 3*time.Hour) // no restart, no pause
		assert.Zero(t, lostOf(k, numbers(1000)), "lost, of 1000")
	})
}

func TestADueCopyDoesNotKeepOthersFromRenewalWhileCallsAreStopped(t *testing.T) {
	for _, why := range []string{"pause", "breaker", "throttle"} {
		t.Run(why, func(t *testing.T) {
			var down atomic.Bool
			h := func(_ context.Context, m broker.Message) error {
				switch {
				case m.Attempt() == 1 && string(m.Value) == "soon":
					return errorpolicy.After(time.Minute, errA)
				case m.Attempt() == 1:
					return errorpolicy.After(5*time.Hour, errA)
				case down.Load() && why == "throttle":
					return errorpolicy.Throttled(2*time.Hour, errB)
				case down.Load():
					return errB
				}
				return nil
			}
			cfg := config(h, errorpolicy.Retry().ApplyTo(is(errB)), retryIn("R", time.Second), move("D"))
			var err error
			cfg.Breaker, err = breaker.New(breaker.Config{Errors: []errorpolicy.Matcher{is(errB)}, Threshold: 1})
			require.NoError(t, err)
			consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
				keepForAnHour(k, "R")
				k.Send("T", append([]string{"soon"}, numbers(20)...)...)
				k.Advance(10 * time.Second)
				if down.Store(true); why == "pause" {
					k.Consumer.Pause()
				}
				pass(k, "R", 2*time.Minute)
				k.Rebalance()
				pass(k, "R", 70*time.Minute)
				down.Store(false)
				k.Restart()
				k.Advance(6 * time.Hour)
				assert.Zero(t, lostOf(k, numbers(20)), "lost, of 20 copies that were not yet due")
				assert.Zero(t, lostOf(k, []string{"soon"}), "the copy that was due")
			})
		})
	}
}

func TestACopyThatFallsDueDuringAPauseIsRenewed(t *testing.T) {
	consumertest.Run(t, config(failsOnce, retryIn("R", 10*time.Minute), move("D")), func(t *testing.T, k *kit) {
		keepForAnHour(k, "R")
		k.Send("T", numbers(20)...)
		k.Advance(time.Second)
		k.Consumer.Pause()
		pass(k, "R", 70*time.Minute)
		k.Restart()
		k.Advance(time.Hour)
		assert.Zero(t, lostOf(k, numbers(20)), "lost, of 20")
	})
}

func TestCopiesBehindAHeldCopyOfTheirKeyAreRenewed(t *testing.T) {
	var mended atomic.Bool
	h := func(_ context.Context, m broker.Message) error {
		switch first := string(m.Value) == "first"; {
		case m.Attempt() == 1 && first:
			return errorpolicy.After(time.Minute, errA)
		case m.Attempt() == 1:
			return errorpolicy.After(5*time.Hour, errA)
		case first && !mended.Load():
			return errB
		}
		return nil
	}
	consumertest.Run(t, config(h, retryIn("R", time.Second), stop().HoldLane()), func(t *testing.T, k *kit) {
		keepForAnHour(k, "R")
		k.Broker.Append("T", append([]broker.Message{message("0", "first")}, keyed(20, 1)...)...)
		pass(k, "R", 70*time.Minute)
		mended.Store(true)
		k.Restart()
		k.Advance(6 * time.Hour)
		assert.Zero(t, lostOf(k, numbers(20)), "lost, of 20 copies that were not yet due")
	})
}

func TestAMessageThatWaitsForAThrottleOrTheBreakerIsEscalated(t *testing.T) {
	for _, why := range []string{"throttle", "breaker", "RetryWhole"} {
		t.Run(why, func(t *testing.T) {
			var down atomic.Bool
			down.Store(true)
			answer := func() error {
				switch {
				case !down.Load():
					return nil
				case why == "throttle":
					return errorpolicy.Throttled(25*time.Minute, errA)
				case why == "RetryWhole":
					return errorpolicy.After(25*time.Minute, errA)
				}
				time.Sleep(time.Second) // so that every message is running before the breaker opens
				return errA
			}
			cfg := config(func(context.Context, broker.Message) error { return answer() }, errorpolicy.Retry(), move("D"))
			cfg.Order = consumer.ByKey
			n := 1
			switch why {
			case "breaker":
				n = 60
				cfg.Breaker, _ = breaker.New(breaker.Config{Errors: []errorpolicy.Matcher{is(errA)}})
			case "RetryWhole":
				cfg.Handler, cfg.Batch = nil, consumer.Batch{Handler: func(context.Context, []broker.Message) error { return answer() }, RetryWhole: []errorpolicy.Matcher{is(errA)}}
			}
			consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
				keepForAnHour(k, "T")
				k.Broker.Append("T", keyed(n, n)...)
				pass(k, "T", 61*time.Minute)
				down.Store(false)
				k.Restart()
				k.Advance(time.Hour)
				assert.Zero(t, lostOf(k, numbers(n)), "lost, of "+strconv.Itoa(n)+" that had all failed and were waiting")
			})
		})
	}
}

func TestAMessageWhoseDecisionIsBlockedDoesNotLoseThoseBehindIt(t *testing.T) {
	failing := func(context.Context, errorpolicy.Failure) (*broker.Message, error) { return nil, errB }
	for name, policies := range map[string][]errorpolicy.Policy{
		"a Retry's hook fails":                   {errorpolicy.Retry().Publish("N", failing), move("D")},
		"a hold's notification is refused":       {stop().HoldLane().Publish("N", notify), move("D")},
		"the letter is stored, and not its note": {move("D").Publish("N", notify)},
		"the first move's topic is too small":    {move("N").ApplyTo(is(errA)), move("D")},
	} {
		t.Run(name, func(t *testing.T) {
			consumertest.Run(t, config(rejecting("bad").handle, policies...), func(t *testing.T, k *kit) {
				keepForAnHour(k, "T")
				limitTopic(k, "N", 1)
				k.Send("T", "bad")
				k.Advance(time.Second)
				k.Send("T", numbers(100)...)
				pass(k, "T", 62*time.Minute)
				k.Restart()
				k.Advance(time.Hour)
				assert.Zero(t, lostOf(k, append(numbers(100), "bad")), "lost, of 101")
			})
		})
	}
}

func TestACopyWhoseLetterIsRefusedIsRenewed(t *testing.T) {
	consumertest.Run(t, config(rejecting("bad").handle, retryIn("R", time.Second), move("D")), func(t *testing.T, k *kit) {
		keepForAnHour(k, "R")
		limit := limitTopic(k, "D", 1)
		k.Send("T", "bad")
		pass(k, "R", 3*time.Hour)
		limit.Store(1 << 20)
		k.Restart()
		k.Advance(time.Hour)
		assert.Equal(t, []string{"bad"}, valuesOf(k.Broker.Messages("D")))
	})
}

func TestAnOldBacklogIsNotMovedInAShortOutage(t *testing.T) {
	const week = 7 * 24 * time.Hour
	var outageEnds time.Time
	h := func(context.Context, broker.Message) error {
		if time.Now().Before(outageEnds) {
			return errB
		}
		return nil
	}
	consumertest.Run(t, config(h, errorpolicy.Retry(), move("D")), func(t *testing.T, k *kit) {
		k.Broker.SetRetention("T", week)
		k.Rebalance()
		outageEnds = time.Now().Add(2 * time.Minute)
		for _, m := range keyed(500, 50) {
			m.Time = time.Now().Add(16*time.Hour - week)
			k.Broker.Append("T", m)
		}
		k.Advance(10 * time.Minute)
		assert.Empty(t, k.Broker.Messages("D"))
		assert.Len(t, handled(k), 500)
	})
}
