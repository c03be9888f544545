package errorpolicy_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/memory"
	"github.com/mulligan/mulligan/consumer"
	ep "github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/errorpolicy/retry"
)

func newConsumer(p ep.Policy) error {
	_, err := consumer.New(memory.New(), consumer.Config{
		Group: "g", Topics: []string{"T"}, OnError: ep.Chain(p),
		Handler: func(context.Context, broker.Message) error { return nil },
	})
	return err
}

func TestZeroAndNilPoliciesAreRefused(t *testing.T) {
	for want, policies := range map[string][]ep.Policy{
		"a zero SkipPolicy; start from errorpolicy.Skip()": {ep.SkipPolicy{}, new(ep.SkipPolicy), ep.SkipPolicy{}.ApplyTo(ep.Is(errA))},
		"a zero MovePolicy":      {ep.MovePolicy{}, ep.MovePolicy{}.RetryAfter(ep.Fixed(1)).MaxFailedAttempts(1)},
		"a zero RetryPolicy":     {ep.RetryPolicy{}, ep.RetryPolicy{}.MaxFailedAttempts(3).Backoff(ep.Fixed(1))},
		"is a nil *errorpolicy.": {(*ep.SkipPolicy)(nil), (*ep.MovePolicy)(nil), (*ep.RetryPolicy)(nil), (*ep.StopPolicy)(nil)},
	} {
		for _, p := range policies {
			assert.ErrorContains(t, newConsumer(p), want)
		}
	}
	_, err := retry.New(retry.Config{Policy: ep.RetryPolicy{}.MaxFailedAttempts(3)})
	assert.ErrorContains(t, err, "a zero RetryPolicy")
}

func TestAZeroStopPolicyAndAPointerToAPolicyAreValid(t *testing.T) {
	assert.NoError(t, newConsumer(ep.StopPolicy{}))
	assert.NoError(t, newConsumer(new(ep.Skip())))
}
