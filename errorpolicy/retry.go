package errorpolicy

import (
	"time"

	"github.com/mulligan/mulligan/broker"
)

// RetryPolicy is made by [Retry]. Its zero value is not valid.
type RetryPolicy struct{ rule }

func (p RetryPolicy) asRule() rule { return p.madeAs(ActionRetry, "RetryPolicy", "Retry()") }

// Retry calls the handler again after a wait. The message keeps its place in
// order, and holds nothing but its own lane while it waits. Without
// MaxFailedAttempts it retries for ever; without Backoff it waits 100 ms,
// doubling up to 30 s. It never applies to an [Unrecoverable] error.
func Retry() RetryPolicy {
	return RetryPolicy{rule{step: Step{Action: ActionRetry}, backoff: defaultBackoff}}
}

// MaxFailedAttempts lets the policy apply at most n times to one message: 2
// retries are 3 calls of the handler.
func (p RetryPolicy) MaxFailedAttempts(n int) RetryPolicy { return RetryPolicy{p.withLimit(n)} }

// Within lets the policy apply only if the retry would begin within d of the
// first failure. A restart or a rebalance starts that time again, as it does
// the counts.
func (p RetryPolicy) Within(d time.Duration) RetryPolicy {
	p.step.Within = d
	return RetryPolicy{p.mistakeIf(d <= 0, "Within needs a time above 0")}
}

// Backoff sets the wait before each retry.
func (p RetryPolicy) Backoff(b Backoff) RetryPolicy { return RetryPolicy{p.withBackoff(b)} }

// ApplyTo limits the policy to errors that one of the matchers selects. Calls
// add up.
func (p RetryPolicy) ApplyTo(ms ...Matcher) RetryPolicy { return RetryPolicy{p.withApplyTo(ms)} }

// Exclude keeps the policy from errors that one of the matchers selects, even
// if ApplyTo selects them. Calls add up.
func (p RetryPolicy) Exclude(ms ...Matcher) RetryPolicy { return RetryPolicy{p.withExclude(ms)} }

// ApplyWhen limits the policy to failures for which agree returns true. Of
// several calls, all must agree.
func (p RetryPolicy) ApplyWhen(agree func(Failure) bool) RetryPolicy {
	return RetryPolicy{p.withWhen(agree)}
}

// Publish writes a notification to topic each time the policy applies. It is
// confirmed before the wait begins.
func (p RetryPolicy) Publish(topic string, build PublishFunc) RetryPolicy {
	return RetryPolicy{p.withPublish(topic, build)}
}

// Via sends each Publish before it, back to the last Via, to another broker than
// the consumer's.
func (p RetryPolicy) Via(b broker.Broker) RetryPolicy { return RetryPolicy{p.withVia(b)} }
