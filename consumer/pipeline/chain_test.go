package pipeline_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/consumer/consumertest"
	"github.com/mulligan/mulligan/consumer/pipeline"
	ep "github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/errorpolicy/retry"
)

type duplicateError struct{}

func (duplicateError) Error() string { return "duplicate" }

var errDuplicate = duplicateError{}

func failWith(err error) func(context.Context, int) (int, error) {
	return func(context.Context, int) (int, error) { return 0, err }
}

// failureOf runs an unrelated step for each error.
func failureOf(t *testing.T, errs ...error) error {
	_, err := must(t, func(b *builder, in number) {
		for i, err := range errs {
			pipeline.Step(b, strconv.Itoa(i), in, failWith(err), nil)
		}
	}).Run(t.Context(), 0)
	return err
}

func applies(p ep.Policy, err error) bool {
	return ep.Chain(p).Decide(ep.Failure{Err: err}, nil).Number == 1
}

// opaqueError shows its error through Is and As alone, as some multi-errors do.
type opaqueError struct{ error }

func (e opaqueError) Is(target error) bool { return errors.Is(e.error, target) }
func (e opaqueError) As(target any) bool   { return errors.As(e.error, target) }

func TestASkipMustAcceptTheErrorOfEachStep(t *testing.T) {
	isDuplicate := func(err error) bool { return errors.Is(err, errDuplicate) }
	for _, skip := range []ep.Policy{
		ep.Skip().ApplyTo(ep.Is(errDuplicate)),
		ep.Skip().ApplyTo(ep.As[duplicateError]()),
		ep.Skip().ApplyTo(ep.Where("a duplicate", isDuplicate)),
		ep.Skip().ApplyWhen(func(f ep.Failure) bool { return isDuplicate(f.Err) }),
		ep.Skip().Exclude(ep.Where("all else", func(err error) bool { return !isDuplicate(err) })),
	} {
		for name, wrap := range map[string]func(error) error{
			"as it is":      func(err error) error { return err },
			"wrapped":       func(err error) error { return ep.Unrecoverable(fmt.Errorf("order: %w", err)) },
			"joined":        func(err error) error { return errors.Join(errDuplicate, err) },
			"after another": func(err error) error { return errors.Join(failureOf(t, errDuplicate), err) },
			"retried":       func(err error) error { return &retry.Error{Attempts: 1, Err: err} },
			"as a step":     func(err error) error { return failureOf(t, err) },
			"behind As":     func(err error) error { return opaqueError{err} },
		} {
			assert.True(t, applies(skip, wrap(failureOf(t, errDuplicate, nil, errDuplicate))), "%v: %s", skip, name)
			assert.False(t, applies(skip, wrap(failureOf(t, errDuplicate, errDisk))), "%v: %s", skip, name)
			assert.False(t, applies(skip, wrap(failureOf(t, errDisk, errDuplicate))), "%v: %s", skip, name)
		}
		assert.True(t, applies(skip, errors.Join(errDuplicate, errDisk)), "a plain join")
	}

	both := failureOf(t, errDuplicate, errDisk)
	assert.True(t, applies(ep.Skip(), both))
	assert.True(t, applies(ep.Skip().ApplyTo(ep.Is(errDuplicate), ep.As[*fs.PathError]()), both))
	assert.True(t, applies(ep.MoveMessage("D").ApplyTo(ep.Is(errDuplicate)), both))
}

