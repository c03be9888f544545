// Package testkit shows a test of a handler and its chain.
package testkit

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/consumer/consumertest"
	"github.com/mulligan/mulligan/errorpolicy"
)

func TestADeclinedOrderIsTriedLaterAndThenDeadLettered(t *testing.T) {
	consumertest.Run(t, consumer.Config{
		Topics:  []string{"orders"},
		Handler: func(context.Context, broker.Message) error { return errors.New("declined") },
		OnError: errorpolicy.Chain(
			errorpolicy.MoveMessage("orders.retry").MaxFailedAttempts(1).RetryAfter(errorpolicy.Fixed(5*time.Minute)),
			errorpolicy.MoveMessage("orders.dlq"),
		),
	}, func(t *testing.T, k *consumertest.Kit) {
		k.Send("orders", "order 1")
		k.Settle()
		assert.Equal(t, 5*time.Minute, k.Events(consumer.Failed)[1].At)
		assert.Len(t, k.Broker.Messages("orders.dlq"), 1)
		assert.EqualValues(t, 1, k.Committed("orders", 0))
	})
}
