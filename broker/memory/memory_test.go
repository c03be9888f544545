package memory_test

import (
	"testing"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/brokertest"
	"github.com/mulligan/mulligan/broker/memory"
)

func TestConformance(t *testing.T) {
	brokertest.Run(t, func(*testing.T) brokertest.Fixture {
		b := memory.New()
		return brokertest.Fixture{Broker: b, CreateTopic: func(name string, partitions, maxBytes int) {
			b.CreateTopic(name, partitions)
			b.FailWrites(func(m broker.Message) error {
				if m.Topic == name && m.Size() > maxBytes {
					return broker.ErrTooLarge
				}
				return nil
			})
		}}
	})
}
