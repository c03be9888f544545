package mqtt_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/brokertest"
	"github.com/mulligan/mulligan/broker/mqtt"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/internal/mqtttest"
)

func TestConformance(t *testing.T) {
	s := newScene(t)
	brokertest.Run(t, func(*testing.T) brokertest.Fixture {
		return brokertest.Fixture{Broker: s.open(mqtt.Config{Member: "0"}), Peer: s.open(mqtt.Config{Member: "1"}), MaxBytes: 1_000_000, CreateTopic: func(string, int) {}}
	})
}

func (s *scene) withID(id string) broker.Message {
	return broker.Message{Topic: s.source, Value: []byte("v"), Headers: broker.Headers{{Key: broker.HeaderMessageID, Value: []byte(id)}}}
}

func TestEachMessageHasItsOwnBudgetWhateverItsID(t *testing.T) {
	s := newScene(t)
	s.send("no id")
	require.NoError(t, broker.Send(t.Context(), s.b, s.withID("1"), s.withID("1")))
	r := s.run(s.b, failing, retry(2, 0), errorpolicy.MoveMessage(s.dead))
	r.Await(3, consumer.Moved)
	require.NoError(t, r.Stop())
	assert.Len(t, r.Calls(), 9)
	assert.Equal(t, []string{"no id", "v", "v"}, s.left(s.dead))
	assert.Empty(t, s.left(s.source))
}

func TestTheCountGoesOnAfterTheLinkDrops(t *testing.T) {
	s := newScene(t)
	require.NoError(t, broker.Send(t.Context(), s.b, s.withID("1")))
	b, link := s.relayed(mqtt.Config{})
	r := s.run(b, failing, retry(1, 0), retry(1, time.Hour), retry(1, 0), errorpolicy.MoveMessage(s.dead))
	r.Await(2, consumer.Failed)
	link.Cut()
	r.Await(1, consumer.Moved)
	require.Len(t, r.Calls(), 4)
	assert.True(t, r.Calls()[2].Redelivered)
	assert.Equal(t, 3, r.Calls()[2].Attempt())
}

func TestABacklogFlowsThroughASmallWindow(t *testing.T) {
	s := newScene(t)
	s.send(mqtttest.Numbers(50)...)
	b := s.open(mqtt.Config{ReceiveMaximum: 10})
	r := s.run(b, rejecting(func(n int) bool { return n < 15 }), retry(1, 0), errorpolicy.Skip())
	r.Await(35, consumer.Handled)
	require.NoError(t, r.Stop())
	assert.Equal(t, mqtttest.Numbers(50)[15:], valuesOf(r.Events(consumer.Handled)))
	assert.Len(t, r.Events(consumer.Assigned), 1)
	assert.Empty(t, s.left(s.source))
}

func TestAWaitLongerThanTheKeepAliveKeepsTheConnection(t *testing.T) {
	s := newScene(t)
	s.send(mqtttest.Numbers(10)...)
	b := s.open(mqtt.Config{KeepAlive: 2 * time.Second})
	r := s.run(b, rejecting(func(n int) bool { return n == 0 }), retry(2, 5*time.Second), errorpolicy.MoveMessage(s.dead).Via(s.b))
	r.Await(9, consumer.Handled)
	r.Await(1, consumer.Moved)
	require.NoError(t, r.Stop())
	assert.Equal(t, append([]string{"0", "0"}, mqtttest.Numbers(10)...), mqtttest.Values(r.Calls()))
	assert.Len(t, r.Events(consumer.Assigned), 1)
	assert.Equal(t, []string{"0"}, s.left(s.dead))
}

func TestAShutdownRedeliversNothingThatWasHandled(t *testing.T) {
	t.Parallel()
	for name, qos := range map[string]int{"QoS 1": 1, "QoS 2": 2} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			b := s.open(mqtt.Config{QoS: qos})
			mqtttest.Keep(t, b, s.source)
			s.sendAt(2, mqtttest.Numbers(15)...)
			r := s.run(b, rejecting(func(n int) bool { return n >= 10 }), retry(1, time.Hour))
			r.Await(10, consumer.Handled)
			require.NoError(t, r.Stop())
			assert.Equal(t, mqtttest.Numbers(15)[10:], s.left(s.source))
		})
	}
}

func TestADestinationWithNoSubscriberStopsTheConsumerAndKeepsTheMessage(t *testing.T) {
	s := newScene(t)
	for _, qos := range []int{1, 2} {
		s.send("v")
		err := s.run(s.open(mqtt.Config{QoS: qos}), failing, errorpolicy.MoveMessage(mqtttest.Unique())).Result()
		assert.ErrorContains(t, err, "no matching subscribers")
		assert.ErrorContains(t, err, ".Via")
		assert.Equal(t, []string{"v"}, s.left(s.source))
	}
}
