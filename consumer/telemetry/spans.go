package telemetry

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/internal/moveheader"
)

// call is one call of a handler, and its span.
type call struct {
	m     *monitor
	topic *topic
	ctx   context.Context
	span  trace.Span
	start time.Time
}

func (m *monitor) begin(parent context.Context, t *topic, messages int) *call {
	t.consumed.Add(int64(messages))
	ctx, span := m.tracer.Start(parent, t.process.name, t.process.opts...)
	return &call{m, t, ctx, span, time.Now()}
}

func (m *monitor) Begin(ctx context.Context, msg *broker.Message) consumer.Call {
	home := m.home(ctx, msg)
	c := m.begin(home, m.topic(msg.Topic), 1)
	if c.span.IsRecording() {
		c.span.SetAttributes(m.describe(msg)...)
		if sender := trace.SpanContextFromContext(home); sender.IsRemote() {
			c.span.AddLink(trace.Link{SpanContext: sender}) // the conventions ask for it even of a parent
		}
	}
	return c
}

// BeginBatch starts a trace with a link to that of each message, since a span
// has one parent at most. A message that comes alone stays in its own.
func (m *monitor) BeginBatch(ctx context.Context, messages []broker.Message, contexts []context.Context) consumer.Call {
	first := &messages[0]
	if len(messages) == 1 {
		c := m.Begin(contexts[0], first)
		trace.SpanFromContext(c.Context()).SetAttributes(semconv.MessagingBatchMessageCount(1))
		return c
	}
	c := m.begin(detached(ctx), m.topic(first.Topic), len(messages))
	if !c.span.IsRecording() {
		return c
	}
	c.span.SetAttributes(appendPartition([]attribute.KeyValue{semconv.MessagingBatchMessageCount(len(messages))}, first.Partition)...)
	// Retries go last, as the SDK keeps the last links when there are too many.
	for _, retries := range []bool{false, true} {
		for i := range messages {
			if _, failed := contexts[i].(*trail); failed != retries {
				continue
			}
			if home := trace.SpanContextFromContext(m.home(contexts[i], &messages[i])); home.IsValid() {
				c.span.AddLink(trace.Link{SpanContext: home})
			}
		}
	}
	return c
}

func (c *call) Context() context.Context { return c.ctx }

func (c *call) End(err error) {
	c.m.countCall(c.ctx, c.topic, time.Since(c.start), err)
	if err != nil && c.span.IsRecording() {
		cause := moveheader.CauseOf(err, c.m.redact)
		c.span.SetStatus(codes.Error, cause.Reason)
		c.span.SetAttributes(semconv.ErrorTypeKey.String(cause.Type))
		recordCause(c.span, cause)
	}
	c.span.End()
}

// recordCause stands in for Span.RecordError, which would bypass Config.Redact.
func recordCause(span trace.Span, cause moveheader.Cause) {
	attrs := []attribute.KeyValue{semconv.ExceptionType(cause.Type), semconv.ExceptionMessage(cause.Reason)}
	if cause.Stack != "" {
		attrs = append(attrs, semconv.ExceptionStacktrace(cause.Stack))
	}
	span.AddEvent(semconv.ExceptionEventName, trace.WithAttributes(attrs...))
}

// traceDecision gives a decision a span of its own, since it can come long after
// the call, and one call of a batch handler can lead to many.
func (m *monitor) traceDecision(ev *consumer.Event) {
	d, t := &ev.Decision, m.topic(ev.Message.Topic)
	_, span := m.startAfter(ev.Context(), &ev.Message, d.Action.String()+" "+t.name)
	defer span.End()
	if !span.IsRecording() {
		return
	}
	attrs := m.attrs(t, append(m.describe(&ev.Message), keyEvent.String(ev.Kind.String()), keyAction.String(d.Action.String()), keyStep.Int(d.Number))...)
	if d.Wait > 0 {
		attrs = append(attrs, keyWait.Float64(d.Wait.Seconds()))
	}
	if d.Action == errorpolicy.ActionMove {
		attrs = append(attrs, keyTo.String(d.Topic))
	}
	span.SetAttributes(attrs...)
	recordCause(span, moveheader.CauseOf(ev.Err, m.redact))
}

// Carry makes the span that a copy or a notification names as its sender.
func (m *monitor) Carry(ctx context.Context, msg *broker.Message, to string) broker.Headers {
	create := m.topic(to).create
	ctx, span := m.startAfter(ctx, msg, create.name, create.opts...)
	defer span.End()
	var headers carrier
	m.propagator.Inject(ctx, &headers)
	return broker.Headers(headers)
}
