package errorpolicy

import (
	"errors"

	"github.com/mulligan/mulligan/internal/pipelineerr"
)

// anyInTree reports whether test is true of err, or of an error that it wraps or
// joins. A pipeline's failure is given to test, and its steps' errors are not.
func anyInTree(err error, test func(error) bool) bool {
	if err == nil {
		return false
	}
	if test(err) {
		return true
	}
	switch err := err.(type) { //nolint:errorlint // this is the walk that errors.As does
	case *pipelineerr.RunError:
		return false
	case interface{ Unwrap() []error }:
		for _, inner := range err.Unwrap() {
			if anyInTree(inner, test) {
				return true
			}
		}
	case interface{ Unwrap() error }:
		return anyInTree(err.Unwrap(), test)
	}
	return false
}

// itself is errors.AsType for err alone, without what it wraps. Some multi-error
// libraries show their errors only through an As method.
func itself[E error](err error) (E, bool) {
	if found, ok := err.(E); ok { //nolint:errorlint // the caller unwraps
		return found, true
	}
	if wrapper, ok := err.(interface{ As(any) bool }); ok {
		found := new(E)
		ok = wrapper.As(found)
		return *found, ok
	}
	var none E
	return none, false
}

// stepErrors returns the steps' errors if err itself is a pipeline's failure.
func stepErrors(err error) []error {
	if run, ok := itself[*pipelineerr.RunError](err); ok {
		return run.Steps
	}
	return nil
}

func wraps[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}
