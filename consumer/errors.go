package consumer

import (
	"errors"
	"fmt"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/secret"
)

// StoppedError is what Run returns when a message has stopped the consumer: by
// a Stop policy, because no policy accepted its failure, or because the broker
// refused a write as it would for every message. The message is not committed.
type StoppedError struct {
	Message  broker.Message
	Attempts int

	// Err is the handler's error, joined with whatever kept the decision from
	// being carried out.
	Err error

	text string
}

func (e *StoppedError) Error() string {
	return fmt.Sprintf("consumer stopped at %v, which is not committed: %s", e.Message.Position(), secret.MaskURLs(e.text))
}

func (e *StoppedError) Unwrap() error { return e.Err }

// ErrStuck is in Run's error if a call was still running after its context had
// been cancelled. Its result is discarded.
var ErrStuck = errors.New("a call is still running after the drain timeout and its cancellation")

// ErrCrashed is the failure of a message that was running at two crashes of the
// process. It is unrecoverable. See [Config.CrashGuard].
var ErrCrashed = errors.New("the process crashed twice while this message was running")
