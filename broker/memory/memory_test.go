package memory_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/brokertest"
	"github.com/mulligan/mulligan/broker/memory"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/consumer/consumertest"
)

const maxBytes = 100_000

func refuseLarge(m broker.Message) error {
	if m.Size() > maxBytes {
		return broker.ErrTooLarge
	}
	return nil
}

func TestConformance(t *testing.T) {
	t.Parallel()
	brokertest.Run(t, func(*testing.T) brokertest.Fixture {
		b := memory.New()
		b.FailWrites(refuseLarge)
		return brokertest.Fixture{Broker: b, CreateTopic: b.CreateTopic, MaxBytes: maxBytes}
	})
}

func TestQueuesConform(t *testing.T) {
	t.Parallel()
	for name, inOrder := range map[string]bool{"in any order": false, "in order": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			brokertest.Run(t, func(*testing.T) brokertest.Fixture {
				q := &memory.Queues{Window: 100, InOrder: inOrder}
				q.FailWrites(refuseLarge)
				return brokertest.Fixture{Broker: q, CreateTopic: func(string, int) {}, MaxBytes: maxBytes}
			})
		})
	}
}

func TestATopicMadeAnewIsReadFromItsStart(t *testing.T) {
	cfg := consumer.Config{Group: "g", Topics: []string{"T"}, Handler: func(context.Context, broker.Message) error { return nil }}
	consumertest.Run(t, cfg, func(t *testing.T, k *consumertest.Kit) {
		k.Send("T", "a", "b")
		k.Settle()
		k.Broker.RemakeTopic("T")
		assert.Empty(t, k.Broker.Messages("T"))
		k.Send("T", "c")
		k.Settle()
		assert.Len(t, k.Events(consumer.Handled), 3)
		assert.EqualValues(t, 1, k.Committed("T", 0))
	})
}
