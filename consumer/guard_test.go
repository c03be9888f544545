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
