package consumer_test

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/memory"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/consumer/internal/readonly"
	"github.com/mulligan/mulligan/errorpolicy"
)

// These tests are about brokers that drop what their window and queue have no room for.

func likeHiveMQ() *memory.Queues {
	return &memory.Queues{Window: 10, QueueLimit: 200, InOrder: true, WaitsForAll: true}
}

// inBubble is synctest.Test, on one CPU under the race detector. That can crash when two
// CPUs run the timers of a bubble at once (golang/go#78156), and here many are due together.
func inBubble(t *testing.T, test func(*testing.T)) {
	t.Helper()
	if raceDetector := readonly.Checked(t.Context()); raceDetector {
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	}
	synctest.Test(t, test)
}

func onEachLossyBroker(t *testing.T, test func(*testing.T, *memory.Queues)) {
	t.Helper()
	for name, waitsForAll := range map[string]bool{"waits for all": true, "sliding window": false} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T) {
				q := likeHiveMQ()
				q.WaitsForAll = waitsForAll
				test(t, q)
			})
		})
	}
}

// observed is a consumer's events.
type observed struct {
	mu     sync.Mutex
	events []consumer.Event
}

func observe(cfg *consumer.Config) *observed {
	o := new(observed)
	cfg.Observer = func(ev consumer.Event) {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.events = append(o.events, ev)
	}
	return o
}

func (o *observed) messages(kind consumer.EventKind) (all []broker.Message) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, ev := range o.events {
		if ev.Kind == kind {
			all = append(all, ev.Message)
		}
	}
	return all
}

func (o *observed) values(kind consumer.EventKind) []string { return valuesOf(o.messages(kind)) }

// publish sends a value to T at each step of time, whatever the consumer does.
func publish(q *memory.Queues, step time.Duration, values []string) {
	for _, v := range values {
		q.Append("T", message(v, v))
		time.Sleep(step)
	}
}

func TestCopiesRunEarlyWhereTheirTopicWouldDropThem(t *testing.T) {
	onEachLossyBroker(t, func(t *testing.T, q *memory.Queues) {
		cfg := config(failsOnce, retryIn("R", time.Hour))
		seen := observe(&cfg)
		_, end := startOn(t, q, cfg)
		publish(q, time.Millisecond, numbers(180))
		assert.Empty(t, seen.values(consumer.RunningEarly), "these fit")

		publish(q, time.Millisecond, numbers(500)[180:])
		assert.Equal(t, numbers(310), seen.values(consumer.RunningEarly), "the oldest, and no more than must")
		assert.Equal(t, numbers(310), seen.values(consumer.Handled))

		time.Sleep(time.Hour + time.Second)
		assert.Equal(t, numbers(500), seen.values(consumer.Handled))
		require.NoError(t, end())
	})
}

func TestEarlyCallsThatFailArePacedAndSpendNoAttempt(t *testing.T) {
	onEachLossyBroker(t, func(t *testing.T, q *memory.Queues) {
		var mended atomic.Bool
		letters, h := memory.New(), &spy{answer: func(context.Context, broker.Message) error {
			if mended.Load() {
				return nil
			}
			return errA
		}}
		cfg := config(h.handle, retryIn("R", time.Hour).MaxFailedAttempts(1), move("D").Via(letters))
		seen := observe(&cfg)
		_, end := startOn(t, q, cfg)
		publish(q, time.Millisecond, numbers(300))
		time.Sleep(time.Minute)

		early := len(seen.values(consumer.Excused))
		assert.Greater(t, early, 10)
		assert.Less(t, early, 60, "about one in two seconds")
		assert.Len(t, seen.values(consumer.WindowFull), 1, "the source has to wait")

		mended.Store(true)
		time.Sleep(time.Hour)
		assert.ElementsMatch(t, numbers(300), seen.values(consumer.Handled))
		assert.Empty(t, letters.Messages("D"))
		for _, c := range h.seen() {
			assert.LessOrEqual(t, c.Attempt(), 2)
		}
		require.NoError(t, end())
	})
}

