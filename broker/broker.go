package broker

import (
	"context"
	"errors"
	"slices"
	"time"
)

// Broker is a connection to a message broker. Its methods are safe for
// concurrent use, and several consumers may share one.
type Broker interface {
	// Subscribe checks that the broker can serve the request, and creates what
	// it was configured to create. It does not wait for a broker that is away.
	Subscribe(ctx context.Context, req Request) (Subscription, error)

	// Prepare is the part of Subscribe that concerns destinations, for a consumer
	// that reads from another broker.
	Prepare(ctx context.Context, destinations []Destination) error

	// HasTopic reports whether a write to the topic has somewhere to go, as far as
	// the broker can tell. It creates nothing.
	HasTopic(ctx context.Context, topic string) (bool, error)

	// NewWriter returns a writer that tells notify of each passing failure.
	NewWriter(notify func(Notice)) Writer

	// DrainLimit is how long a member may take to give up its partitions before
	// the broker takes them. Zero means no limit. It does no I/O.
	DrainLimit() time.Duration

	// System names the kind of broker in errors, metrics and spans, as
	// OpenTelemetry does: "kafka", for instance.
	System() string
}

// Request says what a consumer reads and where it may write.
type Request struct {
	Group        string
	Topics       []string // the sources; retry topics are among Destinations
	Destinations []Destination

	// Metadata is set if the consumer cannot work unless commits keep theirs.
	Metadata bool

	// InPlaceWait is the longest that a chain can leave one message unsettled while it
	// waits for retries or for an operator. It is [math.MaxInt64] if there is no limit.
	InPlaceWait time.Duration

	// Notify receives what an operator should know. It must not block.
	Notify func(Notice)
}

// Reads returns every topic that is read, once: the sources, and then the retry topics.
func (r Request) Reads() []string {
	topics := slices.Clone(r.Topics)
	for _, d := range r.Destinations {
		if d.Retry && !slices.Contains(topics, d.Topic) {
			topics = append(topics, d.Topic)
		}
	}
	return topics
}

// Destination is a topic that a consumer may write to.
type Destination struct {
	Topic   string
	Sources []string // the topics whose messages lead to a write, if they are on this broker
	Moves   bool     // it receives copies, which must all be kept, and not only notifications

	// Retry makes the consumer read this topic too, from its start. Wait is the
	// longest that a copy stays in it before it is due.
	Retry bool
	Wait  time.Duration

	// Notify, if set, receives what [Broker.Prepare] finds about this topic. It must
	// not block. Subscribe uses that of its request instead.
	Notify func(Notice)
}

// Notice reports a condition that the broker deals with by itself.
type Notice struct {
	Kind  NoticeKind
	Topic string // empty unless it concerns one topic
	Err   error
	Count int // of the messages concerned; zero if unknown
}

// NoticeKind tells notices apart.
type NoticeKind int

const (
	// Unavailable means that a read or a group request failed and is retried.
	Unavailable NoticeKind = iota + 1
	// WriteFailed means that a write failed and is retried.
	WriteFailed
	// OffsetReset means that the log no longer holds the group's offset, or that a
	// broker with no offsets has forgotten a subscription.
	OffsetReset
	// Unprotected means that messages arrive which the broker will not deliver
	// again, because their publisher asked for no guarantee.
	Unprotected
	// UnsafeTopic means that a topic's settings can lose or refuse what is written
	// to it, or that they could not be read.
	UnsafeTopic
	// ClockSkew means that the writer of a retry copy has a clock that is far from ours.
	ClockSkew
	// MessagesLost means that the broker has dropped messages which it had accepted.
	MessagesLost
	// Retired means that a member which is being removed has no messages left.
	Retired
)

var (
	// ErrTooLarge is the cause when a broker refuses a message, or the metadata
	// of a commit, for its size.
	ErrTooLarge = errors.New("too large for the broker")

	// ErrInvalidMessage is the cause when a broker refuses one message for what it
	// holds, and would take others.
	ErrInvalidMessage = errors.New("not a valid message for the broker")

	// ErrRevoked is the cause when a session ends because the partitions are
	// being assigned anew, and when a commit comes too late.
	ErrRevoked = errors.New("partitions revoked")

	// ErrClosed is the cause when a broker or a writer was closed.
	ErrClosed = errors.New("closed")
)
