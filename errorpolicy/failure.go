package errorpolicy

import (
	"fmt"
	"slices"
	"time"

	"github.com/mulligan/mulligan/broker"
)

// Failure is one failed attempt at a message.
type Failure struct {
	Message broker.Message
	Err     error

	// Attempts is the failures so far, with this one and those of earlier hops.
	Attempts int

	// Elapsed is the time since this chain's first failure at the message, or
	// since a retried function was first called.
	Elapsed time.Duration
}

// Unrecoverable marks an error that trying again cannot cure. A failure that
// wraps it passes over every Retry and every move with RetryAfter. Nil stays
// nil.
func Unrecoverable(err error) error {
	if err == nil {
		return nil
	}
	return &unrecoverableError{err}
}

// IsUnrecoverable reports whether err wraps or joins an [Unrecoverable] error.
// A pipeline's failure is unrecoverable only if the error of each step is, since
// the other steps may succeed at the next attempt.
func IsUnrecoverable(err error) bool {
	return anyInTree(err, func(err error) bool {
		if _, marked := itself[*unrecoverableError](err); marked {
			return true
		}
		steps := stepErrors(err)
		return len(steps) > 0 && !slices.ContainsFunc(steps, isRecoverable)
	})
}

func isRecoverable(err error) bool { return !IsUnrecoverable(err) }

type unrecoverableError struct{ error }

func (e *unrecoverableError) Unwrap() error { return e.error }

// PanicError is the failure of a function that panicked or called
// runtime.Goexit.
type PanicError struct {
	Value any // what was passed to panic; nil after runtime.Goexit
	Stack []byte
}

func (e *PanicError) Error() string {
	if e.Value == nil {
		return "runtime.Goexit was called"
	}
	return fmt.Sprintf("panic: %v", e.Value)
}

// Unwrap returns the panic's value if that is an error.
func (e *PanicError) Unwrap() error {
	err, _ := e.Value.(error)
	return err
}
