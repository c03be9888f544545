package errorpolicy

import "github.com/mulligan/mulligan/broker"

// SkipPolicy is made by [Skip]. Its zero value is not valid.
type SkipPolicy struct{ rule }

func (p SkipPolicy) asRule() rule { return p.madeAs(ActionSkip, "SkipPolicy", "Skip()") }

// Skip settles the message unhandled. It is the only way to drop one.
//
// It takes a pipeline's failure only if its filters accept the whole error, and
// also the error of each step by itself.
func Skip() SkipPolicy { return SkipPolicy{rule{step: Step{Action: ActionSkip}}} }

// ApplyTo limits the policy to errors that one of the matchers selects. Calls
// add up.
func (p SkipPolicy) ApplyTo(ms ...Matcher) SkipPolicy { return SkipPolicy{p.withApplyTo(ms)} }

// Exclude keeps the policy from errors that one of the matchers selects, even
// if ApplyTo selects them. Calls add up.
func (p SkipPolicy) Exclude(ms ...Matcher) SkipPolicy { return SkipPolicy{p.withExclude(ms)} }

// ApplyWhen limits the policy to failures for which agree returns true. Of
// several calls, all must agree.
func (p SkipPolicy) ApplyWhen(agree func(Failure) bool) SkipPolicy {
	return SkipPolicy{p.withWhen(agree)}
}

// Publish writes a notification to topic each time the policy applies. It is
// confirmed before the message is settled.
func (p SkipPolicy) Publish(topic string, build PublishFunc) SkipPolicy {
	return SkipPolicy{p.withPublish(topic, build)}
}

// Via sends each Publish before it, back to the last Via, to another broker than
// the consumer's.
func (p SkipPolicy) Via(b broker.Broker) SkipPolicy { return SkipPolicy{p.withVia(b)} }
