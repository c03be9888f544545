package telemetry_test

import (
	"context"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/memory"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/consumer/consumertest"
	"github.com/mulligan/mulligan/consumer/telemetry"
	"github.com/mulligan/mulligan/errorpolicy"
)

func TestAWriteThatFitsWithoutTelemetryFitsWithIt(t *testing.T) {
	for _, source := range []broker.Message{message("bad", "mine", "1"), message("bad", "traceparent", "junk")} {
		l := newLab(t)
		consumertest.Run(t, l.config(move("D").Publish("N", notify)), func(t *testing.T, k *kit) {
			limits := map[string]int{"D": source.Size(), "N": len("note")}
			k.Broker.FailWrites(func(m broker.Message) error {
				if m.Size() > limits[m.Topic] {
					return broker.ErrTooLarge
				}
				return nil
			})
			k.Broker.Append("T", source)
			k.Settle()
			assert.Equal(t, source.Headers, k.Broker.Messages("D")[0].Headers)
			assert.Len(t, k.Broker.Messages("N"), 1)
		})
	}
}

func TestACopyShedsItsReasonBeforeItsTraceAndItsTraceBeforeItsOrigin(t *testing.T) {
	for refused, kept := range map[string]string{broker.HeaderFailureReason: "traceparent", "traceparent": broker.HeaderSourceTopic} {
		consumertest.Run(t, newLab(t).config(move("D")), func(t *testing.T, k *kit) {
			k.Broker.FailWrites(func(m broker.Message) error {
				if m.Headers.Get(refused) != "" {
					return broker.ErrTooLarge
				}
				return nil
			})
			k.Send("T", "bad")
			k.Settle()
			assert.NotEmpty(t, k.Broker.Messages("D")[0].Headers.Get(kept))
		})
	}
}

// faulty is a span processor that calls its functions.
type faulty struct {
	sdktrace.SpanProcessor
	start, end func()
}

func (f faulty) OnStart(context.Context, sdktrace.ReadWriteSpan) { f.start() }
func (f faulty) OnEnd(sdktrace.ReadOnlySpan)                     { f.end() }

func TestAPanicInTheSDKCostsNoMessage(t *testing.T) {
	fine, boom := func() {}, func() { panic("boom") }
	for _, f := range []faulty{{start: boom, end: fine}, {start: fine, end: boom}} {
		for _, handler := range []string{"single", "batch"} {
			l := newLab(t, sdktrace.WithSpanProcessor(f))
			cfg := l.config(move("D"))
			l.use(t, handler, &cfg)
			cfg.Batch.MaxMessages = map[string]int{"batch": 1}[handler]
			consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
				k.Send("T", "good", "bad")
				k.Settle()
				assert.Len(t, k.Events(consumer.Handled), 1)
				require.Len(t, k.Broker.Messages("D"), 1)
				assert.Equal(t, "bad", k.Broker.Messages("D")[0].Headers.Get(broker.HeaderFailureReason))
			})
		}
	}
}

func TestTheSpanOfAHandlerThatEndsItsGoroutineIsEnded(t *testing.T) {
	l := newLab(t)
	cfg := l.config(errorpolicy.Skip())
	cfg.Handler = func(context.Context, broker.Message) error { runtime.Goexit(); return nil }
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		k.Send("T", "1")
		k.Settle()
		require.Len(t, l.spans("process T"), 1)
		assert.Equal(t, l.spans("process T")[0].SpanContext(), l.spans("Skip T")[0].Parent())
	})
}

func TestARetrysContextIsStillCancelledByADrain(t *testing.T) {
	cfg := newLab(t).config(retry(1))
	cfg.Handler = func(ctx context.Context, m broker.Message) error {
		if m.Attempt() > 1 {
			<-ctx.Done()
		}
		return errBad
	}
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		k.Send("T", "1")
		k.Advance(time.Minute)
		assert.NoError(t, k.Shutdown())
		assert.Len(t, k.Events(consumer.DrainExpired), 1)
	})
}

func TestEndlessRetriesKeepNoMoreMemoryThanOne(t *testing.T) {
	l := newLab(t)
	l.TracerProvider = sdktrace.NewTracerProvider()
	monitor := start(t, l, memory.New())
	ctx, m := t.Context(), message("")
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before := heap()
	for range 20_000 {
		call := monitor.Begin(ctx, &m)
		call.End(errBad)
		ctx = call.Keep(ctx, &m)
	}
	assert.Less(t, heap()-before, int64(200<<10))
	runtime.KeepAlive(ctx)
}

func start(t *testing.T, l *lab, b broker.Broker) consumer.Monitor {
	cfg := l.config()
	cfg.MessageIDHeader = broker.HeaderMessageID
	c, err := consumer.New(b, cfg)
	require.NoError(t, err)
	monitor, err := cfg.Telemetry(c, b, cfg)
	require.NoError(t, err)
	t.Cleanup(monitor.Close)
	return monitor
}

type named struct {
	broker.Broker
	system string
}

func (n named) System() string { return n.system }

func TestAnotherBrokersMessageIsNotDescribedAsKafkas(t *testing.T) {
	for _, system := range []string{"mqtt", "rabbitmq"} {
		l, b := newLab(t), named{memory.New(), system}
		m := message("", broker.HeaderMessageID, "\xff"+strings.Repeat("é", 5000))
		m.Topic, m.Partition = "sensors/4711/heat", broker.NoPartition
		start(t, l, b).Begin(t.Context(), &m).End(nil)

		attrs := text(l.recorder.Ended()[0].Attributes())
		assert.Equal(t, system, attrs["messaging.system.name"])
		assert.NotContains(t, attrs, "kafka.offset")
		assert.NotContains(t, attrs, "messaging.destination.partition.id")
		assert.True(t, utf8.ValidString(attrs["messaging.message.id"]))
		assert.Less(t, len(attrs["messaging.message.id"]), 600)
		assert.Equal(t, 1, l.sum(t, "messaging_client_consumed_messages_total", "messaging_system_name", system, "messaging_destination_name", "_OTHER"),
			"a topic that came through a wildcard is no label")
	}
}

func TestWithNoSDKACopyKeepsItsSendersTrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, cfg := memory.New(), newLab(t).config(move("D"))
		cfg.Telemetry = telemetry.New(telemetry.Config{})
		b.Append("T", message("bad", "traceparent", sent), message("bad"))
		run(t.Context(), t, b, cfg)
		dead := b.Messages("D")
		require.Len(t, dead, 2)
		assert.Equal(t, sent, dead[0].Headers.Get("traceparent"))
		assert.Empty(t, dead[1].Headers.Get("traceparent"))
	})
}
