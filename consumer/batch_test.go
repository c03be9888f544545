package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/consumer/consumertest"
	"github.com/mulligan/mulligan/errorpolicy"
)

// sink is a batch handler that notes its calls, and what they wrote.
type sink struct {
	answer func(s *sink, batch []broker.Message) error

	mu      sync.Mutex
	calls   [][]string
	written []string
}

func (s *sink) handle(_ context.Context, batch []broker.Message) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls = append(s.calls, valuesOf(batch))
	if s.answer != nil {
		if err := s.answer(s, batch); err != nil {
			return err
		}
	}
	s.written = append(s.written, valuesOf(batch)...)
	return nil
}

func (s *sink) sizes() (all []int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.calls {
		all = append(all, len(c))
	}
	return all
}

func (s *sink) config(order consumer.Order, policies ...errorpolicy.Policy) consumer.Config {
	cfg := config(nil, policies...)
	cfg.Batch.Handler, cfg.Order = s.handle, order
	return cfg
}

// refusing writes nothing if the batch has the bad value, and fails as told.
func refusing(bad string, how func(broker.Message) error) *sink {
	return &sink{answer: func(_ *sink, batch []broker.Message) error {
		if i := slices.Index(valuesOf(batch), bad); i >= 0 {
			return how(batch[i])
		}
		return nil
	}}
}

func plainly(broker.Message) error { return errA }

// partly writes all that bad does not name.
func partly(bad func(broker.Message) bool) *sink {
	return &sink{answer: func(s *sink, batch []broker.Message) error {
		var failed consumer.Failures
		var good []string
		for _, m := range batch {
			if bad(m) {
				failed.Add(m, errA)
			} else {
				good = append(good, string(m.Value))
			}
		}
		if len(good) < len(batch) {
			s.written = append(s.written, good...)
		}
		return failed.OthersDone()
	}}
}

func TestABatchClosesByCountBytesOrTime(t *testing.T) {
	inEachOrder(t, func(t *testing.T, order consumer.Order) {
		for _, limits := range []consumer.Batch{{MaxMessages: 4}, {MaxBytes: 9}} {
			s := new(sink)
			cfg := s.config(order)
			limits.Handler, limits.MaxWait = s.handle, time.Minute
			cfg.Batch, cfg.Concurrency = limits, 1
			consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
				k.Broker.Append("T", keyed(9, 9)...)
				k.Advance(59 * time.Second)
				k.Broker.Append("T", message("x", "x"))
				k.Advance(0)
				assert.Equal(t, []int{4, 4}, s.sizes())
				k.Advance(time.Second)
				assert.Equal(t, []int{4, 4, 2}, s.sizes())
				k.Settle()
				assert.Len(t, k.Events(consumer.Handled), 10)
			})
		}
	})
}

func TestUniqueKeysKeepsOrderAndWaitsForNothing(t *testing.T) {
	inEachOrder(t, func(t *testing.T, order consumer.Order) {
		s := &sink{answer: func(_ *sink, batch []broker.Message) error {
			keys := make(map[string]bool)
			for _, m := range batch {
				keys[string(m.Key)] = true
			}
			assert.Len(t, keys, len(batch))
			return nil
		}}
		cfg := s.config(order)
		cfg.Batch.UniqueKeys, cfg.Concurrency = true, 1
		consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
			k.Broker.Append("T", keyed(100, 5)...)
			k.Advance(100 * time.Millisecond)
			assert.Equal(t, numbers(100), s.written)
			assert.Len(t, s.sizes(), 20)
		})
	})
}

func TestARejectedMessageAloneIsDeadLettered(t *testing.T) {
	inEachOrder(t, func(t *testing.T, order consumer.Order) {
		for bad, partitions := range map[string]int{"5": 1, "0": 3} {
			s := refusing(bad, func(m broker.Message) error { return consumer.Reject(m, errA) })
			consumertest.Run(t, s.config(order, retry(1), move("D")), func(t *testing.T, k *kit) {
				k.Broker.CreateTopic("T", partitions)
				k.Send("T", numbers(10)...)
				k.Settle()
				assert.ElementsMatch(t, slices.DeleteFunc(numbers(10), func(v string) bool { return v == bad }), s.written)
				assert.Equal(t, []string{bad}, valuesOf(k.Broker.Messages("D")))
				assert.Equal(t, []string{"2"}, headersOf(k.Broker.Messages("D"), "x-failed-attempts"))
				assert.Zero(t, k.Broker.Lag("test", "T"))
			})
		}
	})
}

