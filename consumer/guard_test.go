package consumer_test

import (
	"context"
	"runtime"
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

// process stands for one that a handler can kill.
type process struct {
	kit     *kit
	handled sync.Map
}

func (p *process) work(kills func(broker.Message) bool, batch ...broker.Message) error {
	for _, m := range batch {
		if kills(m) {
			p.kit.Broker.Crash("test")
			runtime.Goexit()
		}
	}
	for _, m := range batch {
		p.handled.Store(string(m.Value), true)
	}
	return nil
}

// supervise restarts it until it has settled.
func (p *process) supervise(t *testing.T) (restarts int) {
	for p.kit.Settle(); p.kit.Err() != nil && !p.kit.Stopped(); p.kit.Settle() {
		restarts++
		require.Less(t, restarts, 50)
		p.kit.Restart()
	}
	return restarts
}

func (p *process) count() (n int) {
	for range p.handled.Range {
		n++
	}
	return n
}

func TestTheMessageThatKillsTheProcessIsFoundAndNoOther(t *testing.T) {
	killer := func(m broker.Message) bool { return string(m.Value) == "777" }
	inEachOrder(t, func(t *testing.T, order consumer.Order) {
		for _, batched := range []bool{false, true} {
			var p process
			cfg := config(func(_ context.Context, m broker.Message) error { return p.work(killer, m) }, retry(3), move("D"))
			if cfg.Order, cfg.CrashGuard = order, true; batched {
				cfg.Handler, cfg.Batch.Handler = nil, func(_ context.Context, batch []broker.Message) error { return p.work(killer, batch...) }
			}
			consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
				p.kit = k
				k.Broker.CreateTopic("T", 4)
				k.Broker.Append("T", keyed(2000, 97)...)
				assert.Equal(t, 4, p.supervise(t))
				assert.Equal(t, []string{"777"}, valuesOf(k.Broker.Messages("D")))
				assert.ErrorIs(t, k.Events(consumer.Failed)[0].Err, consumer.ErrCrashed)
				assert.Equal(t, 1999, p.count())
				k.Advance(2 * time.Second)
				assert.False(t, k.Consumer.Status().Careful)
			})
		}
	})
}

func TestKillsDuringDifferentMessagesCondemnNone(t *testing.T) {
	var p process
	var killed sync.Map
	everyHundredth := func(m broker.Message) bool {
		_, before := killed.LoadOrStore(string(m.Value), true)
		return number(m.Value)%100 == 0 && !before
	}
	cfg := config(func(_ context.Context, m broker.Message) error { return p.work(everyHundredth, m) }, move("D"))
	cfg.CrashGuard = true
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		p.kit = k
		k.Send("T", numbers(1000)...)
		assert.Equal(t, 10, p.supervise(t))
		assert.Empty(t, k.Broker.Messages("D"))
		assert.Equal(t, 1000, p.count())
	})
}

func TestAMendedHandlerGetsToRunAMessageThatStoppedAsCrashed(t *testing.T) {
	var p process
	var mended atomic.Bool
	cfg := config(func(_ context.Context, m broker.Message) error {
		return p.work(func(broker.Message) bool { return !mended.Load() }, m)
	})
	cfg.CrashGuard = true
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		p.kit = k
		k.Send("T", "m0")
		p.supervise(t)
		require.ErrorIs(t, k.Err(), consumer.ErrCrashed)
		mended.Store(true)
		k.Restart()
		k.Settle()
		assert.Equal(t, 1, p.count())
	})
}

func TestTheGuardWritesNothingPerMessageAndCleanEndsResetIt(t *testing.T) {
	cfg := config(new(spy).handle)
	cfg.CrashGuard = true
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		for _, end := range []func(){k.Crash, k.Restart, k.Crash, k.Rebalance, k.Crash} {
			k.Send("T", numbers(1000)...)
			k.Settle()
			end()
		}
		assert.Empty(t, k.Events(consumer.CarefulStarted))
		assert.Less(t, len(k.Events(consumer.Committed)), 20)
		k.Crash()
		assert.Len(t, k.Events(consumer.CarefulStarted), 1)
	})
}

func TestEachOfARunOfKillersIsMovedOnce(t *testing.T) {
	inEachOrder(t, func(t *testing.T, order consumer.Order) {
		var p process
		cfg := config(func(_ context.Context, m broker.Message) error {
			return p.work(func(broker.Message) bool { return true }, m)
		}, move("D"))
		cfg.Order, cfg.Concurrency, cfg.CrashGuard = order, 2, true
		consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
			p.kit = k
			k.Broker.FailWrites(func(broker.Message) error {
				time.Sleep(5 * time.Millisecond) // longer than a commit takes
				return nil
			})
			k.Send("T", numbers(12)...)
			p.supervise(t)
			assert.ElementsMatch(t, numbers(12), valuesOf(k.Broker.Messages("D")))
		})
	})
}

func TestKillersBeyondAFullLedgerDoNotKeepTheCommitFromMoving(t *testing.T) {
	var p process
	cfg := config(func(_ context.Context, m broker.Message) error {
		if n := number(m.Value); n < 200 && n%2 == 0 && m.Attempt() == 1 {
			return errA
		}
		return p.work(func(m broker.Message) bool { return number(m.Value) >= 200 }, m)
	}, retry(1).Backoff(fixed(4*time.Second)), move("D"))
	cfg.Order, cfg.CrashGuard, cfg.LedgerBytes = consumer.ByKey, true, 256
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		p.kit = k
		k.Broker.Append("T", keyed(212, 212)...)
		p.supervise(t)
		assert.Equal(t, 200, p.count())
		assert.Subset(t, valuesOf(k.Broker.Messages("D")), numbers(212)[200:])
	})
}

