package broker

import (
	"context"
	"errors"
)

// Log is a broker whose messages stay at their offsets, for anyone to read.
// None of these methods joins a group or changes a commit, and none waits for
// long on a broker that is away.
type Log interface {
	Broker

	// Spans returns what each partition of a topic holds now, in order.
	Spans(ctx context.Context, topic string) ([]Span, error)

	// Read calls each, one call at a time, with every message that the topic
	// still holds in the spans, and returns the first error. The spans of one
	// partition must rise and not overlap, and its messages come in order. each
	// may keep a copy of *m, but not the pointer.
	Read(ctx context.Context, topic string, spans []Span, each func(m *Message) error) error

	// Readers returns, for each of the topics, the groups that have a commit in it, by name,
	// or else [errors.ErrUnsupported].
	Readers(ctx context.Context, topics []string) (map[string][]Reader, error)

	// PrepareJournal makes sure that a topic exists whose messages outlast those
	// of the topic that it is about. It creates one that keeps all for ever, and
	// refuses one that is limited in size.
	PrepareJournal(ctx context.Context, journal, about string) error
}

// Reader is a group that has a commit in a topic.
type Reader struct {
	Group string
	Idle  bool // it has no members now
}

// Inspector is a [Log] that can describe a group and a topic. An error matches
// [errors.ErrUnsupported] if the broker does not tell this client.
type Inspector interface {
	Log

	// DescribeGroup returns a zero Group for one that does not exist.
	DescribeGroup(ctx context.Context, group string) (Group, error)

	// IsCompacted reports whether the topic keeps only the last message of each key.
	// The error for a missing topic matches [ErrNoTopic].
	IsCompacted(ctx context.Context, topic string) (bool, error)
}

// Group is a consumer group at one moment.
type Group struct {
	Members int // at least 1 if the broker cannot tell

	// Topics are those that some member subscribes to. It is nil if there are no
	// members, or if the broker cannot tell now, as during a rebalance.
	Topics []string

	// Commits has a claim for each partition in which the group has a commit.
	// Only their topics, partitions, offsets and metadata are set.
	Commits []Claim
}

// PartitionWriter is the [Writer] of a broker that has partitions.
type PartitionWriter interface {
	Writer

	// WriteTo is Write to this partition, if the topic has it.
	WriteTo(partition int, m Message, r Receipt)
}

// Span is the offsets of a partition from Start up to, and without, End.
type Span struct {
	Partition  int
	Start, End int64
}

// ErrNoTopic is the cause when a topic does not exist.
var ErrNoTopic = errors.New("no such topic")