func TestOneBadMessageInAThousandIsIsolatedInAtMost21Calls(t *testing.T) {
	inEachOrder(t, func(t *testing.T, order consumer.Order) {
		for _, bad := range []int{0, 1, 333, 499, 500, 768, 999} {
			s := refusing(strconv.Itoa(bad), plainly)
			consumertest.Run(t, s.config(order, move("D")), func(t *testing.T, k *kit) {
				k.Broker.Append("T", keyed(1000, 37)...)
				k.Advance(0)
				assert.LessOrEqual(t, len(s.sizes()), 21)
				assert.Len(t, s.written, 999, "and with no wait")
				assert.Equal(t, []string{"1"}, headersOf(k.Broker.Messages("D"), "x-failed-attempts"))
				if order == consumer.ByPartition {
					assert.Equal(t, slices.Delete(numbers(1000), bad, bad+1), s.written)
				}
			})
		}
	})
}

func TestThoseBehindAFailedMessageRunAfterIt(t *testing.T) {
	for order, want := range map[consumer.Order][][]string{
		consumer.ByPartition: {{"1"}, {"2", "3", "4", "5"}},
		consumer.ByKey:       {{"1"}, {"3", "5"}},
		consumer.Unordered:   {{"1"}},
	} {
		s := partly(func(m broker.Message) bool { return m.Offset == 1 && m.Attempt() == 1 })
		consumertest.Run(t, s.config(order, retry(1).Backoff(fixed(time.Hour))), func(t *testing.T, k *kit) {
			k.Broker.Append("T", keyed(6, 2)...)
			k.Advance(time.Minute)
			assert.Len(t, s.sizes(), 1)
			assert.EqualValues(t, 1, k.Committed("T", 0))
			k.Settle()
			assert.Equal(t, want, s.calls[1:])
		})
	}
}

func TestAVerdictThatIsWrappedOrEmptyMeansNothingWasDone(t *testing.T) {
	for name, how := range map[string]func(broker.Message) error{
		"joined": func(m broker.Message) error {
			var failed consumer.Failures
			failed.Add(m, errA)
			return errors.Join(failed.OthersDone(), errors.New("commit failed"))
		},
		"empty":  func(m broker.Message) error { return consumer.Reject(m, nil) },
		"panic":  func(broker.Message) error { panic("bad") },
		"Goexit": func(broker.Message) error { runtime.Goexit(); return nil },
	} {
		t.Run(name, func(t *testing.T) {
			s := refusing("2", how)
			consumertest.Run(t, s.config(consumer.ByPartition, move("D")), func(t *testing.T, k *kit) {
				k.Send("T", numbers(5)...)
				k.Settle()
				assert.Equal(t, []string{"0", "1", "3", "4"}, s.written)
				assert.Equal(t, []string{"2"}, valuesOf(k.Broker.Messages("D")))
			})
		})
	}
}

func TestBlamingAStrangerStopsWithNothingSettled(t *testing.T) {
	s := refusing("0", func(broker.Message) error {
		var failed consumer.Failures
		failed.Add(broker.Message{}, errA)
		return failed.OthersDone()
	})
	consumertest.Run(t, s.config(consumer.Unordered, skip()), func(t *testing.T, k *kit) {
		k.Send("T", numbers(5)...)
		k.Settle()
		assert.ErrorContains(t, k.Err(), "not in it")
		assert.EqualValues(t, 0, k.Committed("T", 0))
	})
}

func TestAWholeBatchErrorIsRetriedWholeAtNoCost(t *testing.T) {
	s := &sink{answer: func(s *sink, _ []broker.Message) error {
		if len(s.calls) <= 5 {
			return fmt.Errorf("tx: %w", errB)
		}
		return nil
	}}
	cfg := s.config(consumer.ByKey, move("D"))
	cfg.Batch.RetryWhole = []errorpolicy.Matcher{is(errB)}
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		k.Broker.Append("T", keyed(10, 3)...)
		k.Settle()
		assert.Equal(t, slices.Repeat([]int{10}, 6), s.sizes())
		assert.Empty(t, k.Decisions())
		assert.Greater(t, k.Events(consumer.Handled)[0].At, 700*time.Millisecond)
	})
}

func TestAnOutageThatFailsEveryBatchIsPaced(t *testing.T) {
	inEachOrder(t, func(t *testing.T, order consumer.Order) {
		var over time.Time
		s := &sink{answer: func(*sink, []broker.Message) error {
			if time.Now().Before(over) {
				return errA
			}
			return nil
		}}
		consumertest.Run(t, s.config(order, move("D")), func(t *testing.T, k *kit) {
			over = time.Now().Add(time.Minute)
			k.Broker.Append("T", keyed(1000, 37)...)
			k.Advance(time.Second)
			assert.Less(t, len(s.sizes()), 30)
			k.Advance(58 * time.Second)
			assert.Less(t, len(s.sizes()), 250)
			k.Settle()
			assert.ElementsMatch(t, numbers(1000), append(s.written, valuesOf(k.Broker.Messages("D"))...))
		})
	})
}

