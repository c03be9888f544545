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
	after := func(count int64) *amqp091.Delivery {
		return &amqp091.Delivery{Redelivered: true, Headers: amqp091.Table{wireDeliveryCount: count}}
	}
	for limit, at := range map[int]int64{1: 1, 2: 1, 3: 2, 20: 15} {
		assert.False(t, worn(after(at-1), limit))
		assert.True(t, worn(after(at), limit))
	}
	assert.False(t, worn(after(1000), NoDeliveryLimit))
	assert.False(t, worn(&amqp091.Delivery{Headers: after(19).Headers}, 20), "a publisher copied the header")
}
