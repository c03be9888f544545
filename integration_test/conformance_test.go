package integration_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker/brokertest"
	"github.com/mulligan/mulligan/broker/kafka"
)

func TestTheKafkaBrokerConformsOnTheCluster(t *testing.T) {
	t.Parallel()
	const maxBytes = 200_000
	brokertest.Run(t, func(t *testing.T) brokertest.Fixture {
		s := newSoloScene(t) // a rule's time limit would run while it waited for its turn
		b, err := kafka.New(s.kafka)
		require.NoError(t, err)
		t.Cleanup(func() { b.Close() })
		return brokertest.Fixture{Broker: b, MaxBytes: maxBytes, CreateTopic: func(name string, partitions int) {
			s.createTopic(name, partitions, sizeLimit(maxBytes))
			t.Cleanup(func() { s.deleteTopic(name) })
		}}
	})
}
