package consumer

import (
	"context"
	"log/slog"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/errorpolicy"
)

// Event is something that happened in a consumer. Its Kind says which other
// fields are set. An observer gets a copy, which it may keep or change.
type Event struct {
	Kind EventKind

	// Message is the one concerned. For an event about a partition it has only a
	// Topic, a Partition and an Offset.
	Message broker.Message

	// Topic is the destination of a write, or the topic that the broker has
	// trouble with.
	Topic string

	Err      error
	Attempts int // failures so far
	Decision errorpolicy.Decision
	Count    int // of the messages concerned, where there are several

	ctx context.Context // nil unless the event follows from a call
}

// clone returns an event that shares nothing with the engine but the error.
func (e *Event) clone() *Event {
	c := *e
	c.Message, c.Decision = e.Message.Clone(), e.Decision.Clone()
	return &c
}

// Context returns a context with the span of the attempt that led to the event,
// if there is one and Config.Telemetry is set. It is for its values, and may
// have ended.
func (e Event) Context() context.Context {
	if e.ctx == nil {
		return context.Background()
	}
	return e.ctx
}

// EventKind tells events apart.
type EventKind int

// The kinds of event: about one message, about a partition, and about the consumer.
const (
	// Handled: the handler returned nil.
	Handled EventKind = iota + 1
	// Failed: the handler failed with Err, and Decision is being carried out.
	Failed
	// Moved: the broker confirmed the copy in Topic.
	Moved
	// Published: the broker confirmed a notification in Topic.
	Published
	// HookFailed: a filter, hook or Transform failed with Err, or has run past
	// ExecutionTimeout. The message holds its lane, and is tried again.
	HookFailed
	// PassedOver: the message is a copy addressed to another group.
	PassedOver
	// NearRetention: the message is unsettled, and its topic will soon delete it.
	NearRetention
	// Excused: the handler failed with Err while the breaker was open or before the
	// message was due, or asked to be throttled. It will be called again, and no attempt is spent.
	Excused
	// BatchFailed: the batch that begins with Message failed as a whole with Err,
	// and is split or retried. No attempt is spent.
	BatchFailed
	// Released: an operator ended the message's wait, to try it now or, if there
	// is a Decision, for that to be carried out.
	Released

	// Assigned: the partition is ours, from Message.Offset, or -1 with no commit.
	Assigned
	// Revoked: the partition has been drained and given up.
	Revoked
	// Committed: the broker stored Message.Offset for the partition.
	Committed
	// Backlogged: the partition's unsettled messages have outgrown its share of
	// memory, and it reads no more until some settle. Message is the oldest.
	Backlogged

	// CommitFailed: a commit failed with Err.
	CommitFailed
	// DrainExpired: calls or writes were cut off by DrainTimeout.
	DrainExpired
	// BrokerUnavailable: a request failed with Err, and is being retried.
	BrokerUnavailable
	// WriteFailed: a write to Topic failed with Err, and is being retried.
	WriteFailed
	// OffsetReset: Topic no longer holds the group's offset, or an MQTT broker has
	// forgotten its session; Err says where it resumes.
	OffsetReset
	// Unprotected: messages of Topic arrive that the broker will not deliver again.
	Unprotected
	// BreakerOpened and BreakerClosed: calls stop, and start again.
	BreakerOpened
	BreakerClosed
	// CarefulStarted and CarefulEnded: the crash guard runs one message at a
	// time, and stops doing so.
	CarefulStarted
	CarefulEnded
	// UnsafeTopic: the settings of Topic can lose or refuse what is written to it,
	// or a check of it could not be made. Err says which, and what to do.
	UnsafeTopic

	// WriteRefused: Topic refuses the message's copy or notification, with Err. The
	// message holds its lane, and is tried again.
	WriteRefused
	// RouteMissing: the message is a copy from a route that this consumer does not
	// have. It is held, and holds no other.
	RouteMissing
	// Escalated: the message cannot wait for its retry, as Err says, so Decision, a
	// later move, is being carried out.
	Escalated
	// HeadersDropped: the copy in Topic had no room for the headers that Err names.
	HeadersDropped
	// Renewed: the message is a waiting retry copy, and was written to Topic again: so
	// that retention does not delete it, or to reach the copies behind it.
	Renewed
	// ClockSkew: the clock of the member that wrote a retry copy in Topic is far from ours.
	ClockSkew
	// MessageModified: the handler wrote to the message's bytes, which are read-only.
	MessageModified
	// AllPassedOver: all Count messages read from the partition were for other groups.
	AllPassedOver
	// CopiesStranded: Count retry copies in Topic have no consumer. Err says what to do.
	CopiesStranded
	// CopiesTakenOver: Count retry copies of a former group in Topic were written
	// again for this group.
	CopiesTakenOver
	// RunningEarly: the message is a retry copy that runs before it is due, because its
	// topic has no room for another. If it fails, no attempt is spent.
	RunningEarly
	// WindowFull: for some seconds the broker could not send more of the partition,
	// because too much is unacknowledged. It drops what its queue has no room for.
	WindowFull
	// MessagesLost: the broker has dropped messages of Topic, Count of them if that is
	// known. Err says why.
	MessagesLost
	// Retired: a member that is being removed has no messages left, and can be stopped.
	Retired

	eventKinds
)

