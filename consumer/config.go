package consumer

import (
	"cmp"
	"log/slog"
	"slices"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/errorpolicy/breaker"
)

// Config describes a consumer. It needs a Group, and Topics with a Handler or
// at least one route.
type Config struct {
	// Group is the consumer group. Its members share the partitions.
	Group string

	// FormerGroups are earlier names of the group. Their retry copies that are still
	// waiting, and the letters that are redriven to them, are handled by this one.
	// List only groups that will not run again.
	FormerGroups []string

	// Topics are read and given to Handler.
	Topics  []string
	Handler Handler

	// Batch takes the place of Handler, to handle many messages in one call.
	Batch Batch

	// OnError decides what happens when Handler fails. With no chain, the first
	// failure stops the consumer.
	OnError errorpolicy.ErrorPolicyChain

	// Routes are further topics with handlers and chains of their own, in the
	// same group and under the same limits.
	Routes []Route

	// Order says which messages never run side by side. Default [ByPartition].
	Order Order

	// Concurrency is the most calls that run at once. Default: one for each
	// partition under ByPartition, else 64.
	Concurrency int

	// ExecutionTimeout cancels the context of an attempt that runs longer. Nil
	// is still success; an error then also matches context.DeadlineExceeded. It
	// applies to each Publish hook too. Default none.
	ExecutionTimeout time.Duration

	// RateLimit is the most messages a second that this consumer gives its
	// handlers, retries included. No batch has more. Default no limit.
	RateLimit float64

	// Breaker pauses the consumer while a dependency is down, so that the outage
	// spends no attempts. Default none.
	Breaker *breaker.Breaker

	// CrashGuard finds a message that kills the process, and gives it to the
	// chain as [ErrCrashed] without running it again. It needs a broker with
	// offsets. Default off.
	CrashGuard bool

	// DrainTimeout is how long running calls and queued writes get at a shutdown,
	// a rebalance or a Stop. It must be shorter than the broker's group timeouts.
	// Default 20 s, or two thirds of those if that is less.
	DrainTimeout time.Duration

	// CommitInterval is how often progress is committed, and so how much work a
	// crash can repeat. Default 1 s.
	CommitInterval time.Duration

	// LedgerBytes is the most metadata in the commit of one partition. It tells
	// the next owner what is finished beyond the committed offset; what does not
	// fit is repeated. Default 4,096, as Kafka's offset.metadata.max.bytes.
	LedgerBytes int

	// MaxBufferedBytes bounds the memory of fetched messages, waiting messages
	// and queued copies, across all partitions. Default 64 MiB.
	MaxBufferedBytes int

	// MessageIDHeader names the header that identifies a message where the
	// broker has no offsets, and that a move sets if it is absent. Default
	// "x-message-id".
	MessageIDHeader string

	// Redact gives the text that stands for a handler's error in headers, logs,
	// spans, [Status] and [StoppedError]. Default err.Error().
	Redact func(err error) string

	// Logger gets a line for each decision, with floods summed up, and never a
	// key or a value. Default slog.Default().
	Logger *slog.Logger

	// Observer gets every [Event]. It is called from many goroutines, and holds
	// up the one that calls it.
	Observer func(Event)

	// Telemetry turns on metrics and traces; see package consumer/telemetry. It
	// works beside Observer. Default none.
	Telemetry Telemetry
}

// Route is a set of topics with a handler and a chain. A copy in a retry topic
// returns to the route that moved it.
type Route struct {
	Topics  []string
	Handler Handler
	Batch   Batch // in place of Handler
	OnError errorpolicy.ErrorPolicyChain
}

// Order says which messages run one at a time, in the order of their offsets. A
// message that waits for a retry holds back those and no others.
type Order int

const (
	// ByPartition orders the messages of each partition.
	ByPartition Order = iota
	// ByKey orders those with the same key in the same topic and partition.
	// Messages with no key are unordered.
	ByKey
	// Unordered orders none.
	Unordered
)

func (c Config) withDefaults(drainLimit time.Duration) Config {
	drain := 20 * time.Second
	if drainLimit > 0 {
		drain = min(drain, drainLimit/3*2)
	}
	c.DrainTimeout = cmp.Or(c.DrainTimeout, drain)
	c.CommitInterval = cmp.Or(c.CommitInterval, time.Second)
	c.LedgerBytes = cmp.Or(c.LedgerBytes, 4096)
	c.MaxBufferedBytes = cmp.Or(c.MaxBufferedBytes, 64<<20)
	c.MessageIDHeader = cmp.Or(c.MessageIDHeader, broker.HeaderMessageID)
	c.FormerGroups = slices.Clone(c.FormerGroups)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	if c.Order != ByPartition {
		c.Concurrency = cmp.Or(c.Concurrency, 64)
	}
	return c
}
