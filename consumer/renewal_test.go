package consumer_test

import (
	"context"
	"slices"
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

// batched returns cfg with its handler called for each message of a batch.
func batched(cfg consumer.Config) consumer.Config {
	h := cfg.Handler
	cfg.Handler, cfg.Batch.Handler = nil, func(ctx context.Context, ms []broker.Message) error {
		for _, m := range ms {
			if err := h(ctx, m); err != nil {
				return err
			}
		}
		return nil
	}
	return cfg
}

func TestAFailedMessageThatJoinsABatchInAPauseOutlivesRetention(t *testing.T) {
	retry := errorpolicy.Retry().Backoff(fixed(time.Minute))
	for topic, policies := range map[string][]errorpolicy.Policy{
		"T": {retry, move("D")},
		"R": {retryIn("R", time.Second), retry, move("D")},
	} {
		t.Run(topic, func(t *testing.T) {
			consumertest.Run(t, batched(config(rejecting("bad").handle, policies...)), func(t *testing.T, k *kit) {
				keepForAnHour(k, topic)
				k.Send("T", "bad")
				k.Advance(10 * time.Second)
				k.Consumer.Pause()
				pass(k, topic, 70*time.Minute)
				assert.Equal(t, []string{"bad"}, valuesOf(k.Broker.Messages("D")))
			})
		})
	}
}

func TestAnOldCopyThatLeadsABatchIsRenewedInAPause(t *testing.T) {
	consumertest.Run(t, batched(config(failsOnce, retryIn("T", time.Minute), move("D"))), func(t *testing.T, k *kit) {
		keepForAnHour(k, "T")
		k.Send("T", "0")
		k.Advance(10 * time.Second)
		require.NoError(t, k.Shutdown())
		time.Sleep(31 * time.Minute)
		k.Send("T", "1", "2")
		k.Restart()
		k.Advance(50 * time.Millisecond)
		k.Consumer.Pause()
		k.Advance(time.Minute)
		k.Consumer.Resume()
		k.Advance(10 * time.Minute)
		assert.ElementsMatch(t, numbers(3), handled(k))
	})
}

func TestACopyThatIsRetriedWithNoWaitIsRenewed(t *testing.T) {
	var mended atomic.Bool
	h := func(ctx context.Context, _ broker.Message) error {
		if mended.Load() {
			return nil
		}
		_ = sleep(ctx, 30*time.Second+3*time.Millisecond) // so that upkeep always finds it running
		return errA
	}
	consumertest.Run(t, config(h, retryIn("R", time.Second), errorpolicy.Retry().Backoff(fixed(0))), func(t *testing.T, k *kit) {
		keepForAnHour(k, "R")
		k.Send("T", "bad")
		pass(k, "R", 70*time.Minute)
		mended.Store(true)
		k.Crash()
		k.Advance(time.Minute)
		assert.Equal(t, []string{"bad"}, handled(k))
	})
}

func TestARenewedCopyKeepsTheWaitOfItsRetry(t *testing.T) {
	const wait = 3 * time.Hour
	h := answering(errA, errA, nil)
	consumertest.Run(t, config(h.handle, retryIn("R", time.Second), errorpolicy.Retry().Backoff(fixed(wait))), func(t *testing.T, k *kit) {
		keepForAnHour(k, "R")
		k.Send("T", "bad")
		pass(k, "R", 4*time.Hour)
		calls := h.seen()
		require.Len(t, calls, 3)
		assert.Equal(t, wait, calls[2].at.Sub(calls[1].at))
		assert.Empty(t, k.Events(consumer.ClockSkew))
	})
}

func TestARefusedRenewalDoesNotMultiplyTheCopiesBehindIt(t *testing.T) {
	consumertest.Run(t, config(failsOnce, retryIn("R", 5*time.Hour)), func(t *testing.T, k *kit) {
		keepForAnHour(k, "R")
		k.Broker.Append("T", keyed(10, 1)...)
		k.Advance(time.Minute)
		k.Broker.FailWrites(func(m broker.Message) error {
			if m.Topic == "R" && string(m.Value) == "0" {
				return broker.ErrTooLarge
			}
			return nil
		})
		k.Advance(35 * time.Minute)
		for range 3 {
			k.Rebalance()
			k.Advance(3 * time.Minute)
		}
		assert.Len(t, k.Broker.Messages("R"), 10+9)
		k.Broker.FailWrites(nil)
		k.Advance(5 * time.Hour)
		assert.ElementsMatch(t, numbers(10), handled(k))
	})
}

func TestARefusedRenewalDoesNotReleaseAHeldCopy(t *testing.T) {
	h := answering(errA)
	consumertest.Run(t, config(h.handle, retryIn("R", time.Second), stop().HoldLane()), func(t *testing.T, k *kit) {
		keepForAnHour(k, "R")
		k.Send("T", "bad")
		k.Advance(time.Minute)
		limitTopic(k, "R", 1)
		k.Advance(58 * time.Minute)
		assert.NotEmpty(t, k.Events(consumer.WriteRefused))
		assert.Equal(t, 2, h.count())
	})
}

// report changes what a broker tells of its claims, and of its fetches if fetched is set.
type report struct {
	claim   func(*broker.Claim)
	fetched func(*broker.Fetched)
}

type (
	reporting struct {
		*memory.Broker
		report
	}
	reportingSubscription struct {
		broker.Subscription
		report
	}
	reportingSession struct {
		broker.Session
		report
	}
)

func (b reporting) Subscribe(ctx context.Context, r broker.Request) (broker.Subscription, error) {
	s, err := b.Broker.Subscribe(ctx, r)
	return reportingSubscription{s, b.report}, err
}

func (s reportingSubscription) Join(ctx context.Context) (broker.Session, error) {
	joined, err := s.Subscription.Join(ctx)
	return reportingSession{joined, s.report}, err
}

func (s reportingSession) Claims() []broker.Claim {
	claims := slices.Clone(s.Session.Claims())
	for i := range claims {
		s.claim(&claims[i])
	}
	return claims
}

func (s reportingSession) Fetch(claim int, offset int64, size int, deliver func(broker.Fetched)) {
	s.Session.Fetch(claim, offset, size, func(f broker.Fetched) {
		if s.fetched != nil {
			s.fetched(&f)
		}
		deliver(f)
	})
}

// hundredRecords returns a broker whose topics report a size limit that 100 records fill.
func hundredRecords(b *memory.Broker) broker.Broker {
	return reporting{b, report{
		claim:   func(c *broker.Claim) { c.RetentionBytes = 100 * 1000 },
		fetched: func(f *broker.Fetched) { f.StoredBytes = 1000 * int(f.Next-f.From) },
	}}
}

func TestCopiesThatFillTheSizeLimitAreRenewedOnlyWhenThatGainsRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := memory.New()
		h := func(ctx context.Context, m broker.Message) error {
			if string(m.Value) == "other" {
				return nil
			}
			return failsOnce(ctx, m)
		}
		launch(t, hundredRecords(b), config(h, retryIn("R", time.Hour)))
		b.Append("T", keyed(92, 92)...)
		time.Sleep(10 * time.Minute)
		assert.Len(t, b.Messages("R"), 92)

		b.Append("R", message("other", "other"))
		time.Sleep(10 * time.Minute)
		renewed := len(b.Messages("R")) - 93
		assert.GreaterOrEqual(t, renewed, 92)
		time.Sleep(10 * time.Minute)
		assert.Len(t, b.Messages("R"), 93+renewed)
	})
}

