package consumer_test

import (
	"context"
	"runtime"
	"slices"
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

// These tests each pin a fault that the simulation found.

// refuseLate has the broker take d to refuse each write to topic, until the
// function that it returns is called.
func refuseLate(k *kit, topic string, d time.Duration) (accept func()) {
	k.Broker.FailWrites(func(m broker.Message) error {
		if m.Topic != topic {
			return nil
		}
		time.Sleep(d)
		return errorpolicy.Unrecoverable(broker.ErrInvalidMessage)
	})
	return func() { k.Broker.FailWrites(nil) }
}

func TestARefusedCopyStopsARunOfHealthyMessagesInItsPartition(t *testing.T) {
	s := &spy{answer: func(ctx context.Context, m broker.Message) error {
		if m.Offset == 0 {
			return errA
		}
		return sleep(ctx, 100*time.Microsecond)
	}}
	consumertest.Run(t, config(s.handle, move("D")), func(t *testing.T, k *kit) {
		accept := refuseLate(k, "D", 250*time.Microsecond)
		k.Send("T", numbers(8)...)
		k.Advance(time.Minute)
		assert.Equal(t, numbers(4), s.values(), "3 was running at the refusal")

		accept()
		k.Advance(2 * time.Minute)
		assert.Equal(t, numbers(8), s.values())
		assert.EqualValues(t, 8, k.Committed("T", 0))
	})
}

func TestATransformThatEndsItsGoroutineDoesNotStrandTheRestOfASplitBatch(t *testing.T) {
	var exited atomic.Bool
	cfg := config(nil, move("D").Transform(func(_ errorpolicy.Failure, m broker.Message) (broker.Message, error) {
		if !exited.Swap(true) {
			runtime.Goexit()
		}
		return m, nil
	}))
	cfg.Batch.Handler = func(_ context.Context, messages []broker.Message) error {
		if messages[0].Offset == 0 {
			return errA
		}
		return nil
	}
	inEachOrder(t, func(t *testing.T, order consumer.Order) {
		exited.Store(false)
		cfg.Order = order
		consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
			k.Send("T", numbers(4)...)
			k.Advance(time.Minute)
			assert.Equal(t, []string{"0"}, valuesOf(k.Broker.Messages("D")))
			assert.EqualValues(t, 4, k.Committed("T", 0))
		})
	})
}

func TestAReleaseDoesNotHideAMessageThatKillsOnItsSecondAttempt(t *testing.T) {
	s := &spy{answer: func(ctx context.Context, m broker.Message) error {
		if m.Attempt() == 1 {
			return errA
		}
		return sleep(ctx, time.Hour) // the test crashes the process meanwhile
	}}
	cfg := config(s.handle, stop().HoldLane().ApplyTo(is(errA)), move("D"))
	cfg.CrashGuard = true
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		k.Send("T", "killer")
		for range 4 { // two crashes make the guard careful, and two more condemn it
			k.Advance(5 * time.Second)
			require.NoError(t, k.Consumer.Release(broker.Position{Topic: "T"}, consumer.TryNow))
			k.Advance(5 * time.Second)
			k.Crash()
		}
		k.Advance(5 * time.Second)
		assert.Equal(t, []string{"killer"}, valuesOf(k.Broker.Messages("D")))
	})
}

func TestNextStepDoesNotRetryABlockedMessageBesideALaterOneOfItsLane(t *testing.T) {
	s := &spy{answer: func(ctx context.Context, m broker.Message) error {
		if m.Offset == 0 && m.Attempt() == 1 {
			return errA
		}
		return sleep(ctx, time.Minute)
	}}
	consumertest.Run(t, config(s.handle, move("D").MaxFailedAttempts(1), retry(1).Backoff(fixed(0))), func(t *testing.T, k *kit) {
		refuseLate(k, "D", time.Millisecond)
		k.Send("T", "0", "1")
		k.Advance(100 * time.Millisecond)
		assert.ErrorContains(t, k.Consumer.Release(broker.Position{Topic: "T"}, consumer.NextStep), "T/0/1, later in its lane, is still running")
		k.Advance(time.Minute)
		assert.Equal(t, []string{"0", "1"}, s.values())
	})
}

func TestAnOverdueTransformOfAnEscalatedMessageHoldsItsLane(t *testing.T) {
	s := rejecting("0")
	cfg := config(s.handle, move("R").RetryAfter(fixed(time.Second)).OutOfOrder(),
		move("D").Transform(func(_ errorpolicy.Failure, m broker.Message) (broker.Message, error) {
			time.Sleep(time.Minute)
			return m, nil
		}))
	cfg.Order, cfg.ExecutionTimeout = consumer.ByKey, time.Second
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		refuseLate(k, "R", 0)
		k.Broker.Append("T", message("k", "0"))
		k.Advance(10 * time.Second)
		require.Len(t, k.Events(consumer.HookFailed), 1)
		k.Broker.Append("T", message("k", "1"))
		k.Advance(10 * time.Second)
		assert.Equal(t, []string{"0"}, s.values())

		k.Advance(time.Minute)
		assert.Equal(t, []string{"0", "1"}, s.values())
		assert.EqualValues(t, 2, k.Committed("T", 0))
	})
}

// Only the race detector can fail this test.
func TestStatusDoesNotRaceWithTheFirstFailureOfAMessage(t *testing.T) {
	const messages = 500
	var calls atomic.Int64
	failing := func(context.Context, broker.Message) error {
		calls.Add(1)
		runtime.Gosched() // so that Status sees it running
		return errA
	}
	consumertest.Run(t, config(failing, skip()), func(_ *testing.T, k *kit) {
		k.Send("T", numbers(messages)...)
		for calls.Load() < messages {
			k.Consumer.Status()
			runtime.Gosched()
		}
	})
}

func TestAMessageThatOvertookABlockedOneIsNotRepeatedAtEveryRestart(t *testing.T) {
	for _, order := range []consumer.Order{consumer.ByPartition, consumer.ByKey} {
		s := rejecting("other", "blocked")
		cfg := config(s.handle, move("D"))
		cfg.Order = order
		consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
			refuseLate(k, "D", time.Millisecond)
			if order == consumer.ByKey { // so that the blocked one is not at the commit
				k.Broker.Append("T", message("j", "other"))
			}
			k.Broker.Append("T", message("k", "blocked"), message("k", "later"), message("i", "healthy"))
			for range 3 {
				k.Advance(time.Minute)
				k.Restart()
			}
			k.Advance(time.Minute)
			later := slices.DeleteFunc(s.values(), func(value string) bool { return value != "later" })
			assert.Len(t, later, 1)
		})
	}
}
