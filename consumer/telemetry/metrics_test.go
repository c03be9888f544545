package telemetry_test

import (
	"context"
	"fmt"
	"log/slog"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/memory"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/consumer/consumertest"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/errorpolicy/breaker"
)

const (
	events      = "mulligan_events_total"
	event       = "mulligan_event"
	destination = "messaging_destination_name"
)

func TestCountersTellWhatBecameOfEachMessage(t *testing.T) {
	l := newLab(t)
	cfg := l.config(retry(1), move("R").MaxFailedAttempts(1).RetryAfter(errorpolicy.Fixed(time.Minute)), move("D").Publish("N", notify))
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		assert.Zero(t, l.sum(t, "mulligan_moves_total", "mulligan_role", "dead_letter"), "it is there before the first")
		k.FailWrites("D", 2, errBad)
		k.Send("T", "good", "bad", "good")
		k.Settle()

		assert.Equal(t, 5, l.sum(t, "messaging_client_consumed_messages_total"))
		assert.Equal(t, 2, l.sum(t, "messaging_process_duration_seconds_count", "error_type", ""))
		assert.Equal(t, 3, l.sum(t, "messaging_process_duration_seconds_count", "error_type", "*errors.errorString"))
		assert.Equal(t, 2, l.sum(t, events, event, "Handled", destination, "T"))
		assert.Equal(t, 2, l.sum(t, events, event, "WriteFailed", destination, "D"))
		assert.Equal(t, 1, l.sum(t, "mulligan_decisions_total", "mulligan_action", "Retry", "mulligan_step", "1"))
		assert.Equal(t, 2, l.sum(t, "mulligan_decisions_total", "mulligan_action", "MoveMessage"))
		assert.Equal(t, 1, l.sum(t, "mulligan_moves_total", destination, "T", "mulligan_to", "R", "mulligan_role", "retry"))
		assert.Equal(t, 1, l.sum(t, "mulligan_moves_total", destination, "R", "mulligan_to", "D", "mulligan_role", "dead_letter"))
		for _, topic := range []string{"R", "D", "N"} {
			assert.Equal(t, 1, l.sum(t, "messaging_client_sent_messages_total", destination, topic))
		}
	})
}

func TestMessagesAreCountedWhenAViewDropsEveryGauge(t *testing.T) {
	l, reader := newLab(t), sdkmetric.NewManualReader()
	l.MeterProvider = sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader), sdkmetric.WithView(
		sdkmetric.NewView(sdkmetric.Instrument{Name: "mulligan.*"}, sdkmetric.Stream{Aggregation: sdkmetric.AggregationDrop{}})))
	consumertest.Run(t, l.config(), func(t *testing.T, k *kit) {
		k.Send("T", "1", "2")
		k.Settle()
		var got metricdata.ResourceMetrics
		require.NoError(t, reader.Collect(t.Context(), &got))
		sums := make(map[string]int64)
		for _, m := range got.ScopeMetrics[0].Metrics {
			if sum, ok := m.Data.(metricdata.Sum[int64]); ok {
				sums[m.Name] = sum.DataPoints[0].Value
			}
		}
		assert.Equal(t, map[string]int64{"messaging.client.consumed.messages": 2}, sums)
	})
}

func TestBrokerFaultsAreCounted(t *testing.T) {
	l := newLab(t)
	monitor := start(t, l, memory.New())
	monitor.Observe(consumer.Event{Kind: consumer.CommitFailed, Err: errBad})
	monitor.Observe(consumer.Event{Kind: consumer.OffsetReset, Topic: "T", Err: errBad})
	assert.Equal(t, 1, l.sum(t, events, event, "CommitFailed"))
	assert.Equal(t, 1, l.sum(t, events, event, "OffsetReset", destination, "T"))
}

