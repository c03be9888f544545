package consumer_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/memory"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/identity"
)

// startOn runs a consumer in the bubble. end shuts it down, and returns what Run did.
func startOn(t *testing.T, b broker.Broker, cfg consumer.Config) (c *consumer.Consumer, end func() error) {
	t.Helper()
	cfg.Logger = slog.New(slog.DiscardHandler)
	c, err := consumer.New(b, cfg)
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan error, 1)
	go func() { result <- c.Run(ctx) }()
	synctest.Wait()
	return c, func() error {
		cancel()
		return <-result
	}
}

func valued(value string, headers ...broker.Header) broker.Message {
	return broker.Message{Value: []byte(value), Headers: headers}
}

func withID(id string) broker.Header {
	return broker.Header{Key: broker.HeaderMessageID, Value: []byte(id)}
}

func inEachAckOrder(t *testing.T, test func(*testing.T, *memory.Queues)) {
	t.Helper()
	for name, inOrder := range map[string]bool{"acks in any order": false, "acks in order": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, &memory.Queues{Window: 10, InOrder: inOrder}) })
		})
	}
}

func TestEachDeliveryHasItsOwnBudgetWhateverItsID(t *testing.T) {
	inEachAckOrder(t, func(t *testing.T, q *memory.Queues) {
		q.Append("T", valued("none"), valued("twin", withID("1")), valued("twin", withID("1")))
		h := answering(errA)
		cfg := config(h.handle, retry(2), move("D"))
		cfg.Order = consumer.Unordered
		_, end := startOn(t, q, cfg)
		time.Sleep(time.Minute)
		assert.Equal(t, 9, h.count())
		assert.Empty(t, q.Messages("T"))
		require.Len(t, q.Messages("D"), 3)
		for _, m := range q.Messages("D") {
			assert.NotEmpty(t, identity.Of(m))
			assert.Equal(t, 4, m.Attempt())
		}
		require.NoError(t, end())
	})
}

func TestTheCountGoesOnAfterAReconnect(t *testing.T) {
	for name, m := range map[string]broker.Message{"with an id": valued("v", withID("1")), "with none": valued("v")} {
		t.Run(name, func(t *testing.T) {
			inEachAckOrder(t, func(t *testing.T, q *memory.Queues) {
				q.Append("T", m)
				h := answering(errA)
				_, end := startOn(t, q, config(h.handle, retry(3).Backoff(fixed(10*time.Second)), move("D")))
				time.Sleep(15 * time.Second)
				q.Cut()
				time.Sleep(time.Minute)
				require.Equal(t, 4, h.count())
				assert.Equal(t, 3, h.seen()[2].Attempt())
				assert.Len(t, q.Messages("D"), 1)
				require.NoError(t, end())
			})
		})
	}
}

func TestABacklogFlowsThroughASmallWindow(t *testing.T) {
	inEachAckOrder(t, func(t *testing.T, q *memory.Queues) {
		for i := range 50 {
			q.Append("T", valued(map[bool]string{true: "bad", false: "good"}[i < 15]))
		}
		h := rejecting("bad")
		_, end := startOn(t, q, config(h.handle, retry(1).Backoff(fixed(0)), skip()))
		assert.Equal(t, 2*15+35, h.count(), "no acknowledgement waits for a timer")
		assert.Empty(t, q.Messages("T"))
		require.NoError(t, end())
	})
}

func TestAStuckMessageTakesOnePlaceInTheWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := &memory.Queues{Window: 10}
		for i := range 1000 {
			q.Append("T", valued(strconv.Itoa(i)))
		}
		cfg := config(rejecting("3").handle, errorpolicy.Retry().Backoff(fixed(time.Hour)))
		cfg.Order = consumer.Unordered
		c, end := startOn(t, q, cfg)
		require.Len(t, q.Messages("T"), 1)
		assert.NoError(t, c.Release(c.Status().Partitions[0].Oldest[0].Position, consumer.TryNow))
		require.NoError(t, end())
		assert.Len(t, q.Messages("T"), 1)
	})
}

func TestAMessageIsNotAcknowledgedBeforeItsCopyIsConfirmed(t *testing.T) {
	inEachAckOrder(t, func(t *testing.T, q *memory.Queues) {
		q.Append("T", valued("bad"))
		q.FailWrites(func(broker.Message) error { return errB })
		h := answering(errA)
		_, end := startOn(t, q, config(h.handle, move("D")))
		time.Sleep(time.Minute)
		assert.Len(t, q.Messages("T"), 1)
		q.FailWrites(nil)
		time.Sleep(time.Minute)
		assert.Equal(t, []int{1, 0, 1}, []int{h.count(), len(q.Messages("T")), len(q.Messages("D"))})
		require.NoError(t, end())
	})
}