// scope is how much of Event.Message is set.
type scope int

const (
	ofConsumer scope = iota
	ofPartition
	ofMessage
)

var kinds = [eventKinds]struct {
	name, line string
	level      slog.Level
	scope      scope
}{
	Handled:           {"Handled", "", 0, ofMessage},
	Failed:            {"Failed", "message failed", slog.LevelWarn, ofMessage},
	Moved:             {"Moved", "move confirmed", slog.LevelDebug, ofMessage},
	Published:         {"Published", "notification confirmed", slog.LevelDebug, ofMessage},
	HookFailed:        {"HookFailed", "a filter, hook or Transform failed", slog.LevelError, ofMessage},
	PassedOver:        {"PassedOver", "passed over a copy for another group", slog.LevelDebug, ofMessage},
	NearRetention:     {"NearRetention", "unsettled message is near its topic's retention; a restart could lose it", slog.LevelError, ofMessage},
	Excused:           {"Excused", "message failed; no attempt spent", slog.LevelWarn, ofMessage},
	BatchFailed:       {"BatchFailed", "batch failed; no attempt spent", slog.LevelWarn, ofMessage},
	Released:          {"Released", "message released by an operator", slog.LevelInfo, ofMessage},
	BreakerOpened:     {"BreakerOpened", "breaker open; pausing", slog.LevelError, ofConsumer},
	BreakerClosed:     {"BreakerClosed", "breaker closed; resuming", slog.LevelInfo, ofConsumer},
	CarefulStarted:    {"CarefulStarted", "two unclean ends in a row; going one message at a time", slog.LevelWarn, ofConsumer},
	CarefulEnded:      {"CarefulEnded", "no longer going one message at a time", slog.LevelInfo, ofConsumer},
	Assigned:          {"Assigned", "partition assigned", slog.LevelInfo, ofPartition},
	Revoked:           {"Revoked", "partition given up", slog.LevelInfo, ofPartition},
	Committed:         {"Committed", "offset committed", slog.LevelDebug, ofPartition},
	Backlogged:        {"Backlogged", "partition paused: its backlog has outgrown its share of MaxBufferedBytes", slog.LevelWarn, ofMessage},
	CommitFailed:      {"CommitFailed", "commit failed", slog.LevelWarn, ofConsumer},
	DrainExpired:      {"DrainExpired", "drain timeout passed; unfinished messages will be delivered again", slog.LevelWarn, ofConsumer},
	BrokerUnavailable: {"BrokerUnavailable", "broker unavailable; retrying", slog.LevelWarn, ofConsumer},
	WriteFailed:       {"WriteFailed", "write failed; retrying", slog.LevelWarn, ofConsumer},
	Unprotected:       {"Unprotected", "messages arrive with no delivery guarantee; a crash or a reconnect can lose them", slog.LevelWarn, ofConsumer},
	UnsafeTopic:       {"UnsafeTopic", "messages in a topic may be at risk", slog.LevelWarn, ofConsumer},
	WriteRefused:      {"WriteRefused", "the broker refuses a write for this message; it stays uncommitted", slog.LevelError, ofMessage},
	RouteMissing:      {"RouteMissing", "no route for this copy; it stays uncommitted", slog.LevelError, ofMessage},
	Escalated:         {"Escalated", "message cannot wait for its retry; moving it", slog.LevelWarn, ofMessage},
	HeadersDropped:    {"HeadersDropped", "headers dropped from a copy that was too large", slog.LevelWarn, ofMessage},
	Renewed:           {"Renewed", "retry copy written again", slog.LevelDebug, ofMessage},
	ClockSkew:         {"ClockSkew", "clocks differ between members", slog.LevelWarn, ofConsumer},
	MessageModified:   {"MessageModified", "the handler wrote to the message's bytes, which are read-only; Clone the message first", slog.LevelError, ofMessage},
	AllPassedOver:     {"AllPassedOver", "every message read from this partition was for another group", slog.LevelWarn, ofPartition},
	CopiesStranded:    {"CopiesStranded", "retry copies have no consumer", slog.LevelError, ofConsumer},
	CopiesTakenOver:   {"CopiesTakenOver", "took over the retry copies of a former group", slog.LevelInfo, ofConsumer},
	RunningEarly:      {"RunningEarly", "retry copy runs before it is due, because its topic has no room for more", slog.LevelWarn, ofMessage},
	WindowFull:        {"WindowFull", "the broker's window stays full; it drops new messages once its queue is full too", slog.LevelError, ofPartition},
	MessagesLost:      {"MessagesLost", "the broker has dropped messages", slog.LevelError, ofConsumer},
	Retired:           {"Retired", "the member has no messages left, and can be stopped", slog.LevelInfo, ofConsumer},
	OffsetReset:       {"OffsetReset", "the broker has lost the group's place; messages may have been missed", slog.LevelError, ofConsumer},
}

// String returns the kind's name.
func (k EventKind) String() string {
	if k <= 0 || k >= eventKinds {
		return "no event"
	}
	return kinds[k].name
}
