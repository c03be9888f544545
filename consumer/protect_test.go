package consumer_test

import (
	"context"
	"os"
	"os/exec"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/memory"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/consumer/consumertest"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/identity"
)

// scribble writes to every byte of m that it can reach.
func scribble(m broker.Message) {
	clear(m.Key)
	clear(m.Value)
	for i := range m.Headers {
		clear(m.Headers[i].Value)
		m.Headers[i].Key = "scribbled"
	}
}

func TestNothingGivenToAnObserverFilterOrHookCanChangeTheEngine(t *testing.T) {
	filter := func(f errorpolicy.Failure) bool { scribble(f.Message); return true }
	hook := func(ctx context.Context, f errorpolicy.Failure) (*broker.Message, error) {
		scribble(f.Message)
		return notify(ctx, f)
	}
	transform := func(f errorpolicy.Failure, m broker.Message) (broker.Message, error) {
		scribble(f.Message)
		return m, nil
	}
	h := answering(errA)
	cfg := config(h.handle,
		retry(1).ApplyWhen(filter).Publish("N", hook),
		retryIn("R", time.Second).Publish("N", hook),
		move("D").ApplyWhen(filter).Transform(transform).Publish("N", hook))
	spoil := func(step *errorpolicy.Step) {
		clear(step.Notifications)
		clear(step.Transforms)
		step.Action, step.Topic, step.Limit = errorpolicy.ActionSkip, "elsewhere", 0
	}
	cfg.Observer = func(ev consumer.Event) {
		if scribble(ev.Message); ev.Decision.Step != nil {
			spoil(ev.Decision.Step)
		}
	}
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		for _, step := range k.Consumer.Routes()[0].OnError.Steps() {
			spoil(&step)
		}
		for _, m := range keyed(5, 5) {
			m.Headers = broker.Headers{{Key: "own", Value: []byte("1")}}
			k.Broker.Append("T", m)
		}
		k.Settle()
		letters := k.Broker.Messages("D")
		assert.ElementsMatch(t, numbers(5), valuesOf(letters))
		assert.Equal(t, slices.Repeat([]string{"1"}, 5), headersOf(letters, "own"))
		assert.Equal(t, slices.Repeat([]string{"T"}, 5), headersOf(letters, "x-source-topic"))
		assert.Equal(t, make([]string, 5), headersOf(letters, "x-transformed"))
		assert.Len(t, k.Broker.Messages("N"), 15)
		assert.Equal(t, 15, h.count())
	})
}

// It runs outside the test kit, which would fail it.
func TestAHandlerThatWritesToAMessageCannotDamageItsOrigin(t *testing.T) {
	for _, batched := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			b := memory.New()
			var identities []string
			damage := func(_ context.Context, m broker.Message) error {
				m.Value[0]++
				identities = append(identities, identity.Of(m))
				if m.Moved() {
					scribble(m)
				}
				return errA
			}
			cfg := config(damage, retryIn("R", time.Second), retry(1), move("D"))
			if batched {
				cfg.Handler, cfg.Batch.Handler = nil, func(ctx context.Context, batch []broker.Message) error { return damage(ctx, batch[0]) }
			}
			b.Append("T", message("k", "value"))
			shutdown := launch(t, b, cfg)
			time.Sleep(time.Minute)
			require.NoError(t, shutdown())

			source := b.Messages("T")[0]
			assert.Equal(t, "value", string(source.Value))
			assert.Equal(t, slices.Repeat([]string{identity.Of(source)}, 3), identities)
			require.Len(t, b.Messages("D"), 1)
			assert.Equal(t, source.Position(), b.Messages("D")[0].Origin())
			assert.Equal(t, b.Messages("R")[0].Value, b.Messages("D")[0].Value)
		})
	}
}

func TestTheKitFailsATestWhoseHandlerWritesToAMessage(t *testing.T) {
	const inChild = "MULLIGAN_TEST_CHILD"
	if os.Getenv(inChild) != "" {
		consumertest.Run(t, config(func(_ context.Context, m broker.Message) error { m.Value[0]++; return nil }), func(_ *testing.T, k *kit) {
			k.Send("T", "m0")
			k.Settle()
		})
		return
	}
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), inChild+"=1")
	output, err := child.CombinedOutput()
	assert.Error(t, err)
	assert.Contains(t, string(output), "the handler wrote to the bytes of T/0/0")
}