func TestACopyThatAlwaysFailsDoesNotKeepOthersFromMakingRoom(t *testing.T) {
	onEachLossyBroker(t, func(t *testing.T, q *memory.Queues) {
		cfg := config(func(ctx context.Context, m broker.Message) error {
			if string(m.Value) == "0" {
				return errA
			}
			return failsOnce(ctx, m)
		}, retryIn("R", time.Hour).MaxFailedAttempts(5))
		seen := observe(&cfg)
		_, end := startOn(t, q, cfg)
		publish(q, time.Millisecond, numbers(1000))
		time.Sleep(time.Hour + time.Second)
		assert.ElementsMatch(t, numbers(1000)[1:], seen.values(consumer.Handled))
		assert.Equal(t, []string{"0"}, valuesOf(q.Messages("R")))
		require.NoError(t, end())
	})
}

func TestARestartCountsTheCopiesThatAreWaitingAndRunsNoneEarlyForThat(t *testing.T) {
	onEachLossyBroker(t, func(t *testing.T, q *memory.Queues) {
		cfg := config(failsOnce, retryIn("R", time.Hour))
		seen := observe(&cfg)
		for values := range slices.Chunk(numbers(480), 60) {
			_, end := startOn(t, q, cfg)
			publish(q, time.Millisecond, values)
			require.NoError(t, end())
			if len(q.Messages("R")) < 190 {
				assert.Empty(t, seen.values(consumer.RunningEarly))
			}
		}
		_, end := startOn(t, q, cfg)
		time.Sleep(2 * time.Hour)
		assert.ElementsMatch(t, numbers(480), seen.values(consumer.Handled))
		require.NoError(t, end())
	})
}

func TestAShutdownDoesNotWaitForRoomInARetryTopic(t *testing.T) {
	onEachLossyBroker(t, func(t *testing.T, q *memory.Queues) {
		_, end := startOn(t, q, config(answering(errA).handle, retryIn("R", time.Hour)))
		publish(q, time.Millisecond, numbers(300))
		began := time.Now()
		require.NoError(t, end())
		assert.Less(t, time.Since(began), time.Second)
		assert.ElementsMatch(t, numbers(300), valuesOf(slices.Concat(q.Messages("R"), q.Messages("T"))))
	})
}

func TestManyBadCopiesDoNotSlowEarlyCallsUntilTheSourceOverflows(t *testing.T) {
	onEachLossyBroker(t, func(t *testing.T, q *memory.Queues) {
		letters := memory.New()
		cfg := config(func(ctx context.Context, m broker.Message) error {
			if number(m.Value)%20 == 0 {
				return errA
			}
			return failsOnce(ctx, m)
		}, retryIn("R", 15*time.Second), move("D").Via(letters))
		seen := observe(&cfg)
		_, end := startOn(t, q, cfg)
		publish(q, time.Millisecond, numbers(1200))
		time.Sleep(time.Minute)
		assert.ElementsMatch(t, numbers(1200), append(seen.values(consumer.Handled), valuesOf(letters.Messages("D"))...))
		require.NoError(t, end())
	})
}

func TestEarlyCallsThatAreThrottledArePacedToo(t *testing.T) {
	onEachLossyBroker(t, func(t *testing.T, q *memory.Queues) {
		cfg := config(func(ctx context.Context, m broker.Message) error {
			return cmp.Or(failsOnce(ctx, m), errorpolicy.Throttled(10*time.Millisecond, errB))
		}, retryIn("R", time.Hour))
		seen := observe(&cfg)
		_, end := startOn(t, q, cfg)
		publish(q, time.Millisecond, numbers(250))
		time.Sleep(time.Minute)
		assert.Less(t, len(seen.values(consumer.Excused)), 60)
		require.NoError(t, end())
	})
}

