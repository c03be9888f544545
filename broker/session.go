package broker

import (
	"context"
	"time"
)

// Subscription is one membership of a group. One goroutine uses it.
type Subscription interface {
	// Join gives up the previous session and waits for the next assignment,
	// through any outage. An error means that ctx ended or that joining can
	// never succeed. The session's context is a child of ctx.
	Join(ctx context.Context) (Session, error)

	// Close gives up the last session and leaves the group. It frees everything
	// even if ctx ends before the broker answers.
	Close(ctx context.Context) error
}

// Session is one assignment of partitions. Its methods are safe for concurrent
// use, and name a partition by its index in Claims.
type Session interface {
	Claims() []Claim

	// Context ends when the member must stop. A cause that matches [ErrRevoked]
	// asks for another Join; any other cause is final. The member keeps its
	// partitions, as far as the broker allows, until the next Join or Close.
	Context() context.Context

	// Fetch asks for about maxBytes of messages from offset on, and returns at
	// once. deliver is called once, from another goroutine, unless the session
	// ends first: as soon as there are messages, and after a few seconds with
	// none. The first fetch of a claim does not wait for messages, nor does one
	// for 0 bytes, which only learns End. A claim has one fetch open at a time;
	// deliver may open the next, and must not block.
	Fetch(claim int, offset int64, maxBytes int, deliver func(Fetched))

	// Commit stores progress, unless the partitions have passed to another
	// session. It retries passing failures until ctx ends.
	Commit(ctx context.Context, commits []Commit) error
}

// Acker is the session of a broker with no offsets, which keeps each message
// until it is acknowledged. It has one claim for each topic, with [NoPartition],
// and numbers each claim's deliveries from 0. Commit ignores what it is given,
// and returns once the broker has the acknowledgements that can be sent so far.
type Acker interface {
	Session

	// Ack says that a message is settled, and returns at once. It does nothing
	// once the connection that delivered the message is gone: the broker then
	// delivers that again.
	Ack(claim int, offset int64)
}

// Windowed is an [Acker] that can tell whether its broker is waiting for
// acknowledgements.
type Windowed interface {
	Acker

	// WindowState does no I/O.
	WindowState(claim int) WindowState

	// Exhausted reports whether no message from offset on can come until more of the
	// earlier ones are settled. It does no I/O.
	Exhausted(claim int, offset int64) bool
}

// WindowState says whether a broker may send more messages of a claim.
type WindowState int

const (
	// WindowOpen means that it may.
	WindowOpen WindowState = iota
	// WindowClosed means that it sent all that it had, and sends no more until all of
	// those are acknowledged.
	WindowClosed
	// WindowFull means that it has sent as many as it may, so others may be queued.
	WindowFull
)

// NoOffset is the offset of a claim with no commit. Fetching from it starts
// where the broker is configured to start, which the answer then tells.
const NoOffset = -1

// Claim is an assigned partition and its last commit. On Kafka a session ends, with
// [ErrRevoked], soon after the retention of one of its claims changes.
type Claim struct {
	Topic     string
	Partition int
	Offset    int64
	Metadata  string
	Retention time.Duration // zero if unlimited or unknown
	Window    int           // the most messages that come ahead of their acknowledgement; zero if unlimited

	// QueueLimit is how many messages the broker keeps that it has not sent. It drops
	// further ones, and still tells their publisher of success. Zero if it drops none.
	// Some brokers count the window against it too.
	QueueLimit int

	// RetentionBytes is the size past which the broker deletes the partition's oldest
	// messages. Zero if unlimited or unknown.
	RetentionBytes int64

	// RetentionUnknown is set if the broker deletes old messages, and did not say when.
	RetentionUnknown bool
}

// Commit says that every message of a claim below Offset is settled.
type Commit struct {
	Claim    int
	Offset   int64
	Metadata string
}

// Fetched is the answer to a fetch: every message in [From, Next).
type Fetched struct {
	// From is the offset asked for, or later if the log starts later.
	From int64
	// Next is where the next fetch starts. Offsets below it may be unused.
	Next int64
	// End is the offset after the last message that could be read at the time.
	End int64
	// Bytes is the memory that stays in use while any of the messages is kept.
	Bytes int
	// StoredBytes is what the offsets take in the log, as RetentionBytes counts it.
	StoredBytes int
	// Messages is nil if there are none.
	Messages Cursor
}

// Cursor yields fetched messages in order. Decoding each on demand keeps a
// fetched backlog as small as its bytes.
type Cursor interface {
	// Next sets m's fields to those of the next message, and reports whether there was
	// one. After an error the rest are unreadable.
	Next(m *Message) (bool, error)
}
