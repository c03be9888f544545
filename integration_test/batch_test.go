package integration_test

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/errorpolicy"
)

// table is a batch handler that writes all of a batch, or nothing if check fails.
type table struct {
	tally
	check func([]broker.Message) error
	calls atomic.Int64
	first atomic.Int64 // the size of the first call
}

func (b *table) write(_ context.Context, batch []broker.Message) error {
	if b.calls.Add(1) == 1 {
		b.first.Store(int64(len(batch)))
	}
	if err := b.check(batch); err != nil {
		return err
	}
	for _, m := range batch {
		b.add(m.Value)
	}
	return nil
}

// inBatchesOf waits until a batch is full, so that its size does not depend on timing.
func (b *table) inBatchesOf(n int) consumer.Batch {
	return consumer.Batch{Handler: b.write, MaxMessages: n, MaxWait: time.Hour}
}

// find returns the index of the first message with one of these numbers, or -1.
func find(batch []broker.Message, wanted ...int) int {
	return slices.IndexFunc(batch, func(m broker.Message) bool { return slices.Contains(wanted, numberOf(m.Value)) })
}

func TestSplittingIsolatesOneInAThousandWithin21Calls(t *testing.T) {
	inEveryOrder(t, func(t *testing.T, s *scene, order consumer.Order) {
		orders, dead := s.topic("orders", 1), s.topic("dead", 1)
		bad := []int{0, 1617, 2999} // the first, one inside and the last of a batch
		db := &table{check: func(batch []broker.Message) error { return declineIf(find(batch, bad...) >= 0) }}
		s.startWith(consumer.Config{
			Topics: []string{orders}, Order: order, Batch: db.inBatchesOf(1000),
			OnError: errorpolicy.Chain(errorpolicy.MoveMessage(dead)),
		})

		for i, n := range bad {
			s.produce(orders, serials(1000*i, 1000*(i+1), 100, 1)...)
			s.awaitNoLag(orders)
			calls := db.calls.Swap(0)
			assert.EqualValues(t, 1000, db.first.Load())
			assert.LessOrEqual(t, calls, int64(21))
			t.Logf("number %d of its batch: %d calls", n%1000, calls)
		}

		assert.Equal(t, bad, s.readNumbers(dead))
		assertOnceEach(t, 3000, db.numbers(), bad)
		for _, letter := range s.read(dead) {
			assert.Equal(t, "1", header(letter, "x-failed-attempts"), "splitting spends no attempt")
		}
	})
}

func TestARejectedMessageIsDeadLetteredAndTheRestOfItsBatchIsWritten(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		partitions int
		bad        []int
	}{
		"in the middle":          {1, []int{5}},
		"first":                  {1, []int{0}},
		"first, on 3 partitions": {3, []int{0, 1, 2}},
		"one of 3 partitions":    {3, []int{16}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			orders, dead, total := s.topic("orders", tc.partitions), s.topic("dead", 1), 10*tc.partitions
			s.produce(orders, serials(0, total, total, tc.partitions)...)
			db := &table{check: func(batch []broker.Message) error {
				if i := find(batch, tc.bad...); i >= 0 {
					return consumer.Reject(batch[i], errDeclined)
				}
				return nil
			}}

			s.startWith(consumer.Config{Topics: []string{orders}, Batch: db.inBatchesOf(10), OnError: errorpolicy.Chain(errorpolicy.MoveMessage(dead))})
			s.awaitNoLag(orders)

			s.assertCommit(orders, 10)
			assert.ElementsMatch(t, tc.bad, s.readNumbers(dead))
			assertOnceEach(t, total, db.numbers(), tc.bad)
			assertKeysInOrder(t, tc.partitions, db.numbers())
		})
	}
}

func TestOnlyTheFailedOfABatchGoThroughARetryTopic(t *testing.T) {
	const total, once, always = 100, 17, 60
	s := newScene(t)
	orders, later, dead := s.topic("orders", 2), s.topic("later", 1), s.topic("dead", 1)
	s.produce(orders, serials(0, total, total, 2)...)
	var done tally
	write := func(_ context.Context, batch []broker.Message) error {
		var failures consumer.Failures
		for _, m := range batch {
			if n := numberOf(m.Value); n == always || n == once && m.Attempt() == 1 {
				failures.Add(m, errDeclined)
			} else {
				done.add(m.Value)
			}
		}
		return failures.OthersDone()
	}

	s.startWith(consumer.Config{
		Topics: []string{orders}, Order: consumer.Unordered, Batch: consumer.Batch{Handler: write},
		OnError: errorpolicy.Chain(
			errorpolicy.MoveMessage(later).MaxFailedAttempts(2).RetryAfter(errorpolicy.Fixed(50*time.Millisecond)),
			errorpolicy.MoveMessage(dead),
		),
	})
	s.awaitNoLag(orders, later)

	assert.ElementsMatch(t, []int{once, always, always}, s.readNumbers(later))
	assert.Equal(t, "3", header(s.only(dead), "x-failed-attempts"))
	assertOnceEach(t, total, done.numbers(), []int{always})
}

