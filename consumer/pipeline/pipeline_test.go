package pipeline_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/consumer/consumertest"
	"github.com/mulligan/mulligan/consumer/pipeline"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/errorpolicy/retry"
)

type (
	builder = pipeline.Builder
	number  = pipeline.Value[int]
)

var errDisk = &fs.PathError{Op: "read", Path: "x", Err: errors.New("broken")}

func next(_ context.Context, n int) (int, error) { return n + 1, nil }
func fail(context.Context, int) (int, error)     { return 0, errDisk }

func twice(t *testing.T) *retry.Retrier {
	r, err := retry.New(retry.Config{Policy: errorpolicy.Retry().MaxFailedAttempts(2).Backoff(errorpolicy.Fixed(time.Second))})
	require.NoError(t, err)
	return r
}

func must(t *testing.T, build func(*builder, number)) *pipeline.Pipeline[int] {
	p, err := pipeline.New(build)
	require.NoError(t, err)
	return p
}

func summary(r *pipeline.Report) (lines []string) {
	for _, s := range r.Steps {
		lines = append(lines, fmt.Sprintf("%s %s %d %v", s.Name, s.State, s.Attempts, s.Time))
	}
	return lines
}

func TestOutputsReachDependants(t *testing.T) {
	var text pipeline.Value[string]
	p := must(t, func(b *builder, in number) {
		one := pipeline.Step(b, "one", in, next, nil)
		two := pipeline.Step(b, "two", one, next, nil)
		none := pipeline.Step(b, "none", in, func(context.Context, int) (fmt.Stringer, error) { return nil, nil }, nil)
		text = pipeline.Step(b, "text", pipeline.Both(pipeline.All(in, one, two), none),
			func(_ context.Context, p pipeline.Pair[[]int, fmt.Stringer]) (string, error) {
				return fmt.Sprint(p), nil
			}, nil)
	})
	report, err := p.Run(t.Context(), 10)
	require.NoError(t, err)
	got, ok := text.In(report)
	assert.True(t, ok)
	assert.Equal(t, "{[10 11 12] <nil>}", got)
}

func TestReadyStepsStartInOrderAsFarAsConcurrencyAllows(t *testing.T) {
	for concurrency, want := range map[int][]int{0: {0, 1, 2, 3}, 2: {0, 1, 0, 1}, 9: {0, 1, 0, 0}} {
		synctest.Test(t, func(t *testing.T) {
			start, began := time.Now(), make([]int, 4)
			work := func(i int) func(context.Context, int) (int, error) {
				return func(context.Context, int) (int, error) {
					began[i] = int(time.Since(start).Seconds())
					time.Sleep(time.Second)
					return 0, nil
				}
			}
			_, err := must(t, func(b *builder, in number) {
				b.Concurrency = concurrency
				a := pipeline.Step(b, "a", in, work(0), nil)
				pipeline.Step(b, "after a", in.After(a), work(1), nil)
				pipeline.Step(b, "b", in, work(2), nil)
				pipeline.Step(b, "c", in, work(3), nil)
			}).Run(t.Context(), 0)
			require.NoError(t, err)
			assert.Equal(t, want, began)
		})
	}
}

func TestAFailedStepSkipsItsDependantsAndNoOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var last number
		report, err := must(t, func(b *builder, in number) {
			broken := pipeline.Step(b, "broken", in, fail, twice(t))
			last = pipeline.Step(b, "grandchild", pipeline.Step(b, "child", broken, next, nil), next, nil)
			pipeline.Step(b, "panics", in, func(context.Context, int) (int, error) { panic("oh") }, twice(t))
			pipeline.Step(b, "exits", in, func(context.Context, int) (int, error) { runtime.Goexit(); return 0, nil }, nil)
			pipeline.Step(b, "unrelated", in, next, nil)
		}).Run(t.Context(), 0)
		assert.Equal(t, []string{
			"broken failed 3 2s", "child skipped 0 0s", "grandchild skipped 0 0s", "panics failed 3 2s", "exits failed 1 0s", "unrelated succeeded 1 0s",
		}, summary(report))
		assert.EqualError(t, err, "step broken: after 3 attempts: read x: broken\nstep panics: after 3 attempts: panic: oh\nstep exits: runtime.Goexit was called")
		_, ok := last.In(report)
		assert.False(t, ok)
	})
}

func TestARunThatIsCutShortIsNoSuccess(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	report, err := must(t, func(b *builder, in number) {
		pipeline.Step(b, "first", in, func(context.Context, int) (int, error) { cancel(); return 0, nil }, nil)
		pipeline.Step(b, "second", in, next, nil)
	}).Run(ctx, 0)
	assert.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, pipeline.Skipped, report.Steps[1].State)
}

func TestMistakesAreRefusedBeforeAnythingRuns(t *testing.T) {
	var foreign, later number
	must(t, func(b *builder, in number) { foreign = pipeline.Step(b, "a", in, next, nil) })
	_, err := pipeline.New(func(b *builder, in number) {
		early := pipeline.Step(b, "a", later, next, nil) // the nearest thing to a cycle
		later = pipeline.Step(b, "a", early, next, nil)
		pipeline.Step[int, int](b, "", in.After(foreign), nil, nil)
	})
	assert.EqualError(t, err, `pipeline: step 1 ("a") depends on a value that no earlier step of this pipeline gives
step 2 ("a") has the name of an earlier step
step 3 ("") has no name
step 3 ("") depends on a value that no earlier step of this pipeline gives
step 3 ("") has no function`)
}

func TestAsAHandlerAStepThatGivesUpIsNamedInTheDeadLetter(t *testing.T) {
	var reserved []broker.Position
	p := must(t, func(b *builder, in number) {
		held := pipeline.Step(b, "reserve", b.Message(), func(_ context.Context, m broker.Message) (int, error) {
			reserved = append(reserved, m.Position())
			return 0, nil
		}, nil)
		pipeline.Step(b, "charge", in.After(held), fail, twice(t))
	})
	consumertest.Run(t, consumer.Config{
		Topics:  []string{"T"},
		Handler: consumer.JSON(p.Handle),
		OnError: errorpolicy.Chain(errorpolicy.MoveMessage("D").ApplyTo(errorpolicy.As[*fs.PathError]())),
	}, func(t *testing.T, k *consumertest.Kit) {
		k.Send("T", "7")
		k.Settle()
		assert.Equal(t, []broker.Position{{Topic: "T"}}, reserved)
		dead := k.Broker.Messages("D")[0].Headers
		assert.Equal(t, "step charge: after 3 attempts: read x: broken", dead.Get("x-failure-reason"))
		assert.Equal(t, "*fs.PathError", dead.Get("x-failure-type"))
	})
}
