package consumer_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/consumer/consumertest"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/identity"
)

func retryIn(topic string, wait time.Duration) errorpolicy.MovePolicy {
	return move(topic).MaxFailedAttempts(1).RetryAfter(fixed(wait))
}

func failsOnce(_ context.Context, m broker.Message) error {
	if m.Attempt() == 1 {
		return errA
	}
	return nil
}

func TestACopyIsHandledWhenDueEvenAcrossARestart(t *testing.T) {
	for _, topic := range []string{"R", "T"} {
		t.Run("in "+topic, func(t *testing.T) {
			h := rejecting("bad")
			consumertest.Run(t, config(h.handle, retryIn(topic, 5*time.Minute), skip()), func(t *testing.T, k *kit) {
				k.Send("T", "bad")
				k.Advance(time.Minute)
				k.Restart()
				k.Send("T", "good")
				k.Settle()
				require.Equal(t, []string{"bad", "good", "bad"}, h.values())
				assert.Equal(t, time.Minute, h.seen()[1].at.Sub(h.seen()[0].at), "the partition moves on")
				assert.Equal(t, 5*time.Minute, h.seen()[2].at.Sub(h.seen()[0].at))
			})
		})
	}
}

func TestALongWaitDoesNotHoldUpAShorterOneWithAnotherKey(t *testing.T) {
	slow := func(f errorpolicy.Failure) bool { return string(f.Message.Key) == "slow" }
	cfg := config(failsOnce, retryIn("R", time.Hour).ApplyWhen(slow), retryIn("R", time.Second))
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		k.Broker.Append("T", message("slow", ""), message("quick", ""))
		k.Settle()
		handled := k.Events(consumer.Handled)
		require.Len(t, handled, 2)
		assert.Equal(t, "quick", string(handled[0].Message.Key))
		assert.Equal(t, []time.Duration{time.Second, time.Hour}, []time.Duration{handled[0].At, handled[1].At})
	})
}

func TestOtherGroupsPassOverOurCopies(t *testing.T) {
	for _, topic := range []string{"R", "T"} {
		t.Run("in "+topic, func(t *testing.T) {
			h := new(spy)
			consumertest.Run(t, config(h.handle, retryIn(topic, time.Second)), func(t *testing.T, k *kit) {
				failing := config(failsOnce, retryIn(topic, time.Second))
				failing.Group = "failing"
				launch(t, k.Broker, failing)
				k.Send("T", "m0")
				k.Advance(time.Minute)
				assert.Equal(t, 1, h.count())
				assert.Len(t, k.Events(consumer.PassedOver), 1)
				assert.Zero(t, k.Broker.Lag("test", topic)+k.Broker.Lag("failing", topic))
			})
		})
	}
}

func TestHeadersCopiedOntoANewMessageDoNotCount(t *testing.T) {
	h := &spy{answer: failsOnce}
	consumertest.Run(t, config(h.handle, retryIn("T", time.Hour)), func(t *testing.T, k *kit) {
		bystander := new(spy)
		other := config(bystander.handle)
		other.Group = "other"
		launch(t, k.Broker, other)
		k.Send("T", "old")
		k.Advance(time.Second)

		k.Broker.Append("T", broker.Message{Value: []byte("new"), Headers: k.Broker.Messages("T")[1].Headers})
		k.Advance(time.Second)
		assert.Equal(t, []string{"old", "new"}, bystander.values())
		require.Equal(t, []string{"old", "new"}, h.values(), "it is not held until the old copy is due")
		fresh := h.seen()[1].Message
		assert.Equal(t, 1, fresh.Attempt())
		assert.Equal(t, fresh.Position(), fresh.Origin())
		assert.NotEqual(t, identity.Of(h.seen()[0].Message), identity.Of(fresh))
	})
}

func TestACopyInASharedRetryTopicReturnsToItsRoute(t *testing.T) {
	orders, repairs := answering(errA), &spy{answer: func(_ context.Context, m broker.Message) error {
		if m.Topic == "D" {
			return errB
		}
		return nil
	}}
	cfg := config(orders.handle, retryIn("R", time.Second), move("D").MaxFailedAttempts(1))
	cfg.Routes = []consumer.Route{{Topics: []string{"D"}, Handler: repairs.handle, OnError: chain(retryIn("R", time.Second))}}
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		k.Send("T", "m0")
		k.Settle()
		require.NoError(t, k.Err())
		topics := func(s *spy) (all []string) {
			for _, c := range s.seen() {
				all = append(all, c.Topic)
			}
			return all
		}
		assert.Equal(t, []string{"T", "R"}, topics(orders))
		assert.Equal(t, []string{"D", "R"}, topics(repairs), "although its origin is the other route's topic")
	})
}

func TestACopyWhoseRouteIsGoneStopsRatherThanMeetTheWrongHandler(t *testing.T) {
	consumertest.Run(t, config(failsOnce, retryIn("R", time.Hour)), func(t *testing.T, k *kit) {
		k.Send("T", "m0")
		k.Advance(time.Second)
		require.NoError(t, k.Shutdown())

		h := new(spy)
		shutdown := launch(t, k.Broker, consumer.Config{Group: "test", Routes: []consumer.Route{
			{Topics: []string{"U"}, Handler: h.handle, OnError: chain(retryIn("R", time.Hour))},
			{Topics: []string{"V"}, Handler: h.handle, OnError: chain(retryIn("R", time.Hour))},
		}})
		k.Advance(2 * time.Hour)
		assert.ErrorContains(t, shutdown(), `R/0/0 belongs to the route of topic "T"`)
		assert.Zero(t, h.count())
		assert.Equal(t, 1, k.Broker.Lag("test", "R"))
	})
}