func TestAPauseHoldsBackACallWhoseNoteIsBeingCommitted(t *testing.T) {
	var h spy
	var pause atomic.Pointer[func()]
	cfg := config(h.handle)
	cfg.CrashGuard = true
	cfg.Observer = func(ev consumer.Event) {
		if ev.Kind == consumer.Committed && pause.Load() != nil {
			(*pause.Load())()
		}
	}
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		k.Crash()
		k.Crash()
		require.True(t, k.Consumer.Status().Careful)
		pause.Store(new(k.Consumer.Pause))
		k.Send("T", "m0")
		k.Advance(time.Minute)
		assert.Zero(t, h.count())
		pause.Store(nil)
		k.Consumer.Resume()
		k.Settle()
		assert.Equal(t, 1, h.count())
	})
}

func TestABriefOwnerBetweenTwoCrashesDoesNotHideThem(t *testing.T) {
	for owned, careful := range map[time.Duration]bool{time.Second: true, 3 * time.Minute: false} {
		cfg := config(answering(errA).handle, retry(1).Backoff(fixed(time.Hour)))
		cfg.CrashGuard = true
		consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
			k.Send("T", "waits")
			k.Crash()
			k.Advance(owned)
			k.Rebalance()
			k.Crash()
			assert.Equal(t, careful, k.Consumer.Status().Careful, "after %v", owned)
		})
	}
}

func TestAMessageThatKillsOnALaterAttemptIsCondemned(t *testing.T) {
	secondAttempt := func(m broker.Message) bool { return string(m.Value) == "7" && m.Attempt() == 2 }
	inEachOrder(t, func(t *testing.T, order consumer.Order) {
		// The longer wait outlasts the careful time.
		for _, wait := range []time.Duration{time.Millisecond, 10 * time.Minute} {
			for _, batched := range []bool{false, true} {
				var p process
				work := func(batch ...broker.Message) error {
					for _, m := range batch {
						if value := string(m.Value); (value == "7" || value == "3") && m.Attempt() == 1 {
							return errA
						}
					}
					return p.work(secondAttempt, batch...)
				}
				cfg := config(func(_ context.Context, m broker.Message) error { return work(m) }, retry(3).Backoff(fixed(wait)), move("D"))
				if cfg.Order, cfg.CrashGuard = order, true; batched {
					cfg.Handler, cfg.Batch.Handler = nil, func(_ context.Context, batch []broker.Message) error { return work(batch...) }
				}
				consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
					p.kit = k
					k.Broker.Append("T", keyed(20, 4)...)
					assert.Equal(t, 4, p.supervise(t))
					assert.Equal(t, []string{"7"}, valuesOf(k.Broker.Messages("D")))
					assert.Equal(t, 19, p.count())
				})
			}
		}
	})
}

func TestAMessageThatKillsInTheChainsCodeIsCondemned(t *testing.T) {
	var p *process
	kill := func() { _ = p.work(func(broker.Message) bool { return true }, broker.Message{}) }
	hook := func(context.Context, errorpolicy.Failure) (*broker.Message, error) { kill(); return nil, nil }
	for name, row := range map[string]struct {
		chain    []errorpolicy.Policy
		restarts int
	}{
		"the hook of a Retry":   {[]errorpolicy.Policy{retry(3).Publish("N", hook), move("D")}, 4},
		"the filter of a Retry": {[]errorpolicy.Policy{retry(3).ApplyWhen(func(errorpolicy.Failure) bool { kill(); return true }), move("D")}, 4},
		"the hook of the move":  {[]errorpolicy.Policy{move("D").Publish("N", hook)}, 6},
	} {
		t.Run(name, func(t *testing.T) {
			cfg := config(rejecting("7").handle, row.chain...)
			cfg.CrashGuard = true
			consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
				p = &process{kit: k}
				k.Send("T", numbers(20)...)
				assert.Equal(t, row.restarts, p.supervise(t))
				assert.Equal(t, []string{"7"}, valuesOf(k.Broker.Messages("D")))
				assert.Equal(t, []string{consumer.ErrCrashed.Error()}, headersOf(k.Broker.Messages("D"), "x-failure-reason"))
			})
		})
	}
}

// A Transform may be there to hide something, so it is never left out.
func TestAMessageWhoseTransformKillsTheProcessIsHeld(t *testing.T) {
	var p process
	kills := func(_ errorpolicy.Failure, m broker.Message) (broker.Message, error) {
		return m, p.work(func(broker.Message) bool { return true }, m)
	}
	cfg := config(rejecting("7").handle, move("D").MaxFailedAttempts(1).Transform(kills), move("raw"))
	cfg.Order, cfg.CrashGuard = consumer.Unordered, true
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		p.kit = k
		k.Send("T", numbers(20)...)
		restarts := 0
		for k.Advance(time.Minute); k.Err() != nil && restarts < 50; k.Advance(time.Minute) {
			restarts++
			k.Restart()
		}
		assert.Equal(t, 8, restarts)
		assert.Empty(t, k.Broker.Messages("D"))
		require.NoError(t, k.Consumer.Release(held(t, k).Position, consumer.NextStep))
		k.Settle()
		assert.Equal(t, []string{"7"}, valuesOf(k.Broker.Messages("raw")))
	})
}