func TestManyFailuresInOneLaneCostLinearWork(t *testing.T) {
	s := partly(func(broker.Message) bool { return true })
	consumertest.Run(t, s.config(consumer.ByPartition, skip()), func(t *testing.T, k *kit) {
		k.Send("T", numbers(2000)...)
		k.Settle()
		given := 0
		for _, n := range s.sizes() {
			given += n
		}
		assert.Less(t, given, 3*2000)
	})
}

func TestAMessageThatCannotBeDecodedNeverReachesTheBatch(t *testing.T) {
	inEachOrder(t, func(t *testing.T, order consumer.Order) {
		var got []int
		cfg := config(nil, retry(3), move("D"))
		cfg.Order, cfg.Concurrency = order, 1
		cfg.Batch.Handler = consumer.JSONBatch(func(_ context.Context, batch []broker.Message, values []int) error {
			assert.Len(t, values, len(batch))
			got = append(got, values...)
			return nil
		})
		consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
			k.Send("T", "1", "{", "2", "}", "3")
			k.Settle()
			assert.Equal(t, []int{1, 2, 3}, got)
			assert.Equal(t, []string{"{", "}"}, valuesOf(k.Broker.Messages("D")))
			assert.Equal(t, []string{"1", "1"}, headersOf(k.Broker.Messages("D"), "x-failed-attempts"))
		})
	})
}

func TestCopiesFromASharedRetryTopicAreBatchedByRouteWhenDue(t *testing.T) {
	first := func(m broker.Message) bool { return m.Attempt() == 1 }
	a, b := partly(first), partly(first)
	cfg := a.config(consumer.Unordered, retryIn("R", time.Hour))
	cfg.Routes = []consumer.Route{{Topics: []string{"U"}, Batch: consumer.Batch{Handler: b.handle}, OnError: cfg.OnError}}
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		k.Send("T", "a", "a", "a")
		k.Send("U", "b", "b")
		k.Settle()
		assert.Equal(t, [][]string{{"a", "a", "a"}, {"a", "a", "a"}}, a.calls)
		assert.Equal(t, [][]string{{"b", "b"}, {"b", "b"}}, b.calls)
		assert.Greater(t, k.Events(consumer.Handled)[0].At, time.Hour)
	})
}

func TestADrainCommitsARunningBatchAndLeavesAFormingOne(t *testing.T) {
	cfg := config(nil)
	cfg.Order, cfg.Batch = consumer.Unordered, consumer.Batch{MaxMessages: 3, MaxWait: time.Hour,
		Handler: func(ctx context.Context, _ []broker.Message) error { return sleep(ctx, time.Second) }}
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		k.Send("T", numbers(5)...)
		require.NoError(t, k.Shutdown())
		assert.EqualValues(t, 3, k.Committed("T", 0))
	})
}

func TestABatchLargerThanTheBudgetIsCutShort(t *testing.T) {
	inEachOrder(t, func(t *testing.T, order consumer.Order) {
		s := new(sink)
		cfg := s.config(order)
		cfg.MaxBufferedBytes, cfg.Batch.MaxWait = 64<<10, time.Hour
		consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
			k.Broker.Append("T", bulky(500, 1000, strconv.Itoa)...)
			k.Advance(time.Minute)
			assert.Greater(t, len(k.Events(consumer.Handled)), 450)
		})
	})
}

func TestAPartitionReadsOnAfterARunOfBadMessages(t *testing.T) {
	inEachOrder(t, func(t *testing.T, order consumer.Order) {
		s := refusing("bad", plainly)
		consumertest.Run(t, s.config(order, move("D")), func(t *testing.T, k *kit) {
			for _, value := range []string{"bad", "bad", "bad", "bad", "good"} {
				k.Send("T", value)
				k.Advance(2 * time.Second)
			}
			assert.Equal(t, []string{"good"}, s.written)
		})
	})
}

func TestAWholeBatchWaitsAsItsErrorSays(t *testing.T) {
	for _, whole := range [][]errorpolicy.Matcher{nil, {is(errA)}} {
		s := refusing("0", func(broker.Message) error { return errorpolicy.After(time.Minute, errA) })
		cfg := s.config(consumer.Unordered, retry(1))
		cfg.Batch.RetryWhole = whole
		consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
			k.Send("T", numbers(100)...)
			k.Advance(90 * time.Second)
			assert.Len(t, s.sizes(), 2)
		})
	}
}

func TestAnOutageThatTheHandlerReportsForEachMessageIsPaced(t *testing.T) {
	inEachOrder(t, func(t *testing.T, order consumer.Order) {
		s := partly(func(broker.Message) bool { return true })
		consumertest.Run(t, s.config(order, errorpolicy.Retry()), func(t *testing.T, k *kit) {
			k.Broker.Append("T", keyed(3000, 3000)...)
			k.Advance(10 * time.Second)
			assert.Less(t, len(s.sizes()), 100)
		})
	})
}
