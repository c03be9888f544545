package telemetry_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/consumer/consumertest"
	"github.com/mulligan/mulligan/consumer/telemetry"
	"github.com/mulligan/mulligan/errorpolicy"
)

// In these tests T is the source, R a retry topic, D a dead-letter topic and N
// one for notifications.

type kit = consumertest.Kit

const (
	sentTrace = "0af7651916cd43dd8448eb211c80319c"
	sentSpan  = "b7ad6b7169203331"
	sent      = "00-" + sentTrace + "-" + sentSpan + "-01"
)

var (
	errBad = errors.New("bad")
	move   = errorpolicy.MoveMessage
)

func retry(n int) errorpolicy.RetryPolicy { return errorpolicy.Retry().MaxFailedAttempts(n) }

func notify(context.Context, errorpolicy.Failure) (*broker.Message, error) {
	return &broker.Message{Value: []byte("note")}, nil
}

// message has a header for each key and value.
func message(value string, headers ...string) broker.Message {
	m := broker.Message{Value: []byte(value)}
	for pair := range slices.Chunk(headers, 2) {
		m.Headers = append(m.Headers, broker.Header{Key: pair[0], Value: []byte(pair[1])})
	}
	return m
}

// lab is the real SDK, with its spans recorded and its metrics in Prometheus's form.
type lab struct {
	telemetry.Config
	recorder *tracetest.SpanRecorder
	registry *prometheus.Registry

	mu    sync.Mutex
	calls []trace.SpanContext
}

func newLab(t testing.TB, opts ...sdktrace.TracerProviderOption) *lab {
	l := &lab{recorder: tracetest.NewSpanRecorder(), registry: prometheus.NewRegistry()}
	reader, err := exporter.New(exporter.WithRegisterer(l.registry))
	require.NoError(t, err)
	l.MeterProvider = sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))
	l.TracerProvider = sdktrace.NewTracerProvider(append(opts, sdktrace.WithSpanProcessor(l.recorder))...)
	return l
}

// config returns that of a consumer with l.handle.
func (l *lab) config(policies ...errorpolicy.Policy) consumer.Config {
	return consumer.Config{Group: "test", Topics: []string{"T"}, Handler: l.handle, OnError: errorpolicy.Chain(policies...), Telemetry: telemetry.New(l.Config)}
}

// handle notes its span, and fails the value "bad".
func (l *lab) handle(ctx context.Context, m broker.Message) error {
	l.note(ctx)
	if string(m.Value) == "bad" {
		return errBad
	}
	return nil
}

func (l *lab) note(ctx context.Context) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.calls = append(l.calls, trace.SpanContextFromContext(ctx))
}

func (l *lab) seen() []trace.SpanContext {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.calls)
}

func (l *lab) spans(name string) []sdktrace.ReadOnlySpan {
	return slices.DeleteFunc(l.recorder.Ended(), func(s sdktrace.ReadOnlySpan) bool { return s.Name() != name })
}

func text(attrs []attribute.KeyValue) map[string]string {
	all := make(map[string]string)
	for _, a := range attrs {
		all[string(a.Key)] = a.Value.String()
	}
	return all
}

func traceparent(s trace.SpanContext) string {
	return "00-" + s.TraceID().String() + "-" + s.SpanID().String() + "-" + s.TraceFlags().String()
}

// sample is one series. That of a histogram is its _count.
type sample struct {
	name   string
	labels map[string]string
	value  float64
}

func (l *lab) scrape(t *testing.T) (all []sample) {
	families, err := l.registry.Gather()
	require.NoError(t, err)
	for _, family := range families {
		for _, m := range family.GetMetric() {
			s := sample{family.GetName(), make(map[string]string), m.GetCounter().GetValue() + m.GetGauge().GetValue()}
			if h := m.GetHistogram(); h != nil {
				s.name, s.value = s.name+"_count", float64(h.GetSampleCount())
			}
			for _, label := range m.GetLabel() {
				s.labels[label.GetName()] = label.GetValue()
			}
			all = append(all, s)
		}
	}
	return all
}

// sum adds up the series with each of these labels and values. It is -1 if there is none.
func (l *lab) sum(t *testing.T, name string, labels ...string) int {
	total := -1
	for _, s := range l.scrape(t) {
		matches := s.name == name
		for pair := range slices.Chunk(labels, 2) {
			matches = matches && s.labels[pair[0]] == pair[1]
		}
		if matches {
			total = max(total, 0) + int(s.value)
		}
	}
	return total
}
