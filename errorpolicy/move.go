package errorpolicy

import (
	"strings"

	"github.com/mulligan/mulligan/broker"
)

// MovePolicy is made by [MoveMessage]. Its zero value is not valid.
type MovePolicy struct{ rule }

func (p MovePolicy) asRule() rule { return p.madeAs(ActionMove, "MovePolicy", "MoveMessage(topic)") }

// MoveMessage writes a copy of the message to topic, with headers that tell
// where it came from and why. The original is settled once the broker has
// confirmed the copy. A move gives up the message's place in order.
func MoveMessage(topic string) MovePolicy {
	r := rule{step: Step{Action: ActionMove, Topic: topic}}
	return MovePolicy{r.mistakeIf(strings.TrimSpace(topic) == "", "the topic is empty")}
}

// MaxFailedAttempts lets the policy move one message at most n times, counted
// across its copies.
func (p MovePolicy) MaxFailedAttempts(n int) MovePolicy { return MovePolicy{p.withLimit(n)} }

// RetryAfter makes the destination a retry topic: the consumer reads it too,
// and handles each copy when it is due, never sooner. Such a move never applies
// to an [Unrecoverable] error.
func (p MovePolicy) RetryAfter(b Backoff) MovePolicy {
	p.step.RetryTopic = true
	return MovePolicy{p.withBackoff(b)}
}

// OutOfOrder accepts that later messages of a key overtake one that waits in a
// retry topic. A consumer that orders by key refuses RetryAfter without it.
func (p MovePolicy) OutOfOrder() MovePolicy {
	p.step.OutOfOrder = true
	return p
}

// DeadLetter marks the copies as dead letters, which every group that reads the
// destination handles. It matters only if this consumer reads the destination
// too: without it, those copies are for this consumer's group alone.
func (p MovePolicy) DeadLetter() MovePolicy {
	p.step.DeadLetter = true
	return p
}

// Transform changes the copy before the move headers are added. Several run in
// the order given. A copy whose key, value or own headers were changed is marked,
// and a redrive refuses it unless forced.
func (p MovePolicy) Transform(change TransformFunc) MovePolicy {
	return MovePolicy{p.withTransform(change)}
}

// ApplyTo limits the policy to errors that one of the matchers selects. Calls
// add up.
func (p MovePolicy) ApplyTo(ms ...Matcher) MovePolicy { return MovePolicy{p.withApplyTo(ms)} }

// Exclude keeps the policy from errors that one of the matchers selects, even
// if ApplyTo selects them. Calls add up.
func (p MovePolicy) Exclude(ms ...Matcher) MovePolicy { return MovePolicy{p.withExclude(ms)} }

// ApplyWhen limits the policy to failures for which agree returns true. Of
// several calls, all must agree.
func (p MovePolicy) ApplyWhen(agree func(Failure) bool) MovePolicy {
	return MovePolicy{p.withWhen(agree)}
}

// Publish writes a notification to topic each time the policy applies. It is
// built before the move, and sent once the move is confirmed.
func (p MovePolicy) Publish(topic string, build PublishFunc) MovePolicy {
	return MovePolicy{p.withPublish(topic, build)}
}

// Via sends the move to another broker than the consumer's, along with each
// Publish before it. A Publish after it stays on the consumer's broker, unless
// another Via follows.
func (p MovePolicy) Via(b broker.Broker) MovePolicy { return MovePolicy{p.withVia(b)} }
