package consumer

import (
	"context"
	"log/slog"

	"github.com/mulligan/mulligan/broker"
)

// Telemetry starts the [Monitor] of one call of Run. cfg is the consumer's, with
// its defaults. Package consumer/telemetry has one for OpenTelemetry.
type Telemetry func(c *Consumer, b broker.Broker, cfg Config) (Monitor, error)

// Monitor is an observer that also has a say in contexts and headers, as tracing
// needs. Its methods are called from many goroutines, with no lock held. A panic
// in one is logged, and costs no message.
//
// Each message has a context: its partition's at first, and once it has failed,
// the very one that [Call.Keep] returned.
type Monitor interface {
	// Begin comes before a call of a Handler. ctx is the message's. The bytes of m
	// are the handler's, and read-only.
	Begin(ctx context.Context, m *broker.Message) Call

	// BeginBatch comes before a call of a BatchHandler. contexts[i] is that of
	// messages[i], and ctx is the partition's.
	BeginBatch(ctx context.Context, messages []broker.Message, contexts []context.Context) Call

	// Observe gets every event, before Config.Observer.
	Observe(Event)

	// Carry returns the headers to set on a copy of m, or a notification about it,
	// that is bound for topic. ctx is the message's.
	Carry(ctx context.Context, m *broker.Message, topic string) broker.Headers

	// LogAttrs returns what to add to the log line of an event with this context.
	LogAttrs(ctx context.Context) []slog.Attr

	// Close comes as Run returns. A call that [ErrStuck] reports may end later.
	Close()
}

// Call is a [Monitor]'s view of one call of a handler.
type Call interface {
	// Context returns the context for the handler.
	Context() context.Context

	// End gets the handler's error or panic, or nil.
	End(err error)

	// Keep comes after End for a message that failed, and returns its new context in
	// place of ctx. That lasts while the message waits, so it must be small.
	Keep(ctx context.Context, m *broker.Message) context.Context
}
