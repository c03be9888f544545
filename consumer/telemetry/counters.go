package telemetry

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/semconv/v1.45.0/messagingconv"

	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/errorpolicy"
)

// buckets are the conventions' bounds for durations, in seconds.
var buckets = []float64{0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10}

// counters are the instruments that calls and events feed.
type counters struct {
	duration                                 metric.Float64Histogram
	consumed, sent, events, decisions, moves metric.Int64Counter

	mu   sync.RWMutex
	sets map[series]metric.MeasurementOption
}

// series names a set of labels, which costs far more to build than to look up.
type series struct {
	instrument string
	topic      *topic
	text       string
	number     int
}

func (m *monitor) makeCounters(meter metric.Meter) error {
	duration, errDuration := messagingconv.NewProcessDuration(meter, metric.WithExplicitBucketBoundaries(buckets...))
	consumed, errConsumed := messagingconv.NewClientConsumedMessages(meter)
	sent, errSent := messagingconv.NewClientSentMessages(meter)
	errs := []error{errDuration, errConsumed, errSent}
	counter := func(name, unit, description string) metric.Int64Counter {
		c, err := meter.Int64Counter(name, metric.WithUnit(unit), metric.WithDescription(description))
		errs = append(errs, err)
		return c
	}
	m.duration, m.consumed, m.sent = duration.Inst(), consumed.Inst(), sent.Inst()
	m.events = counter("mulligan.events", "{event}", "Events in the consumer, by kind.")
	m.decisions = counter("mulligan.decisions", "{decision}", "Decisions of the chain, by action and step.")
	m.moves = counter("mulligan.moves", "{message}", "Moved copies that the broker confirmed.")
	m.sets = make(map[series]metric.MeasurementOption)
	return errors.Join(errs...)
}

func (c *counters) cached(key series, build func() metric.MeasurementOption) metric.MeasurementOption {
	c.mu.RLock()
	set := c.sets[key]
	c.mu.RUnlock()
	if set == nil {
		set = build()
		c.mu.Lock()
		c.sets[key] = set
		c.mu.Unlock()
	}
	return set
}

// countCall records a call of a handler. ctx gives the exemplar.
func (m *monitor) countCall(ctx context.Context, t *topic, took time.Duration, err error) {
	if err == nil {
		m.duration.Record(ctx, took.Seconds(), t.timed...)
		return
	}
	kind := errorType(err)
	m.duration.Record(ctx, took.Seconds(), m.cached(series{"duration", t, kind, 0}, func() metric.MeasurementOption {
		return m.labels(t, opProcess, semconv.ErrorTypeKey.String(kind))
	}))
}

// flush gives t's counts to their counters. Each collection does that, and so do
// commits and failures, in case a view has dropped every gauge.
func (m *monitor) flush(t *topic) {
	ctx := context.Background()
	if n := t.consumed.Swap(0); n > 0 {
		m.consumed.Add(ctx, n, t.processing)
	}
	if n := t.handled.Swap(0); n > 0 {
		m.addEvents(ctx, n, t, consumer.Handled)
	}
}

func (m *monitor) flushAll() {
	m.flush(m.other)
	for _, t := range m.topics {
		m.flush(t)
	}
}

func (m *monitor) count(ev *consumer.Event) {
	var t *topic
	switch {
	case ev.Message.Topic != "":
		t = m.topic(ev.Message.Topic)
		m.flush(t)
	case ev.Topic != "" && ev.Kind != consumer.BrokerUnavailable:
		t = m.topic(ev.Topic)
	}
	ctx := ev.Context()
	m.addEvents(ctx, 1, t, ev.Kind)
	if step := ev.Decision.Step; step != nil {
		m.addDecisions(ctx, 1, t, step)
	}
	if ev.Kind == consumer.Moved {
		m.addMoves(ctx, 1, t, m.topic(ev.Topic))
	}
	if ev.Kind == consumer.Moved || ev.Kind == consumer.Published || ev.Kind == consumer.Renewed {
		to := m.topic(ev.Topic)
		m.sent.Add(ctx, 1, m.cached(series{"sent", to, "", 0}, func() metric.MeasurementOption { return m.labels(to, opSend) }))
	}
}

func (m *monitor) addEvents(ctx context.Context, n int64, t *topic, kind consumer.EventKind) {
	m.events.Add(ctx, n, m.cached(series{"events", t, "", int(kind)}, func() metric.MeasurementOption {
		return m.labels(t, keyEvent.String(kind.String()))
	}))
}

func (m *monitor) addDecisions(ctx context.Context, n int64, t *topic, step *errorpolicy.Step) {
	action := step.Action.String()
	m.decisions.Add(ctx, n, m.cached(series{"decisions", t, action, step.Number}, func() metric.MeasurementOption {
		return m.labels(t, keyAction.String(action), keyStep.Int(step.Number))
	}))
}

func (m *monitor) addMoves(ctx context.Context, n int64, from, to *topic) {
	m.moves.Add(ctx, n, m.cached(series{"moves", from, to.name, 0}, func() metric.MeasurementOption {
		return m.labels(from, keyTo.String(to.name), keyRole.String(string(to.roleAsDestination())))
	}))
}

// countZeros starts the series that alerts watch. One that first appears at 1
// has not increased, so the first dead letter would go unnoticed.
func (m *monitor) countZeros(routes []consumer.Route) {
	ctx := context.Background()
	for _, kind := range []consumer.EventKind{consumer.CommitFailed, consumer.BrokerUnavailable, consumer.DrainExpired} {
		m.addEvents(ctx, 0, nil, kind)
	}
	for _, route := range routes {
		steps, reads := route.OnError.Steps(), route.Topics
		for _, step := range steps {
			if step.RetryTopic {
				reads = append(reads, step.Topic)
			}
			if step.Action == errorpolicy.ActionMove {
				m.addEvents(ctx, 0, m.topic(step.Topic), consumer.WriteFailed)
			}
			for _, n := range step.Notifications {
				m.addEvents(ctx, 0, m.topic(n.Topic), consumer.WriteFailed)
			}
		}
		for _, name := range reads {
			t := m.topic(name)
			for _, kind := range []consumer.EventKind{consumer.Handled, consumer.Failed, consumer.HookFailed, consumer.WriteRefused, consumer.CopiesStranded, consumer.NearRetention, consumer.OffsetReset, consumer.MessagesLost} {
				m.addEvents(ctx, 0, t, kind)
			}
			m.addDecisions(ctx, 0, t, new(errorpolicy.Step)) // the end of the chain
			for _, step := range steps {
				if m.addDecisions(ctx, 0, t, &step); step.Action == errorpolicy.ActionMove {
					m.addMoves(ctx, 0, t, m.topic(step.Topic))
				}
			}
		}
	}
}
