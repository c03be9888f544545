package consumer_test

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
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/consumer/consumertest"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/identity"
)

func TestADeadLetterKeepsItsBytesAndTellsItsHistory(t *testing.T) {
	h := answering(fmt.Errorf("charge: %w", &fs.PathError{Op: "open", Path: "x", Err: errA}))
	consumertest.Run(t, config(h.handle, retry(1).Backoff(fixed(time.Second)), move("D")), func(t *testing.T, k *kit) {
		own := broker.Headers{{Key: "b", Value: []byte{}}, {Key: "a"}, {Key: "b", Value: []byte{0xff}}}
		k.Broker.Append("T", broker.Message{Key: []byte("k"), Value: []byte{}, Headers: own})
		k.Settle()
		assert.Equal(t, 2, h.count())
		assert.EqualValues(t, 1, k.Committed("T", 0))

		require.Len(t, k.Broker.Messages("D"), 1)
		dead := k.Broker.Messages("D")[0]
		assert.Equal(t, []byte("k"), dead.Key)
		assert.Equal(t, []byte{}, dead.Value)
		assert.Equal(t, own, dead.Headers[:3])
		var lines []string
		for _, h := range dead.Headers[3:] {
			lines = append(lines, h.Key+": "+string(h.Value))
		}
		// Format 1, which every later release must read.
		assert.Equal(t, []string{
			"x-message-id: T/0/0@946684800000",
			"x-failed-attempts: 2",
			"x-failure-reason: charge: open x: A",
			"x-failure-type: *fs.PathError",
			"x-failure-policy: step 2 (MoveMessage)",
			"x-first-failure-time: 2000-01-01T00:00:00Z",
			"x-failure-time: 2000-01-01T00:00:01Z",
			"x-source-topic: T",
			"x-source-partition: 0",
			"x-source-offset: 0",
			"x-source-timestamp: 2000-01-01T00:00:00Z",
			"x-source-consumer-group-id: test",
			"x-moved-to: D",
			"x-moved-checksum: aa326b0800000000",
			"x-policy-attempts: 5b21ffae:1,1",
		}, lines)
	})
}

func TestCopiesCarryTheCountsAndDoNotGrow(t *testing.T) {
	h := answering(errA)
	consumertest.Run(t, config(h.handle, retry(2), move("T").MaxFailedAttempts(3), skip()), func(t *testing.T, k *kit) {
		k.Send("T", "m0")
		k.Settle()
		all := k.Broker.Messages("T")
		assert.Equal(t, []string{"", "3", "4", "5"}, headersOf(all, "x-failed-attempts"))
		assert.Len(t, all[3].Headers, len(all[1].Headers))
		assert.EqualValues(t, 4, k.Committed("T", 0))
		require.Equal(t, 6, h.count())
		for _, c := range h.seen() {
			assert.Equal(t, identity.Of(all[0]), identity.Of(c.Message))
			assert.Equal(t, all[0].Position(), c.Origin())
		}
	})
}

func TestAnotherGroupsDeadLetterGetsFreshBudgetsAndKeepsItsTotal(t *testing.T) {
	consumertest.Run(t, config(answering(errA).handle, retry(2), move("R").MaxFailedAttempts(1).RetryAfter(fixed(0)).ApplyTo(is(errA)), move("D")), func(t *testing.T, k *kit) {
		h := answering(errA)
		other := consumer.Config{Group: "other", Topics: []string{"D"}, Handler: h.handle, OnError: chain(retry(2), move("D2"))}
		launch(t, k.Broker, other)
		k.Send("T", "m0")
		k.Settle()
		k.Advance(time.Minute)

		assert.Equal(t, 3, h.count(), "a copy that went from R to D is addressed to nobody")
		last := k.Broker.Messages("D2")
		assert.Equal(t, []string{"7"}, headersOf(last, "x-failed-attempts"))
		assert.Equal(t, []string{"T"}, headersOf(last, "x-source-topic"))
		assert.Equal(t, []string{"test"}, headersOf(last, "x-source-consumer-group-id"))
	})
}

func TestATransformChangesTheCopyAlone(t *testing.T) {
	change := func(_ errorpolicy.Failure, m broker.Message) (broker.Message, error) {
		m.Key[0] = 'K'
		m.Topic, m.Value, m.Headers = "ignored", []byte("masked"), m.Headers.With("extra", []byte("1"))
		return m, nil
	}
	consumertest.Run(t, config(answering(errA).handle, move("D").Transform(change)), func(t *testing.T, k *kit) {
		k.Broker.Append("T", message("k", "secret"))
		k.Settle()
		dead := k.Broker.Messages("D")
		require.Equal(t, []string{"masked"}, valuesOf(dead))
		assert.Equal(t, "1", dead[0].Headers.Get("extra"))
		assert.True(t, dead[0].Moved())
		assert.Equal(t, "key,value", dead[0].Headers.Get("x-transformed"))
		assert.Equal(t, "k", string(k.Broker.Messages("T")[0].Key))
	})
}

func TestARefusedWriteIsPacedAndHoldsOnlyTheCommit(t *testing.T) {
	h, log := rejecting("m0"), new(logbook)
	cfg := config(h.handle, move("D").Publish("N", notify))
	cfg.Logger = log.logger()
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		k.FailWrites("D", 1e9, errB)
		k.Send("T", "m0", "m1")
		k.Advance(10 * time.Second)
		assert.Equal(t, []string{"m0", "m1"}, h.values())
		assert.EqualValues(t, 0, k.Committed("T", 0))
		assert.Empty(t, k.Broker.Messages("N"), "the notification follows the move")
		assert.InDelta(t, 10, len(k.Events(consumer.WriteFailed)), 4)
		assert.Contains(t, log.String(), `msg="write failed; retrying" group=test topic=D`)

		k.FailWrites("D", 0, nil)
		k.Settle()
		assert.Equal(t, []string{"m0"}, valuesOf(k.Broker.Messages("D")))
		assert.Len(t, k.Broker.Messages("N"), 1)
		assert.Equal(t, 2, h.count())
	})
}

