package telemetry_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/memory"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/consumer/consumertest"
	"github.com/mulligan/mulligan/consumer/pipeline"
	"github.com/mulligan/mulligan/deadletter"
	"github.com/mulligan/mulligan/errorpolicy"
)

func TestOneTraceRunsThroughRetriesMovesNotificationsAndARedrive(t *testing.T) {
	sources := map[string]broker.Message{
		"sent with a trace":     message("bad", "traceparent", sent),
		"sent without":          message("bad"),
		"sent with a bad trace": message("bad", "traceparent", "00-\xff"),
	}
	for name, source := range sources {
		for _, handler := range []string{"single", "batch", "pipeline"} {
			for _, sampler := range []sdktrace.Sampler{sdktrace.AlwaysSample(), sdktrace.NeverSample()} {
				t.Run(name+"/"+handler+"/"+sampler.Description(), func(t *testing.T) {
					l := newLab(t, sdktrace.WithSampler(sampler))
					cfg := l.config(retry(1), move("R").MaxFailedAttempts(1).RetryAfter(errorpolicy.Fixed(time.Minute)), move("D").Publish("N", notify))
					l.use(t, handler, &cfg)
					consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
						k.Broker.Append("T", source)
						k.Settle()
						k.Restart()
						redrive(t, k.Broker)
						k.Settle()

						calls := l.seen()
						require.Len(t, calls, 6)
						id, spans := calls[0].TraceID(), make(map[trace.SpanID]bool)
						require.True(t, id.IsValid())
						assert.Equal(t, source.Headers.Get("traceparent") == sent, id.String() == sentTrace)
						for _, call := range calls {
							assert.Equal(t, id, call.TraceID())
							spans[call.SpanID()] = true
						}
						assert.Len(t, spans, 6, "each attempt has its own span")
						for _, topic := range []string{"R", "D", "N"} {
							require.Len(t, k.Broker.Messages(topic), 2)
							for _, m := range k.Broker.Messages(topic) {
								assert.Contains(t, m.Headers.Get("traceparent"), id.String(), topic)
								assert.Len(t, m.Headers.Without("traceparent"), len(m.Headers)-1)
							}
						}
						assert.Len(t, l.recorder.Ended(), len(l.recorder.Started()))
						if calls[0].IsSampled() {
							assert.Equal(t, "1", text(l.spans("process T")[2].Attributes())["mulligan.redrive_count"])
						}
					})
				})
			}
		}
	}
}

// use puts l.handle behind this kind of handler.
func (l *lab) use(t *testing.T, kind string, cfg *consumer.Config) {
	switch kind {
	case "batch":
		cfg.Handler, cfg.Batch.Handler = nil, func(ctx context.Context, ms []broker.Message) error { return l.handle(ctx, ms[0]) }
	case "pipeline":
		p, err := pipeline.New(func(b *pipeline.Builder, in pipeline.Value[broker.Message]) {
			pipeline.Step(b, "only", in, func(ctx context.Context, m broker.Message) (int, error) { return 0, l.handle(ctx, m) }, nil)
		})
		require.NoError(t, err)
		cfg.Handler = pipeline.Handler(p)
	}
}

func redrive(t *testing.T, b *memory.Broker) {
	letters, err := deadletter.New(b, deadletter.Config{Topic: "D"})
	require.NoError(t, err)
	plan, err := letters.Plan(t.Context(), deadletter.Request{Action: deadletter.Redrive}, nil)
	require.NoError(t, err)
	_, err = plan.Run(t.Context(), "tester", nil)
	require.NoError(t, err)
}

func TestSpansFollowTheConventions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, b := newLab(t), memory.New()
		b.Append("T", message("bad", "a", "1", "traceparent", sent, "z", "2"))
		run(t.Context(), t, named{b, "kafka"}, l.config(retry(2), move("D")))
		attempts, dead := l.spans("process T"), b.Messages("D")[0]
		require.Len(t, attempts, 3)
		for _, s := range attempts {
			assert.Equal(t, sentSpan, s.Parent().SpanID().String())
			assert.Equal(t, sentSpan, s.Links()[0].SpanContext.SpanID().String())
			assert.Equal(t, trace.SpanKindConsumer, s.SpanKind())
			assert.Equal(t, sdktrace.Status{Code: codes.Error, Description: "bad"}, s.Status())
		}
		assert.Equal(t, map[string]string{
			"messaging.system.name": "kafka", "messaging.consumer.group.name": "test", "messaging.destination.name": "T",
			"messaging.operation.name": "process", "messaging.operation.type": "process", "messaging.destination.partition.id": "0",
			"kafka.offset": "0", "messaging.message.id": dead.Headers.Get(broker.HeaderMessageID), "mulligan.attempt": "3",
			"error.type": dead.Headers.Get(broker.HeaderFailureType),
		}, text(attempts[2].Attributes()))

		require.Len(t, l.spans("Retry T"), 2)
		decision, create := l.spans("MoveMessage T")[0], l.spans("create D")[0]
		assert.Equal(t, attempts[2].SpanContext(), decision.Parent())
		assert.Subset(t, text(decision.Attributes()), map[string]string{"mulligan.step": "2", "mulligan.to": "D"})
		assert.Equal(t, attempts[2].SpanContext(), create.Parent())
		assert.Equal(t, trace.SpanKindProducer, create.SpanKind())
		assert.Equal(t, message("", "a", "1", "traceparent", traceparent(create.SpanContext()), "z", "2").Headers, dead.Headers[:3])
		assert.Equal(t, sent, b.Messages("T")[0].Headers.Get("traceparent"), "the source is not written to")
	})
}

