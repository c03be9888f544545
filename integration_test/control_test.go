package integration_test

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/consumer/health"
	"github.com/mulligan/mulligan/errorpolicy"
)

// awaitStatus waits until the consumer has one partition, of which ok holds.
func (o *member) awaitStatus(ok func(consumer.PartitionStatus) bool) consumer.PartitionStatus {
	o.t.Helper()
	var status consumer.Status
	await(o.t, func() error {
		status = o.Status()
		return unless(status.Phase == consumer.Consuming && len(status.Partitions) == 1 && ok(status.Partitions[0]), "the status is %+v", status)
	})
	return status.Partitions[0]
}

// probe asks the health handler for "live" or "ready".
func (o *member) probe(what string) (code int, report health.Report) {
	o.t.Helper()
	answer := httptest.NewRecorder()
	health.Handler(o.Consumer).ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/health/"+what, nil))
	require.NoError(o.t, json.Unmarshal(answer.Body.Bytes(), &report))
	return answer.Code, report
}

func (o *member) assertHealthy(degraded bool) {
	o.t.Helper()
	for _, what := range []string{"live", "ready"} {
		code, report := o.probe(what)
		assert.Equal(o.t, http.StatusOK, code, what)
		assert.Equal(o.t, degraded, report.Degraded, "degraded")
	}
}

func TestAPauseLastsThroughRebalancesAndKeepsTheMemberInItsGroup(t *testing.T) {
	s := newScene(t)
	orders := s.topic("orders", 1)
	h := s.succeeding()
	o := s.startWith(consumer.Config{Topics: []string{orders}, Handler: h.handle})
	s.send(orders, "m0")
	s.awaitCommit(orders, 1)

	o.Pause()
	s.visit(consumer.Config{Topics: []string{orders}, Handler: h.handle}, func() {})
	s.send(orders, "m1", "m2")
	status := o.awaitStatus(func(p consumer.PartitionStatus) bool { return p.Lag == 2 && p.Queued > 0 && p.Running == 0 })

	assert.True(t, o.Status().Paused)
	assert.EqualValues(t, 1, status.Committed)
	assert.Equal(t, []string{"m0"}, h.seen())
	o.assertHealthy(false)
	o.Resume()
	s.awaitCommit(orders, 3)
	assert.Equal(t, []string{"m0", "m1", "m2"}, h.seen())
}

func TestTheRateLimitHoldsAcrossPartitionsAndRebalances(t *testing.T) {
	const total, perSecond = 400, 200
	const burst = perSecond / 100
	s := newScene(t)
	orders, other := s.topic("orders", 4), s.topic("other", 1)
	s.produce(orders, numbered(0, total, 4)...)
	h, began := s.succeeding(), time.Now()
	s.startWith(consumer.Config{Topics: []string{orders}, Handler: h.handle, Order: consumer.Unordered, RateLimit: perSecond})
	h.awaitCalls(1)

	s.visit(consumer.Config{Topics: []string{other}, Handler: h.handle}, func() {})
	s.awaitNoLag(orders)

	calls := h.calls()
	require.Len(t, calls, total)
	took := calls[total-1].began.Sub(began)
	assert.GreaterOrEqual(t, took, (total-burst-1)*time.Second/perSecond)
	t.Logf("%.0f calls a second under a limit of %d", total/took.Seconds(), perSecond)
}

