package errorpolicy_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	ep "github.com/mulligan/mulligan/errorpolicy"
)

var (
	errA  = errors.New("A")
	errA1 = fmt.Errorf("A1: %w", errA)
	errB  = errors.New("B")
	errC  = errors.New("C")
)

func applies(p ep.Policy, err error, attempts int) bool {
	return ep.Chain(p).Decide(ep.Failure{Err: err, Attempts: attempts}, nil).Number == 1
}

func hook(context.Context, ep.Failure) (*broker.Message, error) { return nil, nil }

func TestApplyToIsAlternativesAndExcludeWins(t *testing.T) {
	for _, p := range []ep.Policy{
		ep.Retry().ApplyTo(ep.Is(errA), ep.Is(errB)).Exclude(ep.Is(errA1)),
		ep.MoveMessage("D").Exclude(ep.Is(errA1)).ApplyTo(ep.Is(errA)).ApplyTo(ep.Is(errB)),
		ep.Skip().ApplyTo(ep.Is(errA), ep.Is(errB)).Exclude(ep.Is(errA1)).Exclude(ep.Is(errC)),
		ep.Stop().ApplyTo(ep.Is(errA), ep.Is(errB)).Exclude(ep.Is(errA1)),
	} {
		for err, want := range map[error]bool{errA: true, errA1: false, errB: true, errC: false} {
			assert.Equal(t, want, applies(p, err, 1), "%v; %v", p, err)
		}
	}
}

func TestEveryApplyWhenMustAgree(t *testing.T) {
	p := ep.Retry().
		ApplyWhen(func(f ep.Failure) bool { return f.Attempts <= 5 }).
		ApplyWhen(func(f ep.Failure) bool { return f.Err.Error() != "no" })
	assert.True(t, applies(p, errA, 3))
	assert.False(t, applies(p, errA, 6))
	assert.False(t, applies(p, errors.New("no"), 3))
}

func TestMatchingSeesThroughWrappingAndJoining(t *testing.T) {
	err := fmt.Errorf("outer: %w", errors.Join(errB, ep.Unrecoverable(&fs.PathError{Err: errA})))
	assert.True(t, ep.Is(errA).Match(err))
	assert.True(t, ep.As[*fs.PathError]().Match(err))
	assert.True(t, ep.Where("outer", func(err error) bool { return strings.HasPrefix(err.Error(), "outer") }).Match(err))
	assert.True(t, ep.IsUnrecoverable(err))
	assert.False(t, ep.Is(errC).Match(err))
	assert.False(t, ep.Matcher{}.Match(err))
	assert.NoError(t, ep.Unrecoverable(nil))
}

func TestPoliciesDerivedFromOneShareNothing(t *testing.T) {
	base := ep.Skip().ApplyTo(ep.Is(fs.ErrExist)).ApplyTo(ep.Is(fs.ErrClosed)).ApplyTo(ep.Is(errC))
	a, b := base.ApplyTo(ep.Is(errA)), base.ApplyTo(ep.Is(errB))
	assert.True(t, applies(a, errA, 1))
	assert.False(t, applies(a, errB, 1))
	assert.True(t, applies(b, errB, 1))
	assert.False(t, applies(base, errA, 1))
}

func TestBackoffGoesByTheStepsOwnCount(t *testing.T) {
	c := ep.Chain(ep.Retry().MaxFailedAttempts(5), ep.Retry().Backoff(ep.BackoffFunc(func(n int) time.Duration { return time.Duration(n) })))
	d := c.Decide(ep.Failure{Err: errA, Attempts: 8}, []int{5, 2})
	assert.Equal(t, []int{2, 3, 3}, []int{d.Number, d.Count, int(d.Wait)})
}

func TestValidateNamesEachMistake(t *testing.T) {
	for want, c := range map[string]ep.ErrorPolicyChain{
		"step 2 (Retry): unreachable, since step 1 (Skip)":       ep.Chain(ep.Skip(), ep.Retry()),
		"step 2 (Skip): unreachable, since step 1 (Stop)":        ep.Chain(ep.Stop(), ep.Skip()),
		"step 2 (Skip): unreachable, since step 1 (MoveMessage)": ep.Chain(ep.MoveMessage("D"), ep.Skip()),
		"step 1 (Skip): ApplyTo has no matchers":                 ep.Chain(ep.Skip().ApplyTo([]ep.Matcher{}...)),
		"step 1 (Skip): ApplyTo is given a zero Matcher":         ep.Chain(ep.Skip().ApplyTo(ep.Matcher{})),
		"step 1 (Skip): Exclude is given Is(nil)":                ep.Chain(ep.Skip().Exclude(ep.Is(nil))),
		`step 1 (Skip): ApplyTo is given Where("x", nil)`:        ep.Chain(ep.Skip().ApplyTo(ep.Where("x", nil))),
		"step 1 (Retry): MaxFailedAttempts(0) is under 1":        ep.Chain(ep.Retry().MaxFailedAttempts(0)),
		"step 1 (Retry): the backoff is nil":                     ep.Chain(ep.Retry().Backoff(nil)),
		"step 1 (Retry): the backoff Fixed(-1s) is negative":     ep.Chain(ep.Retry().Backoff(ep.Fixed(-time.Second))),
		"step 1 (Retry): Exponential(1m0s, 1s) needs":            ep.Chain(ep.Retry().Backoff(ep.Exponential(time.Minute, time.Second))),
		"step 1 (MoveMessage): the topic is empty":               ep.Chain(ep.MoveMessage("")),
		"step 1 (MoveMessage): Transform is given nil":           ep.Chain(ep.MoveMessage("D").Transform(nil)),
		"step 1 (Stop): ApplyWhen is given nil":                  ep.Chain(ep.Stop().ApplyWhen(nil)),
		"step 1 (Stop): Publish has an empty topic":              ep.Chain(ep.Stop().Publish("", hook)),
		"step 1 (Stop): Publish is given a nil hook":             ep.Chain(ep.Stop().Publish("N", nil)),
		"step 1 (Stop): the policy is nil":                       ep.Chain(nil),
	} {
		assert.ErrorContains(t, c.Validate(), want)
	}
}

func TestStepsThatCanDeclineLeaveTheNextReachable(t *testing.T) {
	require.NoError(t, ep.Chain(
		ep.Retry(),
		ep.MoveMessage("R").RetryAfter(ep.Fixed(0)),
		ep.MoveMessage("D").MaxFailedAttempts(1),
		ep.Skip().Exclude(ep.Is(errA)),
		ep.Stop(),
	).Validate())
}

func TestDecidingAllocatesNothing(t *testing.T) {
	c := ep.Chain(ep.Stop().ApplyTo(ep.As[*fs.PathError]()), ep.Retry().MaxFailedAttempts(2), ep.MoveMessage("D"))
	counts := []int{0, 1, 0}
	assert.Zero(t, testing.AllocsPerRun(100, func() { c.Decide(ep.Failure{Err: errA1}, counts) }))
}