func TestBadMessagesAmongOnesThatFailOnceKeepAheadOfRetention(t *testing.T) {
	h := func(ctx context.Context, m broker.Message) error {
		switch number(m.Value) % 10 {
		case 0:
			return errA
		case 5:
			return failsOnce(ctx, m)
		}
		return nil
	}
	consumertest.Run(t, config(h, errorpolicy.Retry(), move("D")), func(t *testing.T, k *kit) {
		keepForAnHour(k, "T")
		padding := broker.Headers{{Key: "padding", Value: []byte(strings.Repeat("x", 20_000))}}
		for _, v := range numbers(1000) {
			k.Broker.Append("T", broker.Message{Value: []byte(v), Headers: padding})
		}
		pass(k, "T", 3*time.Hour)
		assert.Zero(t, lostOf(k, numbers(1000)), "lost, of 1000")
	})
}

func TestASplitBatchThatWaitsIsEscalated(t *testing.T) {
	inEachOrder(t, func(t *testing.T, order consumer.Order) {
		var mended atomic.Bool
		s := &sink{answer: func(*sink, []broker.Message) error {
			if mended.Load() {
				return nil
			}
			return errorpolicy.After(25*time.Minute, errA)
		}}
		consumertest.Run(t, s.config(order, errorpolicy.Retry(), move("D")), func(t *testing.T, k *kit) {
			keepForAnHour(k, "T")
			k.Broker.Append("T", keyed(20, 20)...)
			pass(k, "T", 62*time.Minute)
			mended.Store(true)
			k.Restart()
			k.Advance(time.Hour)
			assert.Zero(t, lostOf(k, numbers(20)), "lost, of 20")
		})
	})
}

// unknownRetention returns a broker that does not tell how long it keeps records.
func unknownRetention(b *memory.Broker) broker.Broker {
	return reporting{b, report{claim: func(c *broker.Claim) { c.Retention, c.RetentionUnknown = 0, true }}}
}

func TestACopyIsRenewedIfRetentionIsUnknown(t *testing.T) {
	for name, policies := range map[string][]errorpolicy.Policy{
		"not due":         {retryIn("R", 24*time.Hour)},
		"held":            {retryIn("R", time.Second), stop().HoldLane()},
		"in a long Retry": {retryIn("R", time.Second), errorpolicy.Retry().Backoff(fixed(24 * time.Hour)), move("D")},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b := memory.New()
				b.SetRetention("R", 3*time.Hour)
				launch(t, unknownRetention(b), config(answering(errA).handle, policies...))
				b.Append("T", message("k", "bad"))
				time.Sleep(4 * time.Hour)
				b.EnforceRetention("R")
				assert.NotEmpty(t, append(b.Messages("R"), b.Messages("D")...), "it is in no topic")
			})
		})
	}
}

