package consumer_test

import (
	"context"
	"errors"
	"io/fs"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/consumer/consumertest"
	"github.com/mulligan/mulligan/errorpolicy"
)

func TestTheLogHasALineForEachDecisionAndNoPayload(t *testing.T) {
	log := new(logbook)
	cfg := config(answering(errors.New("bad\n\x1b[31m")).handle, retry(1).Backoff(fixed(time.Second)), move("D"))
	cfg.Logger = log.logger()
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		k.Broker.Append("T", message("secret key", "secret value"))
		k.Settle()
		assert.Contains(t, log.String(), `level=WARN msg="message failed; retrying" group=test topic=T partition=0 offset=0 attempts=1 policy="step 1 (Retry)" wait=1s error="bad\n\x1b[31m"`)
		assert.Contains(t, log.String(), `level=WARN msg="message failed; moving it" group=test topic=T partition=0 offset=0 to=D attempts=2`)
		assert.NotContains(t, log.String(), "secret")
	})
}

func TestAFloodOfLikeLinesIsSummedUp(t *testing.T) {
	log := new(logbook)
	cfg := config(answering(errA).handle, skip())
	cfg.Logger = log.logger()
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		k.Send("T", numbers(1000)...)
		k.Advance(time.Minute)
		assert.Equal(t, 20, strings.Count(log.String(), `msg="message failed; skipping it"`))
		assert.Contains(t, log.String(), `line="message failed; skipping it" count=980`)

		k.Send("T", numbers(25)...)
		assert.NoError(t, k.Shutdown())
		assert.Contains(t, log.String(), "count=5\n", "the last window is summed up too")
		assert.Len(t, k.Events(consumer.Failed), 1025, "the observer misses none")
	})
}

func TestAMessageHeldNearItsRetentionIsReportedOnce(t *testing.T) {
	consumertest.Run(t, config(answering(errA).handle, errorpolicy.Retry()), func(t *testing.T, k *kit) {
		k.Broker.SetRetention("T", time.Hour)
		k.Rebalance()
		k.Send("T", "m0")
		k.Advance(50 * time.Minute)
		assert.Empty(t, k.Events(consumer.NearRetention))
		k.Advance(9 * time.Minute)
		assert.Len(t, k.Events(consumer.NearRetention), 1)
	})
}

func TestAnObserverThatPanicsCostsNoMessage(t *testing.T) {
	cfg := config(rejecting("bad").handle, move("D"))
	cfg.Observer = func(consumer.Event) { panic("observer") }
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		k.Send("T", "bad", "good")
		k.Settle()
		assert.EqualValues(t, 2, k.Committed("T", 0))
		assert.Len(t, k.Broker.Messages("D"), 1)
	})
}

func TestANilPointerReturnedAsAnErrorCostsOnlyItsMessage(t *testing.T) {
	consumertest.Run(t, config(answering((*fs.PathError)(nil)).handle, move("D")), func(t *testing.T, k *kit) {
		k.Send("T", "m0")
		k.Settle()
		assert.Equal(t, []string{"a nil *fs.PathError was returned as an error"}, headersOf(k.Broker.Messages("D"), "x-failure-reason"))
	})
}

func TestAnObserverThatEndsItsGoroutineStopsTheConsumerAndLosesNothing(t *testing.T) {
	inEachOrder(t, func(t *testing.T, order consumer.Order) {
		cfg := config(new(spy).handle, move("D"))
		cfg.Order, cfg.Concurrency, cfg.Observer = order, 1, func(ev consumer.Event) {
			if ev.Kind == consumer.Handled && ev.Message.Offset == 2 {
				runtime.Goexit()
			}
		}
		consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
			k.Send("T", numbers(10)...)
			k.Settle()
			assert.ErrorContains(t, k.Err(), "the Observer failed")
			assert.EqualValues(t, 2, k.Committed("T", 0))
			assert.Empty(t, k.Broker.Messages("D"))
		})
	})
}

func TestAMessageIsJudgedByItsOwnTimes(t *testing.T) {
	cfg := config(func(ctx context.Context, m broker.Message) error {
		return sleep(ctx, time.Duration(m.Offset/6)*time.Minute)
	})
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		k.Broker.SetRetention("T", time.Hour)
		k.Rebalance()
		messages := keyed(8, 1)
		messages[0].Time, messages[7].Time = time.Now().Add(-time.Hour), time.Now().Add(-time.Hour)
		k.Broker.Append("T", messages...)
		k.Advance(70 * time.Second)
		assert.InDelta(t, 10*time.Second, k.Consumer.Status().Partitions[0].Oldest[0].Age, float64(time.Second))
		if warned := k.Events(consumer.NearRetention); assert.Len(t, warned, 1) {
			assert.EqualValues(t, 7, warned[0].Message.Offset)
		}
	})
}

func TestAHandledBatchIsObservedAndNotLogged(t *testing.T) {
	var book logbook
	cfg := config(nil)
	cfg.Batch.Handler, cfg.Logger = func(context.Context, []broker.Message) error { return nil }, book.logger()
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		k.Send("T", numbers(3)...)
		k.Settle()
		assert.Len(t, k.Events(consumer.Handled), 3)
		assert.NotContains(t, book.String(), `msg=""`)
	})
}
