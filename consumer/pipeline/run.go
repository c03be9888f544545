package pipeline

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/internal/attempt"
	"github.com/mulligan/mulligan/internal/escape"
	"github.com/mulligan/mulligan/internal/pipelineerr"
)

// Report tells what became of each step of one run.
type Report struct {
	Steps []StepReport // in the order they were added

	builder *Builder
	input   any
	message broker.Message
}

// StepReport is one step's part in a run.
type StepReport struct {
	Name     string
	State    State
	Attempts int
	Time     time.Duration // with the waits between attempts
	Err      error         // also of a step that the context kept from starting

	output any
	late   bool // the context had ended when the step did
}

// State is how a step ended.
type State string

// The states.
const (
	Succeeded State = "succeeded"
	Failed    State = "failed"
	Skipped   State = "skipped" // a step before it failed, or the context ended

	started State = "started"
)

// StepError is the failure of a step that gave up, or that the context kept from
// starting.
type StepError struct {
	Step string
	Err  error
}

func (e *StepError) Error() string { return fmt.Sprintf("step %s: %v", e.Step, e.Err) }
func (e *StepError) Unwrap() error { return e.Err }

type nameKey struct{}

// StepName returns the name of the step whose function or retry hook was given
// ctx.
func StepName(ctx context.Context) string {
	name, _ := ctx.Value(nameKey{}).(string)
	return name
}

// Run runs the steps. Those that are ready start in the order they were added.
// A failed step's dependants are skipped, and unrelated steps go on. The error
// is nil only if all succeeded. It joins a [*StepError] for each failed step, and
// one with context.Cause for each step that the context kept from starting.
func (p *Pipeline[In]) Run(ctx context.Context, input In) (*Report, error) {
	return p.run(ctx, broker.Message{}, input)
}

// Handle is Run in the shape that consumer.JSON and consumer.Decode take. A
// step's retries rerun no other step; a retry by the consumer's chain reruns all.
// No step starts once ctx has ended.
func (p *Pipeline[In]) Handle(ctx context.Context, m broker.Message, input In) error {
	_, err := p.run(ctx, m, input)
	return err
}

// Handler returns the consumer's handler for a pipeline of undecoded messages.
func Handler(p *Pipeline[broker.Message]) func(context.Context, broker.Message) error {
	if !p.built() {
		return pipelineerr.NotBuiltHandler
	}
	return func(ctx context.Context, m broker.Message) error { return p.Handle(ctx, m, m) }
}

func (p *Pipeline[In]) built() bool { return p != nil && p.b != nil }

func (p *Pipeline[In]) run(ctx context.Context, m broker.Message, input In) (*Report, error) {
	if !p.built() {
		return new(Report), pipelineerr.ErrNotBuilt
	}
	r := &Report{builder: p.b, input: input, message: m}
	return r, r.run(ctx)
}

func (r *Report) run(ctx context.Context) error {
	steps := r.builder.steps
	r.Steps = make([]StepReport, len(steps))
	for i, s := range steps {
		r.Steps[i].Name, r.Steps[i].State = s.name, Skipped
	}

	// Only this goroutine writes a State. A step's goroutine has the rest of its report.
	ended := make(chan int)
	for running := 0; ; running-- {
		for i := 0; i < len(steps) && running < max(1, r.builder.Concurrency) && ctx.Err() == nil; i++ {
			if r.Steps[i].State == Skipped && r.succeeded(steps[i].needs) {
				r.Steps[i].State = started
				running++
				go r.runStep(ctx, i, ended)
			}
		}
		if running == 0 {
			return r.err(ctx)
		}
		own := &r.Steps[<-ended]
		if own.State = Succeeded; own.Err != nil {
			own.State = Failed
		}
	}
}

func (r *Report) runStep(ctx context.Context, i int, ended chan<- int) {
	own, start := &r.Steps[i], time.Now()
	defer func() {
		own.Time, own.late = time.Since(start), ctx.Err() != nil
		ended <- i
	}()
	escape.Catch(func() {
		own.Err = r.builder.steps[i].run(context.WithValue(ctx, nameKey{}, own.Name), r, own)
	}, func(escaped *errorpolicy.PanicError) { own.Err = escaped })
}

func (r *Report) succeeded(steps []int) bool {
	return !slices.ContainsFunc(steps, func(i int) bool { return r.Steps[i].State != Succeeded })
}

// err returns the run's error, and gives one to each step that the context kept
// from starting.
func (r *Report) err(ctx context.Context) error {
	var errs []error
	for i := range r.Steps {
		own := &r.Steps[i]
		if own.State == Skipped && !slices.ContainsFunc(r.builder.steps[i].needs, r.rulesOutDependants) {
			own.Err = fmt.Errorf("not started: %w", attempt.ContextError(ctx))
		}
		if own.Err != nil {
			errs = append(errs, &StepError{own.Name, own.Err})
		}
	}
	if errs == nil {
		return nil
	}
	return &pipelineerr.RunError{Steps: errs}
}

// rulesOutDependants reports whether step i failed before the context ended, or was
// left out for a step that did. Its dependants then have no error of their own.
func (r *Report) rulesOutDependants(i int) bool {
	s := &r.Steps[i]
	return s.State == Failed && !s.late || s.State == Skipped && s.Err == nil
}
