// Package telemetry gives a consumer OpenTelemetry metrics and spans, by version
// 1.45.0 of the semantic conventions for messaging.
//
//	cfg.Telemetry = telemetry.New(telemetry.Config{})
//
// The attempt's span is in the handler's context and on the consumer's log lines.
// A message's trace goes on through its retries, and in the headers of its copies
// and notifications. docs/telemetry.md lists every span, metric and attribute.
package telemetry

import (
	"slices"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer"
)

const scope = "github.com/mulligan/mulligan/consumer/telemetry"

// Config says where telemetry goes. The zero value uses OpenTelemetry's global
// providers.
type Config struct {
	// TracerProvider gets the spans. Default otel.GetTracerProvider().
	TracerProvider trace.TracerProvider

	// MeterProvider gets the metrics. Default otel.GetMeterProvider().
	MeterProvider metric.MeterProvider

	// Propagator reads and writes the trace's headers. Default: the global one
	// when Run begins, and W3C Trace Context if that lacks it.
	Propagator propagation.TextMapPropagator
}

// New returns the value for consumer.Config.Telemetry. Consumers may share it.
func New(cfg Config) consumer.Telemetry {
	return func(c *consumer.Consumer, b broker.Broker, of consumer.Config) (consumer.Monitor, error) {
		cfg := cfg.withDefaults()
		m := &monitor{
			tracer:     cfg.TracerProvider.Tracer(scope, trace.WithSchemaURL(semconv.SchemaURL)),
			propagator: cfg.Propagator,
			redact:     of.Redact,
			idHeader:   of.MessageIDHeader,
			kafka:      b.System() == semconv.MessagingSystemNameKafka.Value.AsString(),
			common:     []attribute.KeyValue{semconv.MessagingSystemNameKey.String(b.System()), semconv.MessagingConsumerGroupName(c.Group())},
		}
		routes := c.Routes()
		m.learnTopics(routes)

		meter := cfg.MeterProvider.Meter(scope, metric.WithSchemaURL(semconv.SchemaURL))
		if err := m.makeCounters(meter); err != nil {
			return nil, err
		}
		m.countZeros(routes)
		if err := m.watchStatus(meter, c); err != nil {
			return nil, err
		}
		return m, nil
	}
}

func (c Config) withDefaults() Config {
	if c.TracerProvider == nil {
		c.TracerProvider = otel.GetTracerProvider()
	}
	if c.MeterProvider == nil {
		c.MeterProvider = otel.GetMeterProvider()
	}
	if c.Propagator == nil {
		// The global one does nothing until it is set, which would end each trace at
		// its first move.
		switch c.Propagator = otel.GetTextMapPropagator(); {
		case len(c.Propagator.Fields()) == 0:
			c.Propagator = propagation.TraceContext{}
		case !slices.Contains(c.Propagator.Fields(), "traceparent"):
			c.Propagator = propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, c.Propagator)
		}
	}
	return c
}

// monitor is the telemetry of one Run.
type monitor struct {
	tracer     trace.Tracer
	propagator propagation.TextMapPropagator
	redact     func(error) string
	idHeader   string
	kafka      bool

	common []attribute.KeyValue // on every span and series
	topics map[string]*topic    // read-only
	other  *topic

	counters
	gauges metric.Registration
}

func (m *monitor) Observe(ev consumer.Event) {
	if ev.Kind == consumer.Handled {
		m.topic(ev.Message.Topic).handled.Add(1)
		return
	}
	m.count(&ev)
	if ev.Decision.Step != nil {
		m.traceDecision(new(ev)) // a copy, so that no other event is put on the heap
	}
}

func (m *monitor) Close() {
	m.flushAll()
	if err := m.gauges.Unregister(); err != nil {
		otel.Handle(err)
	}
}