func TestRestartsInAnOutageDoNotAddToAFullRetryTopic(t *testing.T) {
	onEachLossyBroker(t, func(t *testing.T, q *memory.Queues) {
		cfg := config(func(context.Context, broker.Message) error { return errA }, retryIn("R", time.Hour))
		_, end := startOn(t, q, cfg)
		publish(q, time.Millisecond, numbers(300))
		for range 15 {
			require.NoError(t, end())
			_, end = startOn(t, q, cfg)
			time.Sleep(2 * time.Second)
		}
		require.NoError(t, end())
		assert.Len(t, q.Messages("R"), 190)
		assert.ElementsMatch(t, numbers(300), valuesOf(slices.Concat(q.Messages("R"), q.Messages("T"))))
	})
}

func TestALostConnectionDoesNotStallMovesToARetryTopicWithRoom(t *testing.T) {
	onEachLossyBroker(t, func(t *testing.T, q *memory.Queues) {
		cfg := config(failsOnce, retryIn("R", time.Hour))
		_, end := startOn(t, q, cfg)
		publish(q, time.Millisecond, numbers(3))
		require.NoError(t, end())
		_, end = startOn(t, q, cfg)
		q.FailWrites(func(broker.Message) error { time.Sleep(5 * time.Millisecond); return nil })
		publish(q, time.Millisecond, []string{"3"})
		q.Cut()
		publish(q, 100*time.Millisecond, numbers(50)[4:])
		assert.Empty(t, q.Messages("T"))
		require.NoError(t, end())
	})
}

func TestACopyWhoseConfirmationIsLostIsCountedTwice(t *testing.T) {
	onEachLossyBroker(t, func(t *testing.T, q *memory.Queues) {
		var writes atomic.Int64
		q.FailWrites(func(m broker.Message) error {
			if n := writes.Add(1); n < 180 && n%5 == 0 {
				q.Append(m.Topic, m)
				return errB
			}
			return nil
		})
		cfg := config(failsOnce, retryIn("R", time.Hour))
		seen := observe(&cfg)
		_, end := startOn(t, q, cfg)
		publish(q, 10*time.Millisecond, numbers(400))
		time.Sleep(2 * time.Hour)
		assert.Subset(t, seen.values(consumer.Handled), numbers(400))
		require.NoError(t, end())
	})
}

// Each seed draws a broker, a chain with two retry topics that lead to each other, and
// restarts and lost connections.
func TestNoRetryTopicOverflowsOrStalls(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			inBubble(t, func(t *testing.T) { overflowTrial(t, rand.New(rand.NewPCG(seed, 0))) })
		})
	}
}

func overflowTrial(t *testing.T, r *rand.Rand) {
	t.Helper()
	const messages = 300
	q := &memory.Queues{Window: []int{1, 5, 40}[r.IntN(3)], QueueLimit: 80, InOrder: true, WaitsForAll: r.IntN(2) == 0}
	failures, earlyCallsFail := make([]int, messages), r.IntN(3) == 0
	for i := range failures {
		failures[i] = r.IntN(7)
	}
	handle := func(ctx context.Context, m broker.Message) error {
		n := number(m.Value)
		due, _ := time.Parse(time.RFC3339Nano, m.Headers.Get(broker.HeaderRetryAt))
		if err := sleep(ctx, time.Duration(n%3)*time.Millisecond); err != nil {
			return err
		}
		if m.Attempt() <= failures[n] || earlyCallsFail && time.Now().Before(due) {
			return []error{errA, errB}[(n+m.Attempt()/2)%2]
		}
		return nil
	}
	letters := memory.New()
	cfg := config(handle,
		retryIn("R1", time.Minute).ApplyTo(is(errA)).MaxFailedAttempts(2).OutOfOrder(),
		retryIn("R2", 10*time.Second).ApplyTo(is(errB)).MaxFailedAttempts(3).OutOfOrder(),
		move("D").Via(letters))
	cfg.Order, cfg.MaxBufferedBytes = consumer.Order(r.IntN(3)), []int{0, 32 << 10}[r.IntN(2)]
	if r.IntN(3) == 0 {
		cfg.Handler, cfg.Batch.Handler = nil, func(ctx context.Context, batch []broker.Message) error {
			for _, m := range batch {
				if err := handle(ctx, m); err != nil {
					return err
				}
			}
			return nil
		}
	}
	seen := observe(&cfg)

	_, end := startOn(t, q, cfg)
	deadline := time.Now().Add(3 * time.Hour)
	wait := func(until func() bool) {
		for !until() {
			require.True(t, time.Now().Before(deadline), "stalled with %d in T, %d in R1 and %d in R2", len(q.Messages("T")), len(q.Messages("R1")), len(q.Messages("R2")))
			time.Sleep(time.Second)
		}
	}
	for _, v := range numbers(messages) {
		wait(func() bool { return len(q.Messages("T")) < q.QueueLimit })
		publish(q, time.Duration(r.IntN(5))*time.Millisecond, []string{v})
		switch r.IntN(100) {
		case 0:
			q.Cut()
		case 1:
			require.NoError(t, end())
			_, end = startOn(t, q, cfg)
		}
	}
	wait(func() bool { return len(q.Messages("T"))+len(q.Messages("R1"))+len(q.Messages("R2")) == 0 })
	require.NoError(t, end())

	finished := make(map[string]bool)
	for _, v := range slices.Concat(seen.values(consumer.Handled), valuesOf(letters.Messages("D"))) {
		finished[v] = true
	}
	assert.ElementsMatch(t, numbers(messages), slices.Collect(maps.Keys(finished)))
}