func TestABatchLinksToItsMessagesWhoseFailuresStayInTheirOwnTraces(t *testing.T) {
	l := newLab(t)
	cfg := l.config(move("D"))
	cfg.Order, cfg.Handler = consumer.Unordered, nil
	cfg.Batch.Handler = func(ctx context.Context, ms []broker.Message) error {
		l.note(ctx)
		var f consumer.Failures
		f.Add(ms[0], errBad)
		f.Add(ms[1], errBad)
		return f.OthersDone()
	}
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		k.Broker.Append("T", message("", "traceparent", sent), message(""), message(""))
		k.Settle()
		require.Len(t, l.spans("process T"), 1)
		batch := l.spans("process T")[0]
		assert.Equal(t, l.seen()[0], batch.SpanContext())
		assert.False(t, batch.Parent().IsValid())
		assert.Equal(t, "3", text(batch.Attributes())["messaging.batch.message_count"])
		require.Len(t, batch.Links(), 1)
		assert.Equal(t, sentTrace, batch.Links()[0].SpanContext.TraceID().String())

		traces := make(map[int64]string)
		for _, m := range k.Broker.Messages("D") {
			traces[m.Origin().Offset] = m.Headers.Get("traceparent")[3:35]
		}
		assert.Equal(t, map[int64]string{0: sentTrace, 1: batch.SpanContext().TraceID().String()}, traces)
		for _, s := range l.spans("MoveMessage T") {
			if s.SpanContext().TraceID().String() == sentTrace {
				assert.Equal(t, batch.SpanContext(), s.Links()[0].SpanContext)
			} else {
				assert.Equal(t, batch.SpanContext(), s.Parent())
			}
		}
		assert.Equal(t, 3, l.sum(t, "messaging_client_consumed_messages_total"))
		assert.Equal(t, 1, l.sum(t, "mulligan_events_total", "mulligan_event", "Handled"))
	})
}

// contextual is a log handler that notes the span in each line's context.
type contextual struct {
	slog.Handler
	l *lab
}

func (c contextual) WithAttrs([]slog.Attr) slog.Handler { return c }

func (c contextual) Handle(ctx context.Context, r slog.Record) error {
	if trace.SpanContextFromContext(ctx).IsValid() {
		c.l.note(ctx)
	}
	return c.Handler.Handle(ctx, r)
}

func TestLogsHooksAndTheObserverGetTheAttemptsSpanAndBaggage(t *testing.T) {
	l := newLab(t)
	l.Propagator = propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{})
	var log bytes.Buffer
	cfg := l.config(move("D").Publish("N", func(ctx context.Context, _ errorpolicy.Failure) (*broker.Message, error) {
		l.note(ctx)
		return &broker.Message{Value: []byte(baggage.FromContext(ctx).Member("tenant").Value())}, nil
	}))
	cfg.Logger = slog.New(contextual{slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}), l})
	cfg.Observer = func(ev consumer.Event) {
		if ev.Kind == consumer.Failed {
			l.note(ev.Context())
		}
	}
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		k.Broker.Append("T", message("bad", "baggage", "tenant=acme"))
		k.Settle()
		note := k.Broker.Messages("N")[0]
		assert.Equal(t, "acme", string(note.Value))
		assert.Equal(t, "tenant=acme", note.Headers.Get("baggage"))
	})
	attempt := l.spans("process T")[0].SpanContext()
	assert.Equal(t, []trace.SpanContext{attempt, attempt, attempt, attempt, attempt, attempt}, l.seen(), "handler, observer, hook and three lines")
	assert.Equal(t, 3, strings.Count(log.String(), fmt.Sprintf("trace_id=%s span_id=%s\n", attempt.TraceID(), attempt.SpanID())), log.String())
}

func TestNoSpanOrLabelHasAnUnredactedErrorAKeyOrAValue(t *testing.T) {
	l := newLab(t)
	cfg := l.config(retry(1), move("D"))
	cfg.Redact = func(error) string { return "redacted" }
	cfg.Handler = func(_ context.Context, m broker.Message) error {
		if m.Attempt() == 1 {
			return fmt.Errorf("cannot charge %s", m.Value)
		}
		panic(string(m.Value))
	}
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		k.Broker.Append("T", broker.Message{Key: []byte("secret"), Value: []byte("secret")})
		k.Settle()
		assert.NotContains(t, fmt.Sprint(l.scrape(t)), "secret")
	})
	for _, s := range tracetest.SpanStubsFromReadOnlySpans(l.recorder.Ended()) {
		all := fmt.Sprint(s.Name, s.Status, text(s.Attributes))
		for _, ev := range s.Events {
			all += fmt.Sprint(text(ev.Attributes))
		}
		assert.NotContains(t, all, "secret")
	}
	panicked := l.spans("process T")[1]
	assert.Equal(t, "redacted", panicked.Status().Description)
	assert.Equal(t, "redacted", text(panicked.Events()[0].Attributes)["exception.message"])
	assert.Contains(t, text(panicked.Events()[0].Attributes)["exception.stacktrace"], "trace_test.go")
}

func TestMessagesDoNotJoinTheTraceThatRunWasCalledIn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, b := newLab(t), memory.New()
		b.Append("T", message("1"), message("2"))
		ctx, outer := l.TracerProvider.Tracer("test").Start(t.Context(), "main")
		run(ctx, t, b, l.config())
		calls := l.seen()
		require.Len(t, calls, 2)
		assert.NotEqual(t, outer.SpanContext().TraceID(), calls[0].TraceID())
		assert.NotEqual(t, calls[0].TraceID(), calls[1].TraceID())
	})
}

// run consumes for a second of virtual time.
func run(ctx context.Context, t *testing.T, b broker.Broker, cfg consumer.Config) {
	cfg.Logger = slog.New(slog.DiscardHandler)
	c, err := consumer.New(b, cfg)
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	require.NoError(t, c.Run(ctx))
}
