package integration_test

import (
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/errorpolicy"
)

func TestByKeyKeepsEachKeyInOrderThroughRetries(t *testing.T) {
	s := newScene(t)
	orders := s.topic("orders", 1)
	records := numbered(0, 1000, 1)
	var want, got [2][]int64
	for i, r := range records {
		key := i / 3 % 2
		r.Key, want[key] = []byte{byte(key)}, append(want[key], int64(i))
	}
	s.produce(orders, records...)
	var running [2]atomic.Int32
	h := s.handler(func(c call) error {
		key := c.Key[0]
		assert.EqualValues(t, 1, running[key].Add(1), "calls at once for one key")
		defer running[key].Add(-1)
		runtime.Gosched()
		if c.Offset%10 == 0 && c.nth == 1 {
			return errDeclined
		}
		got[key] = append(got[key], c.Offset)
		return nil
	})

	m := s.startWith(consumer.Config{
		Topics: []string{orders}, Handler: h.handle, Order: consumer.ByKey, Concurrency: 8,
		OnError: errorpolicy.Chain(errorpolicy.Retry().Backoff(errorpolicy.Fixed(time.Millisecond))),
	})
	s.awaitCommit(orders, 1000)
	m.stop()

	assert.Equal(t, want, got)
}

func TestSuccessJustAfterTheExecutionTimeoutCounts(t *testing.T) {
	s := newScene(t)
	orders := s.topic("orders", 1)
	s.send(orders, "m0")
	h := s.handler(func(c call) error {
		<-c.ctx.Done()
		return nil
	})

	m := s.startWith(consumer.Config{
		Topics: []string{orders}, Handler: h.handle, OnError: errorpolicy.Chain(retry(3)), ExecutionTimeout: 50 * time.Millisecond,
	})
	s.awaitCommit(orders, 1)
	m.stop()

	assert.Len(t, h.calls(), 1)
}

func TestAWaitingRetryHoldsOnlyItsOwnPartition(t *testing.T) {
	s := newScene(t)
	orders := s.topic("orders", 6)
	s.produce(orders, numbered(0, 6, 6)...)
	h := s.failing("m0")
	m := s.start(orders, h, errorpolicy.Retry().Backoff(errorpolicy.Fixed(time.Hour)))
	h.awaitCalls(6)

	s.produce(orders, numbered(6, 600, 6)...)
	h.awaitCalls(1 + 500)
	m.stop()

	var want []string
	for i := range 600 {
		if i%6 != 0 {
			want = append(want, fmt.Sprint("m", i))
		}
	}
	assert.ElementsMatch(t, want, h.handled())
	s.assertCommit(orders, 0)
}
