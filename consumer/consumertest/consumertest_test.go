package consumertest

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/errorpolicy"
)

func TestAChainThatNeverSettlesIsToldOfWithATrace(t *testing.T) {
	for name, row := range map[string]struct {
		policy errorpolicy.Policy
		want   string
	}{
		"retries with a wait":  {errorpolicy.Retry().Backoff(errorpolicy.Fixed(time.Minute)), `after 1h0m0s, "T" still has a lag of 1`},
		"retries with no wait": {errorpolicy.Retry().Backoff(errorpolicy.Fixed(0)), "a message has failed 10000 times"},
		"moves with no wait":   {errorpolicy.MoveMessage("R").RetryAfter(errorpolicy.Fixed(0)), "a message has failed 10000 times"},
	} {
		t.Run(name, func(t *testing.T) {
			cfg := consumer.Config{
				Topics:  []string{"T"},
				Handler: func(context.Context, broker.Message) error { return assert.AnError },
				OnError: errorpolicy.Chain(row.policy),
			}
			Run(t, cfg, func(t *testing.T, k *Kit) {
				k.Patience = time.Hour
				k.Send("T", "m0")
				assert.EqualError(t, k.settle(), row.want)
				assert.Contains(t, k.Trace(), "Failed T/0/0")
				assert.Equal(t, 51, strings.Count(k.Trace(), "\n"))
			})
		})
	}
}

func TestAHandlerThatIsStillAsleepAtTheEndIsWaitedFor(t *testing.T) {
	var woke atomic.Bool
	Run(t, consumer.Config{Topics: []string{"T"}, Handler: func(context.Context, broker.Message) error {
		time.Sleep(time.Hour)
		woke.Store(true)
		return nil
	}}, func(_ *testing.T, k *Kit) { k.Send("T", "m0") })
	assert.True(t, woke.Load())
}
