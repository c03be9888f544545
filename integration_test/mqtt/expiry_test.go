package mqtt_test

import (
	"testing"
	"time"

	"github.com/eclipse/paho.golang/paho"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/mqtt"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/internal/mqtttest"
)

func TestAHandlerCanTellThatAMovedMessageHasExpired(t *testing.T) {
	onEachBroker(t, func(t *testing.T, s *scene) {
		r := s.run(s.b, failing, retry(1, 0), errorpolicy.MoveMessage(s.dead))
		r.Until("it has joined", func() bool { return len(r.Status().Partitions) > 0 })
		sent := time.Now()
		_, err := s.other().Publish(t.Context(), &paho.Publish{
			Topic: s.source, QoS: 1, Payload: []byte("v"), Properties: &paho.PublishProperties{MessageExpiry: new(uint32(2))},
		})
		require.NoError(t, err)
		r.Await(1, consumer.Moved)
		require.NoError(t, r.Stop())
		first := r.Calls()[0]
		expiry, expires := mqtt.ExpiresAt(first)
		require.True(t, expires)
		assert.WithinRange(t, expiry, sent.Add(time.Second-time.Millisecond), first.Time.Add(2*time.Second), "a broker counts in whole seconds")

		time.Sleep(time.Until(sent.Add(5 * time.Second)))
		copies := mqtttest.Drain(t, s.b, s.dead)
		require.Len(t, copies, 1, "the copy must not expire at the broker")
		for _, m := range []broker.Message{r.Calls()[1], copies[0]} {
			at, _ := mqtt.ExpiresAt(m)
			assert.Equal(t, expiry, at)
		}
	})
}

// onEachBroker runs a test on Mosquitto, HiveMQ and RabbitMQ.
func onEachBroker(t *testing.T, test func(*testing.T, *scene)) {
	t.Helper()
	t.Parallel()
	for name, open := range map[string]func(*testing.T) *scene{"Mosquitto": newScene, "HiveMQ": hiveScene, "RabbitMQ": rabbitScene} {
		t.Run(name, func(t *testing.T) { test(t, open(t)) })
	}
}
