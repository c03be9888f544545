package memory_test

import (
	"testing"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/brokertest"
	"github.com/mulligan/mulligan/broker/memory"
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
