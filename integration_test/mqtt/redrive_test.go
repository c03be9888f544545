package mqtt_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/memory"
	"github.com/mulligan/mulligan/broker/mqtt"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/deadletter"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/internal/mqtttest"
)

func TestALargeRedriveArrivesWhole(t *testing.T) {
	t.Parallel()
	t.Run("HiveMQ", func(t *testing.T) { hiveScene(t).redrivesWhole() })
	t.Run("Mosquitto", func(t *testing.T) {
		s, _ := ownScene(t, 36, "--set", "max_queued_messages 1000")
		s.redrivesWhole()
	})
}

// redrivesWhole redrives three times what a session queues, to a consumer that is
// slower than the redrive could be.
func (s *scene) redrivesWhole() {
	t, values := s.t, mqtttest.Numbers(3000)
	topic := s.deadLetters(values)
	r := s.run(s.open(mqtt.Config{ReceiveMaximum: 50}), func(context.Context, broker.Message) error {
		time.Sleep(time.Millisecond)
		return nil
	})
	r.Until("it has joined", func() bool { return len(r.Status().Partitions) > 0 })

	_, err := topic.Plan(t.Context(), deadletter.Request{Action: deadletter.Redrive}, nil)
	require.ErrorContains(t, err, "needs a rate or a limit")

	plan, err := topic.Plan(t.Context(), deadletter.Request{Action: deadletter.Redrive, Rate: 250}, nil)
	require.NoError(t, err)
	result, err := plan.Run(t.Context(), "ana", nil)
	require.NoError(t, err)
	assert.Equal(t, deadletter.Result{Done: len(values), DeliveryUnconfirmed: true}, result)
	r.Await(len(values), consumer.Handled)
	assert.Equal(t, values, mqtttest.Values(r.Calls()))
}

// deadLetters has a consumer move the values from the source to a log.
func (s *scene) deadLetters(values []string) *deadletter.Topic {
	log := memory.New()
	log.CreateTopic("dead", 1)
	r := s.run(s.b, failing, errorpolicy.MoveMessage("dead").Via(log))
	const step = 250 // fits in the session
	for sent := 0; sent < len(values); sent += step {
		s.send(values[sent : sent+step]...)
		r.Await(sent+step, consumer.Moved)
	}
	require.NoError(s.t, r.Stop())
	topic, err := deadletter.New(log, deadletter.Config{Topic: "dead", Via: s.b})
	require.NoError(s.t, err)
	return topic
}
