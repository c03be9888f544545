package deadletter_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/memory"
	"github.com/mulligan/mulligan/deadletter"
)

// namedQueues passes for another kind of broker.
type namedQueues struct {
	*memory.Queues
	system string
}

func (q namedQueues) System() string { return q.system }

// fillVia appends n letters that came from another broker, and returns that broker.
func (s *scene) fillVia(system string, n int) namedQueues {
	for range n {
		s.b.Append("D", broker.Message{Value: []byte("v"), Headers: headers(
			broker.HeaderSourceTopic, "T", broker.HeaderSourceGroup, "billing", broker.HeaderFailureReason, "boom", broker.HeaderFailureSystem, system)})
	}
	via := namedQueues{new(memory.Queues), system}
	var err error
	s.topic, err = deadletter.New(s.b, deadletter.Config{Topic: "D", Via: via})
	require.NoError(s, err)
	return via
}

func TestALargeRedriveOverMQTTNeedsARateOrALimit(t *testing.T) {
	inScene(t, func(s *scene) {
		s.fillVia("mqtt", 101)
		for _, req := range []deadletter.Request{redriveAll, forceAll, {Action: deadletter.Redrive, To: "other"}} {
			_, err := s.topic.Plan(s.Context(), req, nil)
			require.ErrorIs(s, err, deadletter.ErrRequest)
			assert.ErrorContains(s, err, "101 letters over MQTT needs a rate or a limit")
		}
		assert.Equal(s, deadletter.Result{Done: 101}, s.do(dismissAll), "only a redrive sends copies")
	})
}

func TestOnlyARedriveOverMQTTIsPacedAndUnconfirmed(t *testing.T) {
	for name, c := range map[string]struct {
		system         string
		letters, limit int
		rate           float64
		takes          time.Duration
	}{
		"a small run":    {system: "mqtt", letters: 100, takes: time.Second},
		"a limit":        {system: "mqtt", letters: 3000, limit: 3000, takes: 30 * time.Second},
		"a rate":         {system: "mqtt", letters: 3000, rate: 500, takes: 6 * time.Second},
		"another broker": {system: "rabbitmq", letters: 3000},
	} {
		t.Run(name, func(t *testing.T) {
			inScene(t, func(s *scene) {
				via, unconfirmed := s.fillVia(c.system, c.letters), c.system == "mqtt"
				plan := s.plan(deadletter.Request{Action: deadletter.Redrive, Limit: c.limit, Rate: c.rate})
				assert.Equal(s, unconfirmed, plan.DeliveryUnconfirmed)
				assert.Equal(s, unconfirmed, strings.HasPrefix(plan.Warnings[0], "delivery is unconfirmed"))

				began := time.Now()
				result, err := plan.Run(s.Context(), "ana", nil)
				require.NoError(s, err)
				assert.InDelta(s, c.takes.Seconds(), time.Since(began).Seconds(), 0.1)
				assert.Equal(s, deadletter.Result{Done: c.letters, DeliveryUnconfirmed: unconfirmed}, result)
				assert.Len(s, via.Messages("T"), c.letters)
			})
		})
	}
}

func TestCopiesDoNotPileUpWhileAnMQTTBrokerIsAway(t *testing.T) {
	inScene(t, func(s *scene) {
		via, back := s.fillVia("mqtt", 3000), time.Now().Add(25*time.Second)
		var arrivals []time.Time
		via.FailWrites(func(broker.Message) error {
			time.Sleep(time.Until(back))
			arrivals = append(arrivals, time.Now())
			return nil
		})
		s.do(deadletter.Request{Action: deadletter.Redrive, Rate: 100})
		require.Len(s, arrivals, 3000)
		assert.Greater(s, arrivals[210].Sub(back), time.Second, "100 were under way, and 100 follow in a second")
	})
}