func TestAWindowThatStaysFullIsReported(t *testing.T) {
	causes := map[string]func(m broker.Message) (took time.Duration, err error){
		"a retry waits in place": func(m broker.Message) (time.Duration, error) {
			if string(m.Value) == "0" && m.Attempt() == 1 {
				return 0, errA
			}
			return 0, nil
		},
		"the handler is slow": func(broker.Message) (time.Duration, error) { return 150 * time.Millisecond, nil },
	}
	for name, cause := range causes {
		t.Run(name, func(t *testing.T) {
			onEachLossyBroker(t, func(t *testing.T, q *memory.Queues) {
				cfg := config(func(_ context.Context, m broker.Message) error {
					took, err := cause(m)
					time.Sleep(took)
					return err
				}, retry(1).Backoff(fixed(15*time.Second)))
				cfg.Order, cfg.Concurrency = consumer.ByKey, 1
				seen := observe(&cfg)
				c, end := startOn(t, q, cfg)
				publish(q, 50*time.Millisecond, numbers(150))
				assert.Len(t, seen.messages(consumer.WindowFull), 1)
				assert.True(t, healthOf(t, c).Degraded)

				time.Sleep(30 * time.Second)
				assert.Len(t, seen.messages(consumer.WindowFull), 1)
				assert.False(t, healthOf(t, c).Degraded)
				require.NoError(t, end())
			})
		})
	}
}

func TestAShortWaitInPlaceIsReportedOnlyIfTheQueueFillsMeanwhile(t *testing.T) {
	for step, reports := range map[time.Duration]int{5 * time.Millisecond: 1, 100 * time.Millisecond: 0} {
		inBubble(t, func(t *testing.T) {
			q := likeHiveMQ()
			values := numbers(int(5 * time.Second / step))
			cfg := config(func(ctx context.Context, m broker.Message) error {
				if number(m.Value) == len(values)/2 {
					return failsOnce(ctx, m)
				}
				return nil
			}, retry(1).Backoff(fixed(1800*time.Millisecond)))
			seen := observe(&cfg)
			_, end := startOn(t, q, cfg)
			publish(q, step, values)
			assert.Len(t, seen.messages(consumer.WindowFull), reports)
			require.NoError(t, end())
		})
	}
}

func TestAHeldCopyThatKeepsOthersBackIsReported(t *testing.T) {
	onEachLossyBroker(t, func(t *testing.T, q *memory.Queues) {
		cfg := config(answering(errA).handle, retryIn("R", time.Minute), stop().HoldLane())
		seen := observe(&cfg)
		_, end := startOn(t, q, cfg)
		publish(q, time.Second, numbers(50))
		assert.Empty(t, seen.messages(consumer.WindowFull), "none is due")
		time.Sleep(time.Minute)
		require.Len(t, seen.messages(consumer.WindowFull), 1)
		assert.Equal(t, "R", seen.messages(consumer.WindowFull)[0].Topic)
		require.NoError(t, end())
	})
}

