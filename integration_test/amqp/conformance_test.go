package amqp_test

import (
	"testing"

	"github.com/mulligan/mulligan/broker/amqp"
	"github.com/mulligan/mulligan/broker/brokertest"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	need(t, "URL")
	for _, kind := range []string{"classic", "quorum"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			brokertest.Run(t, func(t *testing.T) brokertest.Fixture {
				s := alone(t)
				return brokertest.Fixture{
					Broker:      s.broker(amqp.Config{}),
					CreateTopic: func(name string, _ int) { s.junk = append(s.junk, s.declare(name, kind), name+".wait.1s") },
					MaxBytes:    1 << 20,
				}
			})
		})
	}
}
