// Package pipelineerr has the errors that package pipeline returns and that
// package errorpolicy must know, since the second cannot import the first.
package pipelineerr

import (
	"context"
	"errors"
	"reflect"

	"github.com/mulligan/mulligan/broker"
)

// ErrNotBuilt is the error of a nil or zero pipeline. It is the program's fault
// and no message's, so no policy accepts it.
var ErrNotBuilt = errors.New("the pipeline is nil or zero; make it with pipeline.New, and check the error")

// NotBuiltHandler is the handler of a nil or zero pipeline, for consumer.New to refuse.
func NotBuiltHandler(context.Context, broker.Message) error { return ErrNotBuilt }

// IsNotBuiltHandler reports whether handler is [NotBuiltHandler].
func IsNotBuiltHandler(handler func(context.Context, broker.Message) error) bool {
	return reflect.ValueOf(handler).Pointer() == reflect.ValueOf(NotBuiltHandler).Pointer()
}

// RunError is the failure of one run: an error for each step that failed, or that the
// context kept from starting. Unlike the errors of errors.Join, each stands for
// separate work, so what is true of one says nothing about the others.
type RunError struct{ Steps []error }

func (e *RunError) Error() string   { return errors.Join(e.Steps...).Error() }
func (e *RunError) Unwrap() []error { return e.Steps }
