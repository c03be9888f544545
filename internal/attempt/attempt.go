// Package attempt makes one call of users' code, under its execution timeout.
package attempt

import (
	"context"
	"errors"
	"time"
)

// Call runs f, cancelling its context after timeout unless that is zero, and
// reports whether f ran past it. It never abandons f, so attempts cannot overlap.
func Call(ctx context.Context, timeout time.Duration, f func(context.Context) error) (late bool, err error) {
	if timeout == 0 {
		return false, f(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err = f(ctx)
	return errors.Is(ctx.Err(), context.DeadlineExceeded), err
}

// Failure returns a call's error as policies should see it. A late one matches
// context.DeadlineExceeded. Nil stays nil.
func Failure(err error, late bool) error {
	if err == nil {
		return nil
	}
	err = withoutNilPointers(err)
	if late && !errors.Is(err, context.DeadlineExceeded) {
		return &lateError{err}
	}
	return err
}

type lateError struct{ error }

func (e *lateError) Error() string        { return e.error.Error() + " (after the execution timeout)" }
func (e *lateError) Unwrap() error        { return e.error }
func (e *lateError) Is(target error) bool { return target == context.DeadlineExceeded }