func TestARetryQueueIsHandledWhenDueAndAnotherGroupsCopyPassedOver(t *testing.T) {
	inEachAckOrder(t, func(t *testing.T, q *memory.Queues) {
		q.Append("T", valued("v"))
		h := answering(errA, nil)
		cfg := config(h.handle, move("R").RetryAfter(fixed(time.Hour)))
		_, end := startOn(t, q, cfg)
		theirs := q.Messages("R")[0]
		theirs.Headers = theirs.Headers.With(broker.HeaderRetryGroup, []byte("other"))
		q.Append("R", theirs)
		time.Sleep(2 * time.Hour)
		require.Equal(t, 2, h.count())
		assert.Equal(t, time.Hour, h.seen()[1].at.Sub(h.seen()[0].at))
		assert.Empty(t, q.Messages("R"))
		require.NoError(t, end())
	})
}

func TestACallThatOutlastsItsConnectionIsNotOverlapped(t *testing.T) {
	inEachAckOrder(t, func(t *testing.T, q *memory.Queues) {
		q.Append("T", valued("quick"), valued("slow"))
		var running, calls atomic.Int32
		cfg := config(func(_ context.Context, m broker.Message) error {
			if string(m.Value) == "slow" {
				calls.Add(1)
				assert.EqualValues(t, 1, running.Add(1))
				time.Sleep(time.Minute)
				running.Add(-1)
			}
			return nil
		})
		cfg.Order = consumer.Unordered
		_, end := startOn(t, q, cfg)
		q.Cut()
		time.Sleep(time.Hour)
		assert.EqualValues(t, 2, calls.Load())
		assert.Empty(t, q.Messages("T"))
		require.NoError(t, end())
	})
}

func TestTheCrashGuardIsRefusedWithoutCommits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := config(new(spy).handle)
		cfg.CrashGuard = true
		_, end := startOn(t, new(memory.Queues), cfg)
		assert.ErrorContains(t, end(), "CrashGuard")
	})
}

func notifying(context.Context, errorpolicy.Failure) (*broker.Message, error) {
	return new(valued("note")), nil
}

func TestViaSendsTheWritesBeforeItToAnotherBroker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, log := new(memory.Queues), memory.New()
		q.Append("T", valued("bad"))
		log.FailWrites(func(broker.Message) error { return errB })
		// On another broker, T is no topic that the consumer reads.
		policy := move("T").Publish("there", notifying).Via(log).Publish("here", notifying)
		_, end := startOn(t, q, config(answering(errA).handle, policy))
		time.Sleep(time.Minute)
		assert.Len(t, q.Messages("T"), 1)
		assert.Empty(t, q.Messages("here"))

		log.FailWrites(nil)
		time.Sleep(time.Minute)
		assert.Equal(t, []int{0, 1, 1, 1}, []int{len(q.Messages("T")), len(q.Messages("here")), len(log.Messages("T")), len(log.Messages("there"))})
		moved := log.Messages("T")[0]
		assert.Equal(t, "memory", moved.Headers.Get(broker.HeaderFailureSystem))
		assert.Empty(t, moved.Headers.Get(broker.HeaderRetryGroup))
		assert.Equal(t, moved.Headers.Get(broker.HeaderMessageID), identity.Of(moved))
		assert.Equal(t, `move to "T" via memory, and publish to "there" via memory, and publish to "here"`, policy.String())
		require.NoError(t, end())
	})
}

type unprepared struct{ broker.Broker }

func (unprepared) Prepare(_ context.Context, ds []broker.Destination) error {
	return errors.New("there is no " + ds[0].Topic)
}

func TestMistakesWithViaAreRefusedAtStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, other := memory.New(), memory.New()
		for want, policy := range map[string]errorpolicy.Policy{
			"Via is given nil":             move("D").Via(nil),
			"Via follows no move":          skip().Via(other).Publish("N", notifying),
			"RetryAfter cannot go Via":     move("R").RetryAfter(fixed(time.Second)).Via(other),
			"which this consumer reads, w": move("T").Via(b),
		} {
			_, err := consumer.New(b, config(new(spy).handle, policy))
			assert.ErrorContains(t, err, want)
		}
		_, end := startOn(t, b, config(new(spy).handle, move("D").Via(unprepared{other})))
		assert.ErrorContains(t, end(), "there is no D")

		base := skip().Publish("N", notifying)
		base.Via(other)
		assert.False(t, slices.ContainsFunc(chain(base).Steps()[0].Notifications, func(n errorpolicy.Notification) bool { return n.Via != nil }))
	})
}