// carelessError has an Is method that panics for a target of another type.
type carelessError struct{ calls *atomic.Int64 }

func (carelessError) Error() string { return "careless" }

func (e carelessError) Is(target error) bool {
	if e.calls.Add(1) > 20_000 { // so that the test ends
		return false
	}
	return target.(carelessError) == e
}

func TestAnErrorWhoseIsPanicsDoesNotSpin(t *testing.T) {
	err := carelessError{new(atomic.Int64)}
	consumertest.Run(t, config(answering(err).handle, errorpolicy.Retry(), move("D")), func(t *testing.T, k *kit) {
		keepForAnHour(k, "T")
		k.Send("T", "bad")
		k.Advance(55 * time.Minute)
		assert.Less(t, err.calls.Load(), int64(1000))
	})
}

func TestCopiesAreRenewedInAPauseBehindOneThatCannotBe(t *testing.T) {
	inEachOrder(t, func(t *testing.T, order consumer.Order) {
		h := func(ctx context.Context, m broker.Message) error {
			if string(m.Value) == "bad" {
				return errA
			}
			return errorpolicy.After(5*time.Hour, failsOnce(ctx, m))
		}
		cfg := config(h, retryIn("R", time.Second).OutOfOrder(), move("D").Publish("N", notify))
		cfg.Order = order
		consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
			keepForAnHour(k, "R")
			limitTopic(k, "N", 1) // so the first copy has its letter, and stays
			k.Send("T", "bad")
			k.Advance(5 * time.Second)
			k.Send("T", numbers(20)...)
			k.Advance(time.Minute)
			k.Consumer.Pause()
			k.Rebalance()
			pass(k, "R", 70*time.Minute)
			k.Broker.FailWrites(nil)
			k.Restart()
			k.Advance(6 * time.Hour)
			assert.Zero(t, lostOf(k, numbers(20)))
		})
	})
}

func TestACopyWhoseRenewalIsAlwaysRefusedIsEscalated(t *testing.T) {
	consumertest.Run(t, config(failsOnce, retryIn("R", 5*time.Hour), move("D")), func(t *testing.T, k *kit) {
		keepForAnHour(k, "R")
		k.Send("T", large)
		k.Advance(time.Minute)
		limitTopic(k, "R", 1000)
		pass(k, "R", 59*time.Minute)
		assert.Equal(t, []string{large}, valuesOf(k.Broker.Messages("D")))
	})
}

func TestACleanRestartRepeatsNoCopyThatWasRenewedBehindARetry(t *testing.T) {
	var mended atomic.Bool
	h := func(ctx context.Context, m broker.Message) error {
		if string(m.Value) == "0" && !mended.Load() {
			return errA
		}
		return failsOnce(ctx, m)
	}
	consumertest.Run(t, config(h, retryIn("R", time.Second), errorpolicy.Retry(), move("D")), func(t *testing.T, k *kit) {
		keepForAnHour(k, "R")
		k.Broker.Append("T", keyed(10, 1)...)
		pass(k, "R", 35*time.Minute)
		mended.Store(true)
		k.Restart()
		k.Advance(time.Hour)
		assert.Equal(t, numbers(10), handled(k))
	})
}

func TestRenewalKeepsTheCountOfARetryAndNotOfAHold(t *testing.T) {
	run := func(waits errorpolicy.Policy) (calls, lag int) {
		h := answering(errA)
		consumertest.Run(t, config(h.handle, retryIn("R", time.Second), waits, skip()), func(_ *testing.T, k *kit) {
			keepForAnHour(k, "R")
			k.Send("T", "0")
			pass(k, "R", 6*time.Hour)
			calls, lag = h.count(), k.Broker.Lag("test", "R")
		})
		return calls, lag
	}
	calls, lag := run(retry(5).Backoff(fixed(20 * time.Minute)))
	assert.Equal(t, []int{7, 0}, []int{calls, lag})
	_, lag = run(stop().HoldLane())
	assert.Equal(t, 1, lag, "it is still held")
}

func TestAnExcusedFailureIsEscalatedFromTheStartOfTheChain(t *testing.T) {
	h := func(_ context.Context, m broker.Message) error {
		if m.Attempt() == 1 {
			return errA
		}
		return errorpolicy.Throttled(time.Minute, errB)
	}
	consumertest.Run(t, config(h, move("D").Exclude(is(errA)), errorpolicy.Retry()), func(t *testing.T, k *kit) {
		keepForAnHour(k, "T")
		k.Send("T", "bad")
		pass(k, "T", 59*time.Minute)
		assert.Equal(t, []string{"bad"}, valuesOf(k.Broker.Messages("D")))
	})
}