func TestAnUnconfirmedNotificationHoldsItsDecision(t *testing.T) {
	for name, policy := range map[string]errorpolicy.Policy{
		"Retry": retry(1).Backoff(fixed(0)).Publish("N", notify),
		"Move":  move("D").Publish("N", notify),
		"Skip":  skip().Publish("N", notify),
		"Stop":  stop().Publish("N", notify),
	} {
		t.Run(name, func(t *testing.T) {
			h := answering(errA, nil)
			consumertest.Run(t, config(h.handle, policy), func(t *testing.T, k *kit) {
				k.FailWrites("N", 1e9, errB)
				k.Send("T", "m0")
				k.Advance(10 * time.Second)
				assert.Equal(t, 1, h.count())
				assert.EqualValues(t, 0, k.Committed("T", 0))
				assert.NoError(t, k.Err())

				k.FailWrites("N", 0, nil)
				k.Settle()
				assert.Len(t, k.Broker.Messages("N"), 1)
			})
		})
	}
}

func limitSize(k *kit, limit int) {
	k.Broker.FailWrites(func(m broker.Message) error {
		if m.Size() > limit {
			return broker.ErrTooLarge
		}
		return nil
	})
}

func TestACopyThatIsTooLargeShedsOurHeadersInOrder(t *testing.T) {
	panics := func(context.Context, broker.Message) error { panic(strings.Repeat("x", 500)) }
	for limit, want := range map[int]string{
		20_000: "stack reason type policy",
		1200:   "reason type policy",
		600:    "type policy",
		380:    "policy",
		80:     "",
		20:     "",
	} {
		consumertest.Run(t, config(panics, move("D")), func(t *testing.T, k *kit) {
			limitSize(k, limit)
			k.Broker.Append("T", broker.Message{Value: []byte("m0"), Headers: broker.Headers{{Key: "own", Value: []byte("1")}}})
			k.Settle()
			require.Len(t, k.Broker.Messages("D"), 1)
			dead := k.Broker.Messages("D")[0]
			var kept []string
			for _, name := range []string{"stack", "reason", "type", "policy"} {
				if dead.Headers.Get("x-failure-"+name) != "" {
					kept = append(kept, name)
				}
			}
			assert.Equal(t, want, strings.Join(kept, " "), "limit %d, size %d", limit, dead.Size())
			assert.Equal(t, "1", dead.Headers.Get("own"))
			assert.Equal(t, limit > 20, identity.Of(k.Broker.Messages("T")[0]) == identity.Of(dead), "the origin goes last")
			assert.Equal(t, limit < 20_000, len(k.Events(consumer.HeadersDropped)) == 1)
		})
	}
}

func TestMovesDoNotWaitForEachOther(t *testing.T) {
	h := answering(errA)
	consumertest.Run(t, config(h.handle, move("D")), func(t *testing.T, k *kit) {
		k.FailWrites("D", 3, errB)
		k.Send("T", numbers(200)...)
		k.Advance(0)
		assert.Equal(t, 200, h.count())
		k.Advance(500 * time.Millisecond)
		assert.Equal(t, numbers(200), valuesOf(k.Broker.Messages("D")))
	})
}

func TestRedactCoversHeadersLogsAndTheStoppedError(t *testing.T) {
	log := new(logbook)
	cfg := config(answering(fmt.Errorf("card 4242: %w", errA), fmt.Errorf("card 4242: %w", errB)).handle, move("D").ApplyTo(is(errA)))
	cfg.Logger, cfg.Redact = log.logger(), func(err error) string { return strings.ReplaceAll(err.Error(), "4242", "****") }
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		k.Send("T", "m0", "m1")
		k.Settle()
		assert.Equal(t, []string{"card ****: A"}, headersOf(k.Broker.Messages("D"), "x-failure-reason"))
		assert.Contains(t, log.String(), "card ****: B")
		assert.NotContains(t, log.String()+k.Err().Error(), "4242")
	})
}

func TestAStopsNotificationThatIsNotSentIsInTheError(t *testing.T) {
	for _, refusal := range []error{errB, errorpolicy.Unrecoverable(errB)} {
		consumertest.Run(t, config(answering(errA).handle, stop().Publish("N", notify)), func(t *testing.T, k *kit) {
			k.FailWrites("N", 1e9, refusal)
			k.Send("T", "m0")
			k.Settle()
			assert.True(t, k.Stopped())
			assert.ErrorContains(t, k.Err(), `did not publish to "N"`)
		})
	}
}

func TestRedactCoversAHooksError(t *testing.T) {
	quotes := func(f errorpolicy.Failure, m broker.Message) (broker.Message, error) { return m, f.Err }
	log := new(logbook)
	cfg := config(answering(errors.New("card 4242")).handle, move("D").Transform(quotes))
	cfg.Logger, cfg.Redact = log.logger(), func(error) string { return "hidden" }
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		k.Send("T", "m0")
		k.Advance(time.Minute)
		assert.Equal(t, "hidden", held(t, k).Error)
		assert.NotContains(t, log.String(), "4242")
	})
}
