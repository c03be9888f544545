package attempt

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
)

// A nil pointer in an error is a common slip. Its methods would panic in whatever
// looks at the error, so the error is replaced with one that is safe to look at.

func isNilPointer(err error) bool {
	v := reflect.ValueOf(err)
	return v.Kind() == reflect.Pointer && v.IsNil()
}

// withoutNilPointers returns err itself if it is no nil pointer and wraps none.
func withoutNilPointers(err error) error {
	var found error
	walk(err, func(part error) {
		if found == nil && isNilPointer(part) {
			found = part
		}
	})
	if found == nil {
		return err
	}
	slip := fmt.Errorf("a nil %T was returned as an error", found)
	if isNilPointer(err) {
		return slip
	}
	safe := &nilWrappingError{err: err, slip: slip}
	walk(err, func(part error) { safe.parts = append(safe.parts, part) })
	return safe
}

// walk visits err and all that it wraps. It calls no method of a nil pointer.
func walk(err error, visit func(error)) {
	if err == nil {
		return
	}
	if visit(err); isNilPointer(err) {
		return
	}
	switch err := err.(type) { //nolint:errorlint // this is the unwrapping
	case interface{ Unwrap() error }:
		walk(err.Unwrap(), visit)
	case interface{ Unwrap() []error }:
		for _, part := range err.Unwrap() {
			walk(part, visit)
		}
	}
}

// nilWrappingError stands for an error that wraps a nil pointer. errors.Is and
// errors.As still find the other parts of that error.
type nilWrappingError struct {
	err, slip error
	parts     []error
}

// Error goes through fmt, which survives an Error method that panics.
func (e *nilWrappingError) Error() string { return fmt.Sprintf("%v (%v)", e.err, e.slip) }

func (e *nilWrappingError) Unwrap() error { return e.slip }

func (e *nilWrappingError) Is(target error) bool {
	return e.anyPart(func(part error) bool { return errors.Is(part, target) })
}

// As never finds the nil pointer, whose fields the caller would go on to read.
func (e *nilWrappingError) As(target any) bool {
	return e.anyPart(func(part error) bool { return errors.As(part, target) && !isNilTarget(target) })
}

func isNilTarget(target any) bool {
	found, _ := reflect.ValueOf(target).Elem().Interface().(error)
	return isNilPointer(found)
}

func (e *nilWrappingError) anyPart(match func(error) bool) bool {
	return slices.ContainsFunc(e.parts, func(part error) bool {
		defer func() { _ = recover() }() // the search reached the nil pointer
		return match(part)
	})
}
