// Package errorpolicy says what happens to a message when its handler fails.
//
// There are four policies: [Retry], [MoveMessage], [Skip] and [Stop]. A [Chain]
// lists them:
//
//	errorpolicy.Chain(
//		errorpolicy.Stop().ApplyTo(errorpolicy.Is(ErrBadCredentials)),
//		errorpolicy.Retry().MaxFailedAttempts(3),
//		errorpolicy.MoveMessage("orders.dlq"),
//	)
//
// On each failure the chain is read from the top, and the first policy that
// accepts the failure is applied, alone. If none accepts, the consumer stops: a
// message is dropped only by a Skip that you wrote.
//
// A policy accepts when it has budget left, ApplyTo matches, Exclude does not,
// and every ApplyWhen agrees. Each policy keeps its own count for each message,
// so the chain above calls the handler four times and then moves the message.
//
// Policies and chains are immutable and safe to share. The package only
// decides; it does no I/O and reads no clock. Package consumer carries the
// decisions out.
package errorpolicy