func TestABlockedPartitionShowsItsLagAndWhatHoldsItBack(t *testing.T) {
	slow(t) // it looks at the end of the log every few seconds
	s := newScene(t)
	orders := s.topic("orders", 1)
	s.produce(orders, numbered(0, 10, 1)...)
	o := s.startWith(consumer.Config{
		Topics: []string{orders}, Handler: s.failing("m3").handle,
		OnError: errorpolicy.Chain(errorpolicy.Retry().Backoff(errorpolicy.Fixed(time.Hour))),
	})
	o.awaitStatus(func(p consumer.PartitionStatus) bool { return p.Waiting == 1 && p.Lag == 7 && p.Committed == 3 })

	// The first may be met by a fetch that was already under way.
	var status consumer.PartitionStatus
	for _, end := range []int{110, 210} {
		s.produce(orders, numbered(end-100, end, 1)...)
		status = o.awaitStatus(func(p consumer.PartitionStatus) bool { return p.Lag == int64(end-3) })
	}

	require.Len(t, status.Oldest, 1)
	oldest := status.Oldest[0]
	assert.Equal(t, broker.Position{Topic: orders, Offset: 3}, oldest.Position)
	assert.Equal(t, consumer.Waiting, oldest.Activity)
	assert.Equal(t, 1, oldest.Attempts)
	assert.Equal(t, errDeclined.Error(), oldest.Error)
	assert.Positive(t, oldest.Age)
	assert.WithinDuration(t, time.Now().Add(time.Hour), oldest.NextTry, 5*patience)
	s.assertCommit(orders, 3)
}

func TestAHeldMessageOutlastsARebalanceAndIsReleasedByAnOperator(t *testing.T) {
	s := newScene(t)
	orders, dead := s.topic("orders", 1), s.topic("dead", 1)
	record := kgo.KeyStringRecord
	s.produce(orders, record("a", "mendable"), record("b", "hopeless"), record("a", "a2"), record("b", "b2"), record("c", "free"))
	var mended atomic.Bool
	h := s.handler(func(c call) error { return declineIf(c.value == "hopeless" || c.value == "mendable" && !mended.Load()) })
	config := consumer.Config{
		Topics: []string{orders}, Handler: h.handle, Order: consumer.ByKey,
		OnError: errorpolicy.Chain(errorpolicy.Stop().HoldLane(), errorpolicy.MoveMessage(dead)),
	}
	bothHeld := func(p consumer.PartitionStatus) bool { return p.Waiting == 2 && p.Queued == 2 && len(h.handled()) == 1 }
	first := s.startWith(config)
	first.awaitStatus(bothHeld)
	o := s.startWith(config)
	s.awaitMembers(2)
	first.stop()
	s.awaitMembers(1)

	held := o.awaitStatus(bothHeld).Oldest
	require.Len(t, held, 2)
	assert.Equal(t, consumer.Held, held[0].Activity)
	o.assertHealthy(true)
	s.assertCommit(orders, 0)
	assert.ErrorIs(t, first.Release(held[0].Position, consumer.TryNow), consumer.ErrNotWaiting)

	mended.Store(true)
	require.NoError(t, o.Release(held[0].Position, consumer.TryNow))
	await(t, func() error { return unless(len(h.handled()) == 3, "handled: %v", h.handled()) })
	s.awaitCommit(orders, 1)
	require.NoError(t, o.Release(held[1].Position, consumer.NextStep))
	s.awaitCommit(orders, 5)

	assert.Equal(t, []string{"free", "mendable", "a2", "b2"}, h.handled())
	assert.Equal(t, "hopeless", string(s.only(dead).Value))
	o.assertHealthy(false)
}

func TestAnOpenBreakerShowsInHealthAndOnlyAStopFailsLiveness(t *testing.T) {
	s := newScene(t)
	orders := s.topic("orders", 1)
	s.produce(orders, numbered(0, 10, 1)...)
	var up atomic.Bool
	h := s.handler(func(c call) error {
		if !up.Load() {
			return errDown
		}
		return declineIf(c.value == "fatal")
	})
	o := s.startWith(consumer.Config{
		Topics: []string{orders}, Handler: h.handle, Order: consumer.Unordered, Breaker: newBreaker(t),
		OnError: errorpolicy.Chain(errorpolicy.Retry().ApplyTo(errorpolicy.Is(errDown))),
	})
	o.log.await("breaker open")
	assert.True(t, o.Status().Breaker.Open)
	o.assertHealthy(true)

	up.Store(true)
	s.awaitCommit(orders, 10)
	o.assertHealthy(false)

	s.send(orders, "fatal")
	o.assertStopped(errDeclined)
	for _, what := range []string{"live", "ready"} {
		code, _ := o.probe(what)
		assert.Equal(t, http.StatusServiceUnavailable, code, what)
	}
}
