package errorpolicy

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/mulligan/mulligan/broker"
)

// Action is what a policy does. The zero value stops, which loses nothing.
type Action int

// The actions of the four policies.
const (
	ActionStop Action = iota
	ActionRetry
	ActionMove
	ActionSkip
	ActionHold // Stop with HoldLane
)

// String returns the name of the policy.
func (a Action) String() string {
	return [...]string{"Stop", "Retry", "MoveMessage", "Skip", "HoldLane"}[a]
}

// PublishFunc builds a notification. A nil message publishes nothing, and its
// Topic is ignored. Its context has the consumer's ExecutionTimeout. After an
// error or a panic the message's lane is held, and it is called again with backoff.
type PublishFunc = func(context.Context, Failure) (*broker.Message, error)

// TransformFunc changes the copy that a move writes. It gets a deep copy, and
// the Topic that it returns is ignored. After an error or a panic the message's
// lane is held, and it is called again with backoff.
type TransformFunc = func(Failure, broker.Message) (broker.Message, error)

// Notification is one Publish of a policy.
type Notification struct {
	Topic string
	Via   broker.Broker // nil for the consumer's own
	Build PublishFunc
}

// Step is a policy in its chain, as those who carry it out need it.
type Step struct {
	Number      int // from 1; 0 is the Stop that follows every chain
	Action      Action
	Limit       int           // MaxFailedAttempts; 0 is no limit
	Within      time.Duration // 0 is no limit
	Conditional bool          // it has ApplyWhen

	// InPlaceWait is the most that a Retry or a HoldLane has one message wait in all,
	// apart from waits that an error asks for. It is [math.MaxInt64] if there is no
	// limit, or if the backoff is not one of this package's.
	InPlaceWait time.Duration

	Topic       string        // where a move writes
	Via         broker.Broker // nil for the consumer's own
	RetryTopic  bool          // the move has RetryAfter
	LongestWait time.Duration // of RetryAfter, if it is one of this package's backoffs
	OutOfOrder  bool
	DeadLetter  bool
	Transforms  []TransformFunc

	Notifications []Notification
}

func (s *Step) clone() Step {
	c := *s
	c.Transforms, c.Notifications = slices.Clone(s.Transforms), slices.Clone(s.Notifications)
	return c
}

// String names the step, as in "step 2 (Retry)".
func (s *Step) String() string {
	if s.Number == 0 {
		return "the end of the chain"
	}
	return fmt.Sprintf("step %d (%v)", s.Number, s.Action)
}
