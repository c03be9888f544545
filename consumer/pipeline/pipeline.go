// Package pipeline runs named steps that depend on each other, each under its
// own retry policy.
//
//	p, err := pipeline.New(func(b *pipeline.Builder, order pipeline.Value[Order]) {
//		stock := pipeline.Step(b, "reserve", order, reserve, nil)
//		paid := pipeline.Step(b, "charge", order, charge, patiently)
//		pipeline.Step(b, "ship", pipeline.Both(stock, paid), ship, nil)
//	})
//
// A step takes the output of steps made before it, so the compiler checks the
// types and a cycle cannot be written. Run a pipeline by itself with
// [Pipeline.Run], or as a handler with consumer.JSON(p.Handle).
package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/errorpolicy/retry"
	"github.com/mulligan/mulligan/internal/escape"
)

// Pipeline is a checked set of steps whose input is an In. It is safe for
// concurrent use. Only [New] makes one: a nil or zero Pipeline cannot run.
type Pipeline[In any] struct{ b *Builder }

// Builder collects a pipeline's steps. It is valid only inside [New].
type Builder struct {
	// Concurrency is how many steps of one run may run at once. Default 1.
	Concurrency int

	steps    []step
	mistakes []error
	built    bool
}

type step struct {
	name  string
	needs []int
	run   func(context.Context, *Report, *StepReport) error
}

// New has build add the steps, and returns the pipeline or every mistake in it.
func New[In any](build func(b *Builder, input Value[In])) (*Pipeline[In], error) {
	if build == nil {
		return nil, errors.New("pipeline: the build function is nil")
	}
	b := new(Builder)
	build(b, Value[In]{builder: b, get: func(r *Report) In { return unbox[In](r.input) }})
	b.built = true
	if len(b.steps) == 0 {
		b.mistakes = append(b.mistakes, errors.New("it has no steps"))
	}
	if b.Concurrency < 0 {
		b.mistakes = append(b.mistakes, errors.New("its Concurrency is negative"))
	}
	if err := errors.Join(b.mistakes...); err != nil {
		return nil, fmt.Errorf("pipeline: %w", err)
	}
	return &Pipeline[In]{b}, nil
}

// Message is the message that a run handles. It is zero under [Pipeline.Run].
func (b *Builder) Message() Value[broker.Message] {
	return Value[broker.Message]{builder: b, get: func(r *Report) broker.Message { return r.message }}
}

// Step adds a step that runs once the steps behind from have succeeded, and
// returns its output. A nil retrier makes one attempt. A panic is a failure like
// any other.
func Step[In, Out any](b *Builder, name string, from Value[In], f func(context.Context, In) (Out, error), retrier *retry.Retrier) Value[Out] {
	if b.built {
		panic("pipeline: Step was called after New returned")
	}
	mistakeIf := func(wrong bool, text string) {
		if wrong {
			b.mistakes = append(b.mistakes, fmt.Errorf("step %d (%q) %s", len(b.steps)+1, name, text))
		}
	}
	mistakeIf(strings.TrimSpace(name) == "", "has no name")
	mistakeIf(slices.ContainsFunc(b.steps, func(s step) bool { return s.name == name }), "has the name of an earlier step")
	mistakeIf(from.builder != b, "depends on a value that no earlier step of this pipeline gives")
	mistakeIf(f == nil, "has no function")

	index := len(b.steps)
	b.steps = append(b.steps, step{name, from.needs, func(ctx context.Context, r *Report, own *StepReport) error {
		in := from.get(r)
		return retrier.Run(ctx, func(ctx context.Context) (err error) {
			own.Attempts++
			escape.Catch(func() { own.output, err = f(ctx, in) }, func(escaped *errorpolicy.PanicError) { err = escaped })
			return err
		})
	}})
	return Value[Out]{b, []int{index}, func(r *Report) Out { return unbox[Out](r.Steps[index].output) }}
}

// unbox allows for T being an interface, whose nil has no dynamic type.
func unbox[T any](boxed any) T {
	value, _ := boxed.(T)
	return value
}