func TestAWindowIsNotReportedIfTheConsumerKeepsUpOrTheBrokerDropsNothing(t *testing.T) {
	onEachLossyBroker(t, func(t *testing.T, q *memory.Queues) {
		run := func(took time.Duration) {
			cfg := config(func(ctx context.Context, _ broker.Message) error { return sleep(ctx, took) })
			seen := observe(&cfg)
			_, end := startOn(t, q, cfg)
			publish(q, 10*time.Millisecond, numbers(1000))
			assert.Empty(t, seen.messages(consumer.WindowFull))
			require.NoError(t, end())
		}
		run(10 * time.Millisecond)
		q.QueueLimit = 0
		run(time.Second)
	})
}

func TestABatchDoesNotWaitForMessagesThatTheWindowHoldsBack(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		q := likeHiveMQ()
		cfg := config(nil)
		cfg.Batch.Handler = func(ctx context.Context, _ []broker.Message) error { return sleep(ctx, 3*time.Millisecond) }
		seen := observe(&cfg)
		_, end := startOn(t, q, cfg)
		publish(q, time.Millisecond, numbers(2000))
		time.Sleep(20 * time.Millisecond)
		assert.Equal(t, numbers(2000), seen.values(consumer.Handled))
		require.NoError(t, end())
	})
}

func TestSettledMessagesCountAgainstTheWindowOfABatchUntilTheyAreAcknowledged(t *testing.T) {
	inBubble(t, func(t *testing.T) {
		q := &memory.Queues{Window: 10, InOrder: true}
		cfg := config(nil, retry(1).Backoff(fixed(time.Hour)))
		cfg.Order, cfg.Batch.MaxWait = consumer.ByKey, time.Minute
		cfg.Batch.Handler = func(_ context.Context, batch []broker.Message) error {
			if string(batch[0].Value) == "0" {
				return errA
			}
			return nil
		}
		seen := observe(&cfg)
		_, end := startOn(t, q, cfg)
		publish(q, time.Millisecond, numbers(7))
		time.Sleep(2 * time.Minute)
		publish(q, time.Millisecond, numbers(20)[7:])
		assert.ElementsMatch(t, numbers(10)[1:], seen.values(consumer.Handled))
		require.NoError(t, end())
	})
}

// asked is a broker that notes the request of its consumer.
type asked struct {
	broker.Broker
	request broker.Request
}

func (a *asked) Subscribe(ctx context.Context, req broker.Request) (broker.Subscription, error) {
	a.request = req
	return a.Broker.Subscribe(ctx, req)
}

func TestTheBrokerIsToldHowLongAMessageCanWaitInPlace(t *testing.T) {
	const forever = time.Duration(math.MaxInt64)
	custom := errorpolicy.BackoffFunc(func(int) time.Duration { return 0 })
	for want, policies := range map[time.Duration][][]errorpolicy.Policy{
		0:                      {{move("D")}, {retryIn("R", time.Hour)}, {retry(5).Backoff(fixed(0))}},
		700 * time.Millisecond: {{retry(3)}},
		9 * time.Second:        {{retry(2).Backoff(fixed(3 * time.Second)), retry(2).Backoff(errorpolicy.Linear(time.Second, time.Minute))}},
		time.Minute:            {{errorpolicy.Retry().Within(time.Minute)}, {retry(60_000).Backoff(fixed(time.Millisecond))}},
		forever: {
			{errorpolicy.Retry().Backoff(fixed(0))}, {retry(1).Backoff(custom)}, {retry(1), stop().HoldLane()},
			{retry(math.MaxInt).Backoff(fixed(time.Hour)), retry(3)},
		},
	} {
		for _, p := range policies {
			inBubble(t, func(t *testing.T) {
				b := &asked{Broker: new(memory.Queues)}
				_, end := startOn(t, b, config(failsOnce, p...))
				require.NoError(t, end())
				assert.Equal(t, want, b.request.InPlaceWait, "%v", chain(p...))
			})
		}
	}
}
