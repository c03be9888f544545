package telemetry

import (
	"context"
	"log/slog"
	"slices"

	"go.opentelemetry.io/otel/trace"

	"github.com/mulligan/mulligan/broker"
)

// trail is the context of a message that has failed. It has the ids of its last
// attempt's span but not the span, which is too large to keep while it waits.
type trail struct {
	context.Context

	// home has the parent of each attempt: the span that sent the message, or else
	// its first attempt. So retries stand side by side, however many there are.
	home context.Context
}

// home returns the parent context for an attempt at msg, whose context is ctx.
func (m *monitor) home(ctx context.Context, msg *broker.Message) context.Context {
	if t, ok := ctx.(*trail); ok {
		return t.home
	}
	if ctx = detached(ctx); len(msg.Headers) == 0 {
		return ctx
	}
	return m.propagator.Extract(ctx, (*carrier)(&msg.Headers))
}

// detached hides a span in the context of Run, or every message would join its trace.
func detached(ctx context.Context) context.Context {
	if trace.SpanContextFromContext(ctx).IsValid() {
		return trace.ContextWithSpanContext(ctx, trace.SpanContext{})
	}
	return ctx
}

func (c *call) Keep(ctx context.Context, msg *broker.Message) context.Context {
	home, attempt := c.m.home(ctx, msg), c.span.SpanContext()
	if !trace.SpanContextFromContext(home).IsValid() {
		home = trace.ContextWithSpanContext(home, attempt)
	}
	return &trail{trace.ContextWithSpanContext(home, attempt), home}
}

// startAfter starts a span in msg's trace for what follows from its last attempt.
// It is the attempt's child, or links to it if that was a batch in another trace.
func (m *monitor) startAfter(ctx context.Context, msg *broker.Message, name string, opts ...trace.SpanStartOption) (context.Context, trace.Span) {
	parent := m.home(ctx, msg)
	if t, ok := ctx.(*trail); ok {
		if attempt := trace.SpanContextFromContext(t); attempt.TraceID() == trace.SpanContextFromContext(parent).TraceID() {
			parent = t
		} else {
			opts = append(slices.Clip(opts), trace.WithLinks(trace.Link{SpanContext: attempt}))
		}
	}
	return m.tracer.Start(parent, name, opts...)
}

func (*monitor) LogAttrs(ctx context.Context) []slog.Attr {
	span := trace.SpanContextFromContext(ctx)
	if !span.IsValid() {
		return nil
	}
	return []slog.Attr{slog.String("trace_id", span.TraceID().String()), slog.String("span_id", span.SpanID().String())}
}

// carrier lets a propagator read a message's headers, or fill empty ones.
type carrier broker.Headers

func (c *carrier) Get(key string) string { return broker.Headers(*c).Get(key) }

func (c *carrier) Set(key, value string) {
	*c = carrier(broker.Headers(*c).With(key, []byte(value)))
}

func (c *carrier) Keys() []string {
	keys := make([]string, len(*c))
	for i, h := range *c {
		keys[i] = h.Key
	}
	return keys
}