func TestAMessageIsSkippedOnlyIfNoOtherStepWasCutOff(t *testing.T) {
	slow := func(err error) func(context.Context, int) (int, error) {
		return func(ctx context.Context, _ int) (int, error) { <-ctx.Done(); return 0, err }
	}
	const cutOff = "\nstep charge: not started: context deadline exceeded"
	for name, row := range map[string]struct {
		build  func(*builder, number)
		reason string // of the letter; none if the message is skipped
	}{
		"an unrelated step never starts": {func(b *builder, in number) {
			pipeline.Step(b, "check", in, failWith(errDuplicate), nil)
			pipeline.Step(b, "charge", pipeline.Step(b, "slow", in, slow(nil), nil), next, nil)
		}, "step check: after 1 attempt: duplicate" + cutOff},
		"the failed step took all the time": {func(b *builder, in number) {
			pipeline.Step(b, "charge", pipeline.Step(b, "check", in, slow(errDuplicate), nil), next, nil)
		}, "step check: after 1 attempt (context deadline exceeded): duplicate" + cutOff},
		"all depend on the failed step": {func(b *builder, in number) {
			checked := pipeline.Step(b, "check", in, failWith(errDuplicate), nil)
			pipeline.Step(b, "ship", pipeline.Step(b, "charge", checked, next, nil), next, nil)
		}, ""},
		"the deadline passes and cuts off no step": {func(b *builder, in number) {
			checked := pipeline.Step(b, "check", in, failWith(errDuplicate), nil)
			pipeline.Step(b, "charge", checked.After(pipeline.Step(b, "slow", in, slow(nil), nil)), next, nil)
		}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			consumertest.Run(t, consumer.Config{
				Topics: []string{"T"}, Handler: consumer.JSON(must(t, row.build).Handle), ExecutionTimeout: time.Second,
				OnError: ep.Chain(ep.Skip().ApplyTo(ep.Is(errDuplicate)), ep.MoveMessage("D")),
			}, func(t *testing.T, k *consumertest.Kit) {
				k.Send("T", "7")
				k.Settle()
				if row.reason == "" {
					assert.Equal(t, []ep.Action{ep.ActionSkip}, k.Decisions())
					return
				}
				require.Equal(t, []ep.Action{ep.ActionMove}, k.Decisions())
				assert.Equal(t, row.reason, k.Broker.Messages("D")[0].Headers.Get(broker.HeaderFailureReason))
				assert.Contains(t, k.Trace(), "each step of the pipeline")
			})
		})
	}
}

func TestAStepThatNeverStartedHasTheContextsCause(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	defer cancel(nil)
	report, err := must(t, func(b *builder, in number) {
		pipeline.Step(b, "first", in, func(context.Context, int) (int, error) { cancel(errDisk); return 0, nil }, nil)
		pipeline.Step(b, "ship", pipeline.Step(b, "charge", in, next, nil), next, nil)
	}).Run(ctx, 0)

	assert.EqualError(t, err, "step charge: not started: context canceled: read x: broken\nstep ship: not started: context canceled: read x: broken")
	assert.ErrorIs(t, err, context.Canceled)
	assert.ErrorIs(t, report.Steps[2].Err, errDisk)
}

func TestAnUnrecoverableStepDoesNotCostAnotherItsRetries(t *testing.T) {
	charges := 0
	p := must(t, func(b *builder, in number) {
		pipeline.Step(b, "notify", in, failWith(ep.Unrecoverable(errDuplicate)), nil)
		pipeline.Step(b, "charge", in, func(context.Context, int) (int, error) {
			if charges++; charges < 3 {
				return 0, errDisk
			}
			return 0, nil
		}, nil)
	})
	consumertest.Run(t, consumer.Config{Topics: []string{"T"}, Handler: consumer.JSON(p.Handle), OnError: ep.Chain(ep.Retry(), ep.Skip())},
		func(t *testing.T, k *consumertest.Kit) {
			k.Send("T", "7")
			k.Settle()
			assert.Equal(t, []ep.Action{ep.ActionRetry, ep.ActionRetry, ep.ActionSkip}, k.Decisions())
		})
	assert.True(t, ep.IsUnrecoverable(ep.Unrecoverable(failureOf(t, errDisk))))
}

func TestTheLongestWaitOfTheStepsHolds(t *testing.T) {
	for want, err := range map[string]error{
		"1h0m0s false": failureOf(t, ep.After(time.Second, errDisk), ep.After(time.Hour, errDisk), ep.Throttled(time.Minute, errDisk)),
		"1m0s true":    failureOf(t, ep.After(time.Minute, errDisk), ep.Throttled(time.Minute, errDisk), errDisk),
		"2s true":      failureOf(t, ep.Unrecoverable(ep.After(time.Hour, errDisk)), ep.Throttled(2*time.Second, errDisk)),
		"3s false":     ep.After(3*time.Second, failureOf(t, ep.Throttled(time.Hour, errDisk))),
	} {
		assert.Equal(t, want, fmt.Sprint(ep.WaitOf(err)))
	}
}

func TestLookingForStepsCostsOtherErrorsNoMemory(t *testing.T) {
	chain := ep.Chain(ep.Retry().Within(time.Second), ep.Skip().ApplyTo(ep.Is(errDuplicate)))
	failure := ep.Failure{Err: errors.Join(errDuplicate, ep.After(time.Hour, errDisk))}
	assert.Zero(t, testing.AllocsPerRun(20, func() { chain.Decide(failure, nil) }))
}