func TestMoreMessagesMakeNoMoreSeries(t *testing.T) {
	l := newLab(t)
	cfg := l.config(move("D"))
	cfg.Handler = func(_ context.Context, m broker.Message) error { return fmt.Errorf("order %s is bad", m.Key) }
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		k.Send("T", "first")
		k.Settle()
		before := len(l.scrape(t))
		for i := range 200 {
			k.Broker.Append("T", broker.Message{Key: []byte(strconv.Itoa(i))})
		}
		k.Settle()
		assert.Len(t, l.scrape(t), before)
	})
}

func TestGaugesShowWhatHoldsTheCommitBack(t *testing.T) {
	l := newLab(t)
	cfg := l.config(
		errorpolicy.Stop().HoldLane().ApplyWhen(func(f errorpolicy.Failure) bool { return f.Message.Offset < 1200 }),
		errorpolicy.Retry().Backoff(errorpolicy.Fixed(time.Hour)),
	)
	cfg.Order = consumer.Unordered
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		for range 1203 {
			k.Send("T", "bad")
		}
		k.Advance(10 * time.Minute)
		k.Consumer.Pause()
		assert.Equal(t, 1200, l.sum(t, "mulligan_unsettled", "mulligan_activity", "held"), "more than Status lists")
		assert.Equal(t, 3, l.sum(t, "mulligan_unsettled", "mulligan_activity", "waiting"))
		assert.Equal(t, 1203, l.sum(t, "mulligan_lag", "messaging_destination_partition_id", "0"))
		assert.Equal(t, 600, l.sum(t, "mulligan_unsettled_age_seconds"))
		assert.Equal(t, 1, l.sum(t, "mulligan_paused"))
		assert.Equal(t, 1, l.sum(t, "mulligan_consumers", "mulligan_phase", "consuming"))

		require.NoError(t, k.Shutdown())
		assert.Equal(t, -1, l.sum(t, "mulligan_lag"), "the next owner reports it")
		assert.Equal(t, 1203, l.sum(t, "mulligan_decisions_total"), "a last export has the counts")
	})
}

func TestARetryCopyAgesOnlyOnceItIsDue(t *testing.T) {
	l := newLab(t)
	cfg := l.config(move("R").MaxFailedAttempts(1).RetryAfter(errorpolicy.Fixed(time.Hour)), errorpolicy.Stop().HoldLane())
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		k.Send("T", "bad")
		k.Advance(59 * time.Minute)
		assert.Equal(t, 1, l.sum(t, "mulligan_lag", "mulligan_role", "retry"))
		assert.Zero(t, l.sum(t, "mulligan_unsettled_age_seconds"))
		k.Advance(2 * time.Minute)
		assert.Equal(t, 60, l.sum(t, "mulligan_unsettled_age_seconds", destination, "R"))
	})
}

func TestAnOpenBreakerShows(t *testing.T) {
	l := newLab(t)
	cfg := l.config(errorpolicy.Retry())
	b, err := breaker.New(breaker.Config{Errors: []errorpolicy.Matcher{errorpolicy.Is(errBad)}})
	require.NoError(t, err)
	cfg.Order, cfg.Breaker = consumer.Unordered, b
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		assert.Zero(t, l.sum(t, "mulligan_breaker_open"))
		for range 20 {
			k.Send("T", "bad")
		}
		k.Advance(time.Second)
		assert.Equal(t, 1, l.sum(t, "mulligan_breaker_open"))
		assert.Equal(t, 1, l.sum(t, events, event, "BreakerOpened"))
	})
}

func TestMembersOfOneGroupInOneProcessAddUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, b := newLab(t), memory.New()
		b.CreateTopic("T", 2)
		ctx, cancel := context.WithCancel(t.Context())
		cfg := l.config()
		cfg.Logger = slog.New(slog.DiscardHandler)
		for range 2 {
			c, err := consumer.New(b, cfg)
			require.NoError(t, err)
			go func() { assert.NoError(t, c.Run(ctx)) }()
		}
		time.Sleep(time.Second)
		assert.Equal(t, 2, l.sum(t, "mulligan_consumers", "mulligan_phase", "consuming"))
		cancel()
		synctest.Wait()
	})
}
