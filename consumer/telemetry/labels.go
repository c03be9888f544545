package telemetry

import (
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/identity"
	"github.com/mulligan/mulligan/internal/moveheader"
)

// The attributes that the conventions have no name for.
const (
	keyEvent    = attribute.Key("mulligan.event")
	keyAction   = attribute.Key("mulligan.action")
	keyStep     = attribute.Key("mulligan.step")
	keyWait     = attribute.Key("mulligan.wait")
	keyTo       = attribute.Key("mulligan.to")
	keyRole     = attribute.Key("mulligan.role")
	keyActivity = attribute.Key("mulligan.activity")
	keyPhase    = attribute.Key("mulligan.phase")
	keyAttempt  = attribute.Key("mulligan.attempt")
	keyRedrives = attribute.Key("mulligan.redrive_count")
)

// role is what a topic is to the consumer.
type role string

const (
	source     role = "source"
	retry      role = "retry"
	deadLetter role = "dead_letter" // it gets moves, and is not read
)

// topic has what every message of a topic needs, worked out once.
type topic struct {
	name string
	role role // empty if it only gets notifications

	getsDeadLetters bool // from a move with DeadLetter, although the consumer may read it

	process, create operation
	processing      metric.MeasurementOption
	timed           []metric.RecordOption // processing, as a call of Record needs it

	// Counts that wait for flush. Adding each to its counter took a fifth of the
	// time of an unsampled message.
	consumed, handled atomic.Int64
}

// operation is how its spans start.
type operation struct {
	name string
	opts []trace.SpanStartOption
}

// learnTopics notes every topic that the configuration names. Only those become
// labels, since a wildcard subscription can deliver any number of others.
func (m *monitor) learnTopics(routes []consumer.Route) {
	m.topics, m.other = make(map[string]*topic), m.newTopic("_OTHER", source)
	rank := []role{"", deadLetter, retry, source}
	learn := func(name string, r role) {
		if t := m.topics[name]; t == nil || slices.Index(rank, r) > slices.Index(rank, t.role) {
			m.topics[name] = m.newTopic(name, r)
		}
	}
	for _, route := range routes {
		for _, name := range route.Topics {
			learn(name, source)
		}
		for _, step := range route.OnError.Steps() {
			if step.RetryTopic {
				learn(step.Topic, retry)
			} else if step.Action == errorpolicy.ActionMove {
				learn(step.Topic, deadLetter)
			}
			for _, n := range step.Notifications {
				learn(n.Topic, "")
			}
		}
	}
	for _, route := range routes {
		for _, step := range route.OnError.Steps() {
			if step.DeadLetter {
				m.topics[step.Topic].getsDeadLetters = true
			}
		}
	}
}

func (t *topic) roleAsDestination() role {
	if t.getsDeadLetters {
		return deadLetter
	}
	return t.role
}

var (
	opProcess = semconv.MessagingOperationName("process")
	opCreate  = semconv.MessagingOperationName("create")
	opSend    = semconv.MessagingOperationName("send")
)

func (m *monitor) newTopic(name string, r role) *topic {
	t := &topic{name: name, role: r}
	t.process = operation{"process " + name, []trace.SpanStartOption{
		trace.WithSpanKind(trace.SpanKindConsumer), trace.WithAttributes(m.attrs(t, opProcess, semconv.MessagingOperationTypeProcess)...),
	}}
	t.create = operation{"create " + name, []trace.SpanStartOption{
		trace.WithSpanKind(trace.SpanKindProducer), trace.WithAttributes(m.attrs(t, opCreate, semconv.MessagingOperationTypeCreate)...),
	}}
	t.processing = m.labels(t, opProcess)
	t.timed = []metric.RecordOption{t.processing}
	return t
}

func (m *monitor) topic(name string) *topic {
	if t := m.topics[name]; t != nil {
		return t
	}
	return m.other
}

// attrs returns the common attributes, t's name unless t is nil, and more.
func (m *monitor) attrs(t *topic, more ...attribute.KeyValue) []attribute.KeyValue {
	all := append(make([]attribute.KeyValue, 0, len(m.common)+1+len(more)), m.common...)
	if t != nil {
		all = append(all, semconv.MessagingDestinationName(t.name))
	}
	return append(all, more...)
}

func (m *monitor) labels(t *topic, more ...attribute.KeyValue) metric.MeasurementOption {
	return metric.WithAttributeSet(attribute.NewSet(m.attrs(t, more...)...))
}

func appendPartition(attrs []attribute.KeyValue, partition int) []attribute.KeyValue {
	if partition == broker.NoPartition {
		return attrs
	}
	return append(attrs, semconv.MessagingDestinationPartitionID(strconv.Itoa(partition)))
}

// maxID bounds a message's id, which can be a header from outside.
const maxID = 512

// describe returns the attributes that tell one message from another. They are
// for spans only, and have nothing of its key or value.
func (m *monitor) describe(msg *broker.Message) []attribute.KeyValue {
	attrs := append(appendPartition(make([]attribute.KeyValue, 0, 5), msg.Partition), keyAttempt.Int(msg.Attempt()))
	if m.kafka {
		attrs = append(attrs, semconv.KafkaOffsetKey.Int64(msg.Offset))
	}
	if id := identity.FromHeader(*msg, m.idHeader); id != "" {
		// One string that is not UTF-8 makes an OTLP exporter drop its whole batch.
		attrs = append(attrs, semconv.MessagingMessageID(strings.ToValidUTF8(id[:min(len(id), maxID)], "\uFFFD")))
	}
	if count, ok := msg.Headers.Lookup(broker.HeaderRedriveCount); ok && msg.Moved() {
		if n, err := strconv.ParseUint(string(count), 10, 30); err == nil {
			attrs = append(attrs, keyRedrives.Int(int(n)))
		}
	}
	return attrs
}

// errorType returns what the header x-failure-type would say of err.
func errorType(err error) string {
	return moveheader.CauseOf(err, func(error) string { return "" }).Type
}