func TestABatchDoesNotWaitForMoreThanTheWindowLetsIn(t *testing.T) {
	inEachAckOrder(t, func(t *testing.T, q *memory.Queues) {
		for range 100 {
			q.Append("T", valued("v"))
		}
		cfg := config(nil)
		cfg.Batch.Handler = func(context.Context, []broker.Message) error { return nil }
		_, end := startOn(t, q, cfg)
		assert.Empty(t, q.Messages("T"), "with no time passed")
		require.NoError(t, end())
	})
}

func TestACopyThatTheWindowHeldBackDoesNotWaitAgain(t *testing.T) {
	inEachAckOrder(t, func(t *testing.T, q *memory.Queues) {
		var skewed atomic.Bool
		cfg := config(failsOnce, retryIn("R", time.Hour))
		cfg.Observer = func(ev consumer.Event) { skewed.CompareAndSwap(false, ev.Kind == consumer.ClockSkew) }
		for _, value := range numbers(5 * q.Window) {
			q.Append("T", valued(value))
		}
		_, end := startOn(t, q, cfg)
		time.Sleep(time.Hour + time.Second)
		assert.Empty(t, valuesOf(q.Messages("R")))
		assert.False(t, skewed.Load())
		require.NoError(t, end())
	})
}

func TestMessagesWithNoIDHaveIdentitiesOfTheirOwnThatOutlastAMove(t *testing.T) {
	for _, header := range []string{broker.HeaderMessageID, "uuid"} {
		inEachAckOrder(t, func(t *testing.T, q *memory.Queues) {
			h := answering(errA)
			cfg := config(h.handle, retry(1), retryIn("R", time.Second).MaxFailedAttempts(1), move("D"))
			cfg.Topics, cfg.MessageIDHeader = []string{"T", "U"}, header
			for range 2 { // each session numbers its deliveries from 0
				_, end := startOn(t, q, cfg)
				for _, topic := range cfg.Topics {
					q.Append(topic, valued("same"), valued("same"), valued("same", broker.Header{Key: header, Value: []byte{}}))
				}
				time.Sleep(time.Minute)
				require.NoError(t, end())
			}
			calls := make(map[string]int)
			for _, c := range h.seen() {
				calls[identity.Of(c.Message)]++
			}
			require.Len(t, calls, 12)
			require.Len(t, q.Messages("D"), 12)
			for _, letter := range q.Messages("D") {
				assert.Equal(t, 3, calls[letter.Headers.Get(header)])
			}
		})
	}
}

func TestAnIdentityIsTheProducersIDInTheConsumersHeader(t *testing.T) {
	inEachAckOrder(t, func(t *testing.T, q *memory.Queues) {
		h := new(spy)
		cfg := config(h.handle)
		cfg.MessageIDHeader = "uuid"
		q.Append("T", valued("v", broker.Header{Key: "uuid", Value: []byte("7")}))
		_, end := startOn(t, q, cfg)
		assert.Equal(t, "7", identity.Of(h.seen()[0].Message))
		require.NoError(t, end())
	})
}

func TestMessagesThatAreMadeWithTheHeadersOfACopyDoNotShareItsGeneratedID(t *testing.T) {
	inEachAckOrder(t, func(t *testing.T, q *memory.Queues) {
		outputs := new(spy)
		cfg := config(func(ctx context.Context, m broker.Message) error {
			if m.Attempt() > 1 {
				q.Append("U", valued("first", m.Headers...), valued("second", m.Headers...))
			}
			return failsOnce(ctx, m)
		}, retryIn("R", time.Second))
		cfg.Routes = []consumer.Route{{Topics: []string{"U"}, Handler: outputs.handle}}
		q.Append("T", valued("input"))
		_, end := startOn(t, q, cfg)
		time.Sleep(time.Minute)
		require.Equal(t, 2, outputs.count())
		assert.NotEqual(t, identity.Of(outputs.seen()[0].Message), identity.Of(outputs.seen()[1].Message))
		require.NoError(t, end())
	})
}
