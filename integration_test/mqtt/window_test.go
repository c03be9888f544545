package mqtt_test

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/mqtt"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/identity"
	"github.com/mulligan/mulligan/internal/mqtttest"
)

// These tests run on brokers with their default queue of 1,000 messages.

// sendAtRate publishes so many values a second, whatever the consumer does.
func (s *scene) sendAtRate(perSecond int, values []string) {
	tick := time.NewTicker(time.Second / 10)
	defer tick.Stop()
	for part := range slices.Chunk(values, perSecond/10) {
		s.send(part...)
		<-tick.C
	}
}

// sendAsCalled publishes values no further ahead of their first calls than the source's
// queue has room for, so that only a retry topic can overflow.
func (s *scene) sendAsCalled(r *mqtttest.Running, called *atomic.Int64, values []string) {
	sent := called.Load()
	for part := range slices.Chunk(values, 400) {
		r.Until("the source has room", func() bool { return sent-called.Load() <= 400 })
		s.send(part...)
		sent += int64(len(part))
	}
}

func failingOnce(firstCalls *atomic.Int64) handler {
	return func(_ context.Context, m broker.Message) error {
		if m.Attempt() > 1 {
			return nil
		}
		firstCalls.Add(1)
		return errBad
	}
}

func distinct(events ...[]consumer.Event) int {
	return len(slices.Compact(slices.Sorted(slices.Values(valuesOf(slices.Concat(events...))))))
}

func TestMoreCopiesThanARetrySessionHoldsAreAllHandled(t *testing.T) {
	t.Parallel()
	for name, row := range map[string]struct {
		scene          func(*testing.T) *scene
		messages, fits int
	}{
		"HiveMQ": {hiveScene, 2000, 950},
		"Mosquitto": {func(t *testing.T) *scene {
			s, _ := ownScene(t, 32, "--set", "max_queued_messages 1000")
			return s
		}, 25_000, 9950},
	} {
		t.Run(name, func(t *testing.T) {
			s, firstCalls := row.scene(t), new(atomic.Int64)
			r := s.run(s.b, failingOnce(firstCalls), errorpolicy.MoveMessage(mqtttest.Unique()).RetryAfter(errorpolicy.Fixed(15*time.Second)))
			r.Await(2, consumer.Assigned)
			s.sendAsCalled(r, firstCalls, mqtttest.Numbers(row.messages))
			r.Await(row.messages, consumer.Handled)
			require.NoError(t, r.Stop())

			assert.Equal(t, row.messages, distinct(r.Events(consumer.Handled)))
			assert.NotEmpty(t, r.Events(consumer.RunningEarly))
			assert.LessOrEqual(t, len(r.Events(consumer.RunningEarly)), row.messages-row.fits)
			assert.Empty(t, r.Events(consumer.MessagesLost))
		})
	}
}

func TestAFullRetrySessionOnHiveMQOutlastsAnOutageAndARestart(t *testing.T) {
	s := hiveScene(t)
	var firstCalls atomic.Int64
	var mended atomic.Bool
	once := failingOnce(&firstCalls)
	handle := func(ctx context.Context, m broker.Message) error {
		if err := once(ctx, m); err != nil || mended.Load() {
			return err
		}
		return errBad
	}
	// A copy that spent an attempt would stop the consumer.
	policy := errorpolicy.MoveMessage(mqtttest.Unique()).RetryAfter(errorpolicy.Fixed(20 * time.Second)).MaxFailedAttempts(1)
	all := mqtttest.Numbers(1500)

	first := s.run(s.b, handle, policy)
	first.Await(2, consumer.Assigned)
	s.sendAsCalled(first, &firstCalls, all[:1200])
	first.Await(1, consumer.WindowFull)
	require.NoError(t, first.Stop())
	assert.NotEmpty(t, first.Events(consumer.Excused))
	assert.Less(t, len(first.Events(consumer.Excused)), 20, "early calls that fail are paced")

	mended.Store(true)
	s.send(all[1200:]...)
	second := s.run(s.b, handle, policy)
	second.Until("all are handled", func() bool {
		return len(second.Events(consumer.Handled)) >= len(all) && distinct(second.Events(consumer.Handled)) == len(all)
	})
}

func TestALongWaitInPlaceOnHiveMQIsReported(t *testing.T) {
	s := hiveScene(t)
	r := mqtttest.Run(t, s.b, consumer.Config{
		Topics: []string{s.source}, Order: consumer.ByKey, OnError: errorpolicy.Chain(retry(1, 0)),
		Handler: func(_ context.Context, m broker.Message) error {
			if string(m.Value) == "0" && m.Attempt() == 1 {
				return errorpolicy.After(time.Hour, errBad) // no check at start can know of this
			}
			return nil
		},
	})
	r.Await(1, consumer.Assigned)
	s.send(mqtttest.Numbers(200)...)
	r.Await(1, consumer.WindowFull)
	assert.True(t, r.Status().Partitions[0].WindowFull)

	require.NoError(t, r.Release(r.Status().Partitions[0].Oldest[0].Position, consumer.TryNow))
	r.Await(200, consumer.Handled)
	r.Until("the window is open again", func() bool { return !r.Status().Partitions[0].WindowFull })
}

func TestADefaultBatchKeepsUpWithHiveMQ(t *testing.T) {
	s := hiveScene(t)
	var handled atomic.Int64
	c, err := consumer.New(s.b, consumer.Config{Group: mqtttest.Group, Topics: []string{s.source}, Logger: slog.New(slog.DiscardHandler), Batch: consumer.Batch{
		Handler: func(_ context.Context, batch []broker.Message) error {
			handled.Add(int64(len(batch)))
			return nil
		},
	}})
	require.NoError(t, err)
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, c.Run(t.Context())) })
	t.Cleanup(running.Wait)
	require.Eventually(t, func() bool { return c.Status().Phase == consumer.Consuming }, mqtttest.Patience, time.Millisecond)

	s.sendAtRate(1000, mqtttest.Numbers(5000))
	assert.Eventually(t, func() bool { return handled.Load() == 5000 }, mqtttest.Patience, time.Millisecond)
}

func TestTheRecipeForDuplicatesKeepsEveryMessageThatHasNoID(t *testing.T) {
	s := newScene(t)
	var mu sync.Mutex
	stored := make(map[string]bool)
	r := s.run(s.open(mqtt.Config{}), func(_ context.Context, m broker.Message) error {
		mu.Lock()
		defer mu.Unlock()
		if id := identity.Of(m); m.Attempt() == 1 {
			stored[id] = false
			return errBad
		} else if _, known := stored[id]; known {
			stored[id] = true
		}
		return nil
	}, errorpolicy.MoveMessage(mqtttest.Unique()).RetryAfter(errorpolicy.Fixed(0)))
	r.Await(2, consumer.Assigned)
	s.sendAt(1, slices.Repeat([]string{"the same"}, 100)...)
	r.Await(100, consumer.Handled)
	require.NoError(t, r.Stop())
	assert.Equal(t, slices.Repeat([]bool{true}, 100), slices.Collect(maps.Values(stored)))
}
