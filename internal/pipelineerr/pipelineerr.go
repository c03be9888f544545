// Package pipelineerr has the errors that package pipeline returns and that
// package errorpolicy must know, since the second cannot import the first.
package pipelineerr

import "errors"

// ErrNotBuilt is the error of a nil or zero pipeline. It is the program's fault
// and no message's, so no policy accepts it.
var ErrNotBuilt = errors.New("the pipeline is nil or zero; make it with pipeline.New, and check the error")

// RunError is the failure of one run: an error for each step that failed, or that the
// context kept from starting. Unlike the errors of errors.Join, each stands for
// separate work, so what is true of one says nothing about the others.
type RunError struct{ Steps []error }

func (e *RunError) Error() string   { return errors.Join(e.Steps...).Error() }
func (e *RunError) Unwrap() []error { return e.Steps }
