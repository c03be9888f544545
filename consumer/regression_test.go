package consumer_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer/consumertest"
	"github.com/mulligan/mulligan/errorpolicy"
)

// These tests each pin a fault that the simulation found.

// refuseLate has the broker take d to refuse each write to topic, until the
// function that it returns is called.
func refuseLate(k *kit, topic string, d time.Duration) (accept func()) {
	k.Broker.FailWrites(func(m broker.Message) error {
		if m.Topic != topic {
			return nil
		}
		time.Sleep(d)
		return errorpolicy.Unrecoverable(broker.ErrInvalidMessage)
	})
	return func() { k.Broker.FailWrites(nil) }
}

func TestARefusedCopyStopsARunOfHealthyMessagesInItsPartition(t *testing.T) {
	s := &spy{answer: func(ctx context.Context, m broker.Message) error {
		if m.Offset == 0 {
			return errA
		}
		return sleep(ctx, 100*time.Microsecond)
	}}
	consumertest.Run(t, config(s.handle, move("D")), func(t *testing.T, k *kit) {
		accept := refuseLate(k, "D", 250*time.Microsecond)
		k.Send("T", numbers(8)...)
		k.Advance(time.Minute)
		assert.Equal(t, numbers(4), s.values(), "3 was running at the refusal")

		accept()
		k.Advance(2 * time.Minute)
		assert.Equal(t, numbers(8), s.values())
		assert.EqualValues(t, 8, k.Committed("T", 0))
	})
}
