package consumer_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/memory"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/consumer/consumertest"
	"github.com/mulligan/mulligan/deadletter"
	"github.com/mulligan/mulligan/errorpolicy"
)

// redriveD redrives the letters in D to a topic.
func redriveD(t *testing.T, b *memory.Broker, to string) {
	t.Helper()
	topic, err := deadletter.New(b, deadletter.Config{Topic: "D"})
	require.NoError(t, err)
	plan, err := topic.Plan(t.Context(), deadletter.Request{Action: deadletter.Redrive, To: to}, nil)
	require.NoError(t, err)
	_, err = plan.Run(t.Context(), "ana", nil)
	require.NoError(t, err)
}

func service(group, topic string, h consumer.Handler, policies ...errorpolicy.Policy) consumer.Config {
	return consumer.Config{Group: group, Topics: []string{topic}, Handler: h, OnError: chain(policies...)}
}

func TestALetterRedrivenToARetryTopicReachesOnlyTheRouteThatFailed(t *testing.T) {
	t.Run("two groups share the retry topic", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			b, ordersSpy, refundsSpy := memory.New(), new(spy), answering(errA, errA, nil)
			b.SetCompacted("refunds", true)
			launch(t, b, service("shipping", "orders", ordersSpy.handle, retryIn("R", time.Second), move("D")))
			launch(t, b, service("billing", "refunds", refundsSpy.handle, retryIn("R", time.Second), move("D")))
			b.Append("refunds", message("k", "refund"))
			time.Sleep(time.Minute)
			redriveD(t, b, "R")
			time.Sleep(time.Minute)
			assert.Empty(t, ordersSpy.values(), "the orders handler")
			assert.Equal(t, 3, refundsSpy.count(), "calls of the refunds handler")
		})
	})
	t.Run("it had been handed to its route by another", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			b, ordersSpy, refundsSpy := memory.New(), new(spy), answering(errA, errA, nil)
			launch(t, b, service("upstream", "inbox", answering(errA).handle, move("refunds")))
			cfg := service("billing", "orders", ordersSpy.handle, retryIn("R", time.Second))
			cfg.Routes = []consumer.Route{{Topics: []string{"refunds"}, Handler: refundsSpy.handle, OnError: chain(retryIn("R", time.Second), move("D"))}}
			launch(t, b, cfg)
			b.Append("inbox", message("k", "refund"))
			time.Sleep(time.Minute)
			redriveD(t, b, "R")
			time.Sleep(time.Minute)
			assert.Empty(t, ordersSpy.values(), "the orders handler")
			assert.Equal(t, 3, refundsSpy.count(), "calls of the refunds handler")
		})
	})
	t.Run("the group's retry topic is another route's", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			b, ordersSpy, refundsSpy := memory.New(), new(spy), answering(errA, nil)
			b.SetCompacted("refunds", true)
			cfg := service("billing", "orders", ordersSpy.handle, retryIn("R", time.Second), move("D"))
			cfg.Routes = []consumer.Route{{Topics: []string{"refunds"}, Handler: refundsSpy.handle, OnError: chain(move("D"))}}
			launch(t, b, cfg)
			b.Append("refunds", message("k", "refund"))
			time.Sleep(time.Minute)
			redriveD(t, b, "R")
			time.Sleep(time.Minute)
			assert.Empty(t, ordersSpy.values(), "the orders handler")
			assert.Equal(t, 2, refundsSpy.count(), "calls of the refunds handler")
		})
	})
}

func TestACopyWithNoRouteMeetsNoHandlerAfterTwoReleases(t *testing.T) {
	h := new(spy)
	consumertest.Run(t, config(h.handle, retryIn("R", time.Second), move("D")), func(t *testing.T, k *kit) {
		require.NoError(t, k.Shutdown())
		shutdown := launch(t, k.Broker, service("test", "refunds", failsOnce, retryIn("R", time.Minute)))
		k.Send("refunds", "refund")
		k.Advance(time.Second)
		require.NoError(t, shutdown())
		k.Restart()
		k.Advance(2 * time.Minute)

		limitTopic(k, "D", 1)
		at := broker.Position{Topic: "R"}
		require.Error(t, k.Consumer.Release(at, consumer.TryNow))
		require.NoError(t, k.Consumer.Release(at, consumer.NextStep))
		k.Advance(time.Minute)
		assert.Error(t, k.Consumer.Release(at, consumer.TryNow))
		k.Advance(time.Minute)
		assert.Empty(t, h.values(), "the handler of T")
		assert.Zero(t, k.Committed("R", 0))
	})
}

func TestACopyFollowsItsOwnTopicWhenARouteIsSplit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := memory.New()
		launch(t, b, service("upstream", "inbox", answering(errA).handle, move("refunds")))
		both := service("billing", "orders", answering(errA).handle, retryIn("R", time.Minute))
		both.Topics = []string{"orders", "refunds"}
		shutdown := launch(t, b, both)
		b.Append("inbox", message("k", "refund"))
		time.Sleep(time.Second)
		require.NoError(t, shutdown())

		ordersSpy, refundsSpy := new(spy), new(spy)
		split := service("billing", "orders", ordersSpy.handle, retryIn("R", time.Minute))
		split.Routes = []consumer.Route{{Topics: []string{"refunds"}, Handler: refundsSpy.handle, OnError: chain(retryIn("R", time.Minute))}}
		launch(t, b, split)
		time.Sleep(time.Hour)
		assert.Empty(t, ordersSpy.values(), "the orders handler")
		assert.Equal(t, []string{"refund"}, refundsSpy.values())
	})
}

func TestATakeoverThatWaitsForALiveGroupSaysSo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := memory.New()
		refunds := &spy{answer: failsOnce}
		shutdown := launch(t, b, service("app", "refunds", refunds.handle, retryIn("R", time.Minute)))
		b.Append("refunds", keyed(20, 20)...)
		time.Sleep(2 * time.Second)
		require.NoError(t, shutdown())
		launch(t, b, service("app", "orders", new(spy).handle, retryIn("R", time.Minute)))

		// As RouteMissing advises, the refunds service gets its own group.
		var log logbook
		cfg := service("refunds", "refunds", new(spy).handle, retryIn("R", time.Minute))
		cfg.FormerGroups, cfg.Logger = []string{"app"}, log.logger()
		launch(t, b, cfg)
		time.Sleep(11 * time.Minute)
		assert.Contains(t, log.String(), "are not taken over while one of its members reads the topic")
	})
}
