package integration_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/errorpolicy/breaker"
)

var errDown = errors.New("the database is down")

// database goes down for a time at its nth call.
type database struct {
	nth     int64
	downFor time.Duration

	calls, refused atomic.Int64
	back           atomic.Pointer[time.Time]
}

func (d *database) call() error {
	if d.calls.Add(1) == d.nth {
		back := time.Now().Add(d.downFor)
		d.back.Store(&back)
	}
	if back := d.back.Load(); back != nil && time.Now().Before(*back) {
		d.refused.Add(1)
		return errDown
	}
	return nil
}

func (d *database) isBack() bool {
	back := d.back.Load()
	return back != nil && time.Now().After(*back)
}

// newBreaker opens after five messages have failed with errDown. It probes more
// often than by default, so that it closes soon after an outage.
func newBreaker(t *testing.T) *breaker.Breaker {
	t.Helper()
	b, err := breaker.New(breaker.Config{
		Errors:  []errorpolicy.Matcher{errorpolicy.Is(errDown)},
		Backoff: errorpolicy.Exponential(time.Second, 5*time.Second),
	})
	require.NoError(t, err)
	return b
}

func TestAMinuteOfOutageDoesNotPourTheTopicIntoTheDeadLetters(t *testing.T) {
	slow(t)
	t.Parallel()
	const total, keys = 100_000, 1000
	const outlasting = 5 * time.Second // three such waits outlast the trip
	for name, tc := range map[string]struct {
		order                        consumer.Order
		partitions, visits, mostDead int
		backoff                      time.Duration
	}{
		"one lane":               {order: consumer.ByPartition, partitions: 1, backoff: 100 * time.Millisecond, mostDead: 4},
		"ByPartition":            {order: consumer.ByPartition, partitions: 8, backoff: outlasting},
		"ByKey":                  {order: consumer.ByKey, partitions: 4, backoff: outlasting},
		"Unordered":              {order: consumer.Unordered, partitions: 4, backoff: outlasting},
		"ByKey under rebalances": {order: consumer.ByKey, partitions: 4, backoff: outlasting, visits: 5},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			orders, dead := s.topic("orders", tc.partitions), s.topic("dead", 1)
			db, guard := &database{nth: total / 2, downFor: time.Minute}, newBreaker(t)
			var done tally
			var whileOpen atomic.Int64
			config := consumer.Config{
				Topics: []string{orders}, Order: tc.order, Breaker: guard,
				OnError: errorpolicy.Chain(
					errorpolicy.Retry().MaxFailedAttempts(3).Backoff(errorpolicy.Fixed(tc.backoff)),
					errorpolicy.MoveMessage(dead),
				),
				Handler: func(_ context.Context, m broker.Message) error {
					if guard.State().Open {
						whileOpen.Add(1)
					}
					if err := db.call(); err != nil {
						return err
					}
					done.add(m.Value)
					return nil
				},
			}
			// The last few come late, so that every partition has work in the outage
			// however unevenly they have run.
			s.produce(orders, serials(0, total-keys, keys, tc.partitions)...)
			m := s.startWith(config)
			awaitCount(t, total/2, func() int { return int(db.calls.Load()) })
			s.produce(orders, serials(total-keys, total, keys, tc.partitions)...)
			m.log.await("breaker open")

			for range tc.visits {
				probed := db.calls.Load()
				s.visit(config, func() {
					await(t, func() error { return unless(db.calls.Load() > probed || db.isBack(), "no probe") })
				})
			}
			<-time.After(time.Until(*db.back.Load()))
			awaitCount(t, total-tc.mostDead, done.count)
			s.awaitNoLag(orders)
			m.stop()

			letters := s.readNumbers(dead)
			assert.LessOrEqual(t, len(letters), tc.mostDead)
			assert.Less(t, whileOpen.Load(), int64(100))
			assert.False(t, guard.State().Open)
			assertOnceEach(t, total, done.numbers(), letters)
			if tc.order != consumer.Unordered {
				assertKeysInOrder(t, keys, done.numbers())
			}
			t.Logf("%d dead letters; %d calls started while it was open; %d failed in all", len(letters), whileOpen.Load(), db.refused.Load())
		})
	}
}
