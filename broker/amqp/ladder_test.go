package amqp

import (
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
)

func TestTheLadderCoversAnyWaitInFewHops(t *testing.T) {
	for wait := time.Millisecond; wait < 3*24*time.Hour; wait += wait/7 + 1 {
		left, hops := wait, 0
		for rung := rungFor(left, highestRung); rung > 0; rung = rungFor(left, highestRung) {
			left, hops = left-rung, hops+1
		}
		assert.True(t, -overshoot <= left && left < lowestRung, "%v leaves %v", wait, left)
		assert.LessOrEqual(t, hops, 27)
	}
	assert.Equal(t, 4*time.Second, rungFor(4*time.Second-time.Millisecond, highestRung))
	assert.Equal(t, 4*time.Second, rungFor(time.Hour, 4*time.Second), "only what is declared")
	assert.Zero(t, rungFor(time.Until(time.Time{}), highestRung))
}

func TestAMessageIsRenewedBeforeItsLimit(t *testing.T) {
	for limit, at := range map[int64]int64{1: 1, 2: 1, 3: 2, 20: 15} {
		assert.False(t, deliveryLimit{count: limit}.near(at-1))
		assert.True(t, deliveryLimit{count: limit}.near(at))
	}
	assert.False(t, unlimited.near(noLimit))
	counted := amqp091.Table{wireDeliveryCount: int64(19)}
	assert.EqualValues(t, 19, deliveryCount(&amqp091.Delivery{Redelivered: true, Headers: counted}))
	assert.Zero(t, deliveryCount(&amqp091.Delivery{Headers: counted}), "a publisher copied the header")
}