func TestAValueThatIsNotJSONNeverReachesABatch(t *testing.T) {
	s := newScene(t)
	orders, dead := s.topic("orders", 1), s.topic("dead", 1)
	s.send(orders, "1", "\xff\xfe\x00", "3")
	var sum atomic.Int64
	add := func(_ context.Context, _ []broker.Message, amounts []int64) error {
		for _, amount := range amounts {
			sum.Add(amount)
		}
		return nil
	}

	s.startWith(consumer.Config{
		Topics: []string{orders}, Batch: consumer.Batch{Handler: consumer.JSONBatch(add)},
		OnError: errorpolicy.Chain(retry(3), errorpolicy.MoveMessage(dead)),
	})
	s.awaitCommit(orders, 3)

	assert.EqualValues(t, 4, sum.Load())
	assert.Equal(t, "\xff\xfe\x00", string(s.only(dead).Value))
}

func TestAnOutageThatFailsEveryBatchCostsFewCalls(t *testing.T) {
	slow(t)
	inEveryOrder(t, func(t *testing.T, s *scene, order consumer.Order) {
		const total, keys = 3000, 100
		orders := s.topic("orders", 1)
		s.produce(orders, serials(0, total, keys, 1)...)
		server := &database{nth: 1, downFor: 5 * time.Second}
		db := &table{check: func([]broker.Message) error { return server.call() }}

		s.startWith(consumer.Config{
			Topics: []string{orders}, Order: order, Batch: consumer.Batch{Handler: db.write},
			OnError: errorpolicy.Chain(errorpolicy.Retry()),
		})
		s.awaitCommit(orders, total)

		assert.Less(t, server.refused.Load(), int64(200), "splitting one batch to its end takes 1,999")
		assertOnceEach(t, total, db.numbers())
		if order != consumer.Unordered {
			assertKeysInOrder(t, keys, db.numbers())
		}
		t.Logf("%d calls in %v of outage, with 3 batches of 1,000", server.refused.Load(), server.downFor)
	})
}

func TestBatchesGoOnAfterARunOfBadMessagesAtTheEndOfTheLog(t *testing.T) {
	s := newScene(t)
	orders, dead := s.topic("orders", 1), s.topic("dead", 1)
	bad := []int{0, 1, 2, 3}
	db := &table{check: func(batch []broker.Message) error { return declineIf(find(batch, bad...) >= 0) }}
	s.startWith(consumer.Config{Topics: []string{orders}, Batch: db.inBatchesOf(1), OnError: errorpolicy.Chain(errorpolicy.MoveMessage(dead))})

	for n := range 5 {
		s.produce(orders, serials(n, n+1, 1, 1)...)
		s.awaitNoLag(orders)
	}

	assert.Equal(t, []int{4}, db.numbers())
	assert.Equal(t, bad, s.readNumbers(dead))
}

func TestBatchesKeepTheirOrderAndLoseNothingUnderRebalances(t *testing.T) {
	slow(t)
	inEveryOrder(t, func(t *testing.T, s *scene, order consumer.Order) {
		const rounds, perRound, keys, partitions = 10, 1000, 200, 4
		orders, dead := s.topic("orders", partitions), s.topic("dead", 1)
		isBad := func(n int) bool { return n%499 == 7 }
		var failedOnce sync.Map
		db := &table{check: func(batch []broker.Message) error {
			time.Sleep(5 * time.Millisecond) // the work, so that rebalances meet running batches
			for _, m := range batch {
				n := numberOf(m.Value)
				if isBad(n) {
					return errDeclined
				}
				if n%101 == 0 {
					if _, again := failedOnce.LoadOrStore(n, true); !again {
						return consumer.Reject(m, errDown)
					}
				}
			}
			return nil
		}}
		config := consumer.Config{
			Topics: []string{orders}, Order: order, Batch: consumer.Batch{Handler: db.write, MaxMessages: 100},
			OnError: errorpolicy.Chain(retry(2), errorpolicy.MoveMessage(dead)),
		}
		m := s.startWith(config)
		s.awaitMembers(1)

		for i := 0; i < rounds; i += 2 {
			s.produce(orders, serials(i*perRound, (i+1)*perRound, keys, partitions)...)
			s.visit(config, func() {
				before := db.count()
				s.produce(orders, serials((i+1)*perRound, (i+2)*perRound, keys, partitions)...)
				awaitCount(t, before+1, db.count)
			})
		}
		s.awaitNoLag(orders)
		m.stop()

		letters := s.readNumbers(dead)
		assert.Empty(t, slices.DeleteFunc(slices.Clone(letters), isBad), "dead-lettered although good")
		assertOnceEach(t, rounds*perRound, db.numbers(), letters)
		if order != consumer.Unordered {
			assertKeysInOrder(t, keys, db.numbers())
		}
		t.Logf("%d rebalances: %d written, %d dead letters, %d calls", rounds, db.count(), len(letters), db.calls.Load())
	})
}
