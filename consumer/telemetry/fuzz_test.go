package telemetry_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/mulligan/mulligan/consumer/consumertest"
)

func FuzzAnyTraceHeadersLeaveTheCopyInTheHandlersTrace(f *testing.F) {
	f.Add(sent, "vendor=1", "user=a")
	f.Add("00-\xff", "=,", ";;")
	traceOf := func(t *testing.T, parent string) trace.TraceID {
		ctx := propagation.TraceContext{}.Extract(t.Context(), propagation.MapCarrier{"traceparent": parent})
		return trace.SpanContextFromContext(ctx).TraceID()
	}
	f.Fuzz(func(t *testing.T, parent, state, baggage string) {
		l := newLab(t)
		consumertest.Run(t, l.config(move("D")), func(t *testing.T, k *kit) {
			k.Broker.Append("T", message("bad", "traceparent", parent, "tracestate", state, "baggage", baggage))
			k.Settle()

			handled, copies := l.seen()[0].TraceID(), k.Broker.Messages("D")
			require.Len(t, copies, 1)
			require.True(t, handled.IsValid())
			require.Equal(t, handled, traceOf(t, copies[0].Headers.Get("traceparent")))
			if sender := traceOf(t, parent); sender.IsValid() {
				require.Equal(t, sender, handled)
			}
		})
	})
}
