package telemetry_test

import (
	"context"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/memory"
	"github.com/mulligan/mulligan/consumer"
)

// BenchmarkMessage is a whole consumer's time for a message that has a
// traceparent, on the memory broker. Spans go to an exporter that drops them.
func BenchmarkMessage(b *testing.B) {
	sdk := func(s sdktrace.Sampler) trace.TracerProvider {
		return sdktrace.NewTracerProvider(sdktrace.WithSampler(s), sdktrace.WithSyncer(tracetest.NewNoopExporter()))
	}
	modes := []struct {
		name   string
		tracer trace.TracerProvider
	}{{"off", nil}, {"metrics", noop.NewTracerProvider()}, {"unsampled", sdk(sdktrace.NeverSample())}, {"sampled", sdk(sdktrace.AlwaysSample())}}

	for _, path := range []string{"handled", "batched", "moved"} {
		for _, mode := range modes {
			b.Run(path+"/"+mode.name, func(b *testing.B) {
				l := newLab(b)
				l.TracerProvider = mode.tracer
				cfg := l.config(move("D"))
				if mode.tracer == nil {
					cfg.Telemetry = nil
				}
				consume(b, path, cfg)
			})
		}
	}
}

func consume(b *testing.B, path string, cfg consumer.Config) {
	mem, m := memory.New(), message("order", "traceparent", sent)
	for range b.N {
		mem.Append("T", m)
	}
	ctx, stop := context.WithCancel(b.Context())
	defer stop()
	cfg.Logger = slog.New(slog.DiscardHandler)
	cfg.Handler = func(_ context.Context, m broker.Message) error {
		if m.Offset == int64(b.N-1) {
			stop()
		} else if path == "moved" {
			return errBad
		}
		return nil
	}
	if handle := cfg.Handler; path == "batched" {
		cfg.Handler, cfg.Batch.Handler = nil, func(ctx context.Context, ms []broker.Message) error { return handle(ctx, ms[len(ms)-1]) }
	}
	c, err := consumer.New(mem, cfg)
	require.NoError(b, err)
	b.ReportAllocs()
	b.ResetTimer()
	require.NoError(b, c.Run(ctx))
}
