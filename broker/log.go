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
	// of the topic that it is about. It creates one that keeps all for ever.
	PrepareJournal(ctx context.Context, journal, about string) error
}

// Reader is a group that has a commit in a topic.
type Reader struct {
	Group string
	Idle  bool // it has no members now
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
