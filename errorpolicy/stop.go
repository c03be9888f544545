package errorpolicy

import "github.com/mulligan/mulligan/broker"

// StopPolicy is made by [Stop]. Its zero value is the same as Stop().
type StopPolicy struct{ rule }

// Stop ends the consumer and leaves the message uncommitted, so that the next
// owner of its partition meets it again.
func Stop() StopPolicy { return StopPolicy{} }

// HoldLane stops only the message's lane. The consumer goes on, and the message
// waits, uncommitted, until an operator releases it or the partition changes
// hands. A plain Stop passes the message to the next member, which stops too.
func (p StopPolicy) HoldLane() StopPolicy {
	p.step.Action = ActionHold
	return p
}

// ApplyTo limits the policy to errors that one of the matchers selects. Calls
// add up.
func (p StopPolicy) ApplyTo(ms ...Matcher) StopPolicy { return StopPolicy{p.withApplyTo(ms)} }

// Exclude keeps the policy from errors that one of the matchers selects, even
// if ApplyTo selects them. Calls add up.
func (p StopPolicy) Exclude(ms ...Matcher) StopPolicy { return StopPolicy{p.withExclude(ms)} }

// ApplyWhen limits the policy to failures for which agree returns true. Of
// several calls, all must agree.
func (p StopPolicy) ApplyWhen(agree func(Failure) bool) StopPolicy {
	return StopPolicy{p.withWhen(agree)}
}

// Publish writes a notification to topic each time the policy applies. It is
// confirmed before the consumer returns.
func (p StopPolicy) Publish(topic string, build PublishFunc) StopPolicy {
	return StopPolicy{p.withPublish(topic, build)}
}

// Via sends each Publish before it, back to the last Via, to another broker than
// the consumer's.
func (p StopPolicy) Via(b broker.Broker) StopPolicy { return StopPolicy{p.withVia(b)} }
