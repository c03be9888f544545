package telemetry

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/mulligan/mulligan/consumer"
)

// gauges are the instruments that Consumer.Status feeds at each collection. The
// counts are sums, so that partitions and members of one group add up.
type gauges struct {
	*monitor
	members, paused, throttled, breaker, careful metric.Int64ObservableUpDownCounter
	lag, unsettled, backlogged, windowFull       metric.Int64ObservableUpDownCounter
	age                                          metric.Float64ObservableGauge
}

func (m *monitor) watchStatus(meter metric.Meter, c *consumer.Consumer) error {
	age, err := meter.Float64ObservableGauge("mulligan.unsettled.age", metric.WithUnit("s"),
		metric.WithDescription("Time since the oldest unsettled message was read, or due if that is later."))
	all, errs := []metric.Observable{age}, []error{err}
	sum := func(name, unit, description string) metric.Int64ObservableUpDownCounter {
		s, err := meter.Int64ObservableUpDownCounter(name, metric.WithUnit(unit), metric.WithDescription(description))
		all, errs = append(all, s), append(errs, err)
		return s
	}
	g := &gauges{
		monitor:    m,
		age:        age,
		members:    sum("mulligan.consumers", "{consumer}", "Running consumers, by phase."),
		paused:     sum("mulligan.paused", "{consumer}", "Consumers that are paused."),
		throttled:  sum("mulligan.throttled", "{consumer}", "Consumers that wait because a handler asked to be throttled."),
		breaker:    sum("mulligan.breaker.open", "{consumer}", "Consumers whose breaker is open."),
		careful:    sum("mulligan.careful", "{consumer}", "Consumers whose crash guard runs one message at a time."),
		lag:        sum("mulligan.lag", "{message}", "Offsets from the first unsettled message to the end of the log."),
		unsettled:  sum("mulligan.unsettled", "{message}", "Messages that are read and not settled, by activity."),
		backlogged: sum("mulligan.backlogged", "{partition}", "Partitions that read no more until some messages settle."),
		windowFull: sum("mulligan.window.full", "{partition}", "Sources whose broker has long been unable to send more, and drops what its queue has no room for."),
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	m.gauges, err = meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		m.flushAll()
		g.observe(o, c.Status())
		return nil
	}, all...)
	return err
}

func (g *gauges) observe(o metric.Observer, s consumer.Status) {
	for _, phase := range []consumer.Phase{consumer.Starting, consumer.Consuming, consumer.Rebalancing, consumer.Draining} {
		o.ObserveInt64(g.members, oneIf(s.Phase == phase), g.labels(nil, keyPhase.String(string(phase))))
	}
	group := g.labels(nil)
	o.ObserveInt64(g.paused, oneIf(s.Paused), group)
	o.ObserveInt64(g.throttled, oneIf(s.ThrottledUntil.After(time.Now())), group)
	o.ObserveInt64(g.breaker, oneIf(s.Breaker.Open), group)
	o.ObserveInt64(g.careful, oneIf(s.Careful), group)

	for _, p := range s.Partitions {
		t := g.topic(p.Topic)
		partition := g.labels(t, appendPartition([]attribute.KeyValue{keyRole.String(string(t.role))}, p.Partition)...)
		if p.Lag >= 0 {
			o.ObserveInt64(g.lag, p.Lag, partition)
		}
		o.ObserveFloat64(g.age, p.Age.Seconds(), partition)
		o.ObserveInt64(g.backlogged, oneIf(p.Backlogged), g.labels(t))
		o.ObserveInt64(g.windowFull, oneIf(p.WindowFull), g.labels(t))
		for activity, n := range map[consumer.Activity]int{
			consumer.Queued: p.Queued, consumer.Running: p.Running, consumer.Waiting: p.Waiting - p.Held, consumer.Held: p.Held,
		} {
			o.ObserveInt64(g.unsettled, int64(n), g.labels(t, keyActivity.String(string(activity))))
		}
	}
}

func oneIf(b bool) int64 {
	if b {
		return 1
	}
	return 0
}
