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
	"github.com/mulligan/mulligan/integration_test/internal/relay"
	"github.com/mulligan/mulligan/internal/mqtttest"
)

func TestTheWindowIsMeasured(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		scene   func(*testing.T) *scene
		window  int
		withOne broker.WindowState
	}{
		"Mosquitto": {newScene, 10_000, broker.WindowOpen},
		"HiveMQ":    {hiveScene, 50, broker.WindowClosed},
		"RabbitMQ":  {rabbitScene, 10, broker.WindowOpen},
	} {
		t.Run(name, func(t *testing.T) {
			s, began := c.scene(t), time.Now()
			sub, err := s.open(mqtt.Config{}).Subscribe(t.Context(), broker.Request{
				Group: mqtttest.Group, Topics: []string{s.source}, Notify: func(n broker.Notice) { assert.NotContains(t, n.Err.Error(), "window") },
				Destinations: []broker.Destination{{Topic: mqtttest.Unique(), Moves: true, Retry: true}},
			})
			require.NoError(t, err)
			t.Log("the start took", time.Since(began))
			defer sub.Close(t.Context())
			session, err := sub.Join(t.Context())
			require.NoError(t, err)
			for _, claim := range session.Claims() {
				assert.Equal(t, []int{c.window, 1000}, []int{claim.Window, claim.QueueLimit})
			}
			s.send("v")
			for came := make(chan bool, 1); ; {
				if session.Fetch(0, 0, 1, func(f broker.Fetched) { came <- f.End > 0 }); <-came {
					break
				}
			}
			assert.Equal(t, c.withOne, session.(broker.Windowed).WindowState(0))
		})
	}
}

func TestASlowLinkDoesNotPassForASmallWindow(t *testing.T) {
	s := newScene(t)
	link := relay.StartDelayed(t, s.addr, 150*time.Millisecond)
	r := joined(s.run(s.openAt(link.Addr(), mqtt.Config{}), nil, errorpolicy.Retry()))
	assert.Empty(t, r.Events(consumer.UnsafeTopic))
}

func TestALongWaitInPlaceIsRefusedOnHiveMQ(t *testing.T) {
	s := hiveScene(t)
	running := s.run(s.b, nil, retry(1, 5*time.Second), errorpolicy.Skip())
	running.Await(1, consumer.Assigned)

	for _, policy := range []errorpolicy.Policy{retry(1, 15*time.Second), errorpolicy.Retry()} {
		err := s.run(s.open(mqtt.Config{}), nil, policy).Result()
		assert.ErrorContains(t, err, "at most 50 messages")
		assert.ErrorContains(t, err, "RetryAfter")
	}
	assert.NoError(t, running.Stop(), "a refused start takes no session over")

	for _, accepts := range []mqtt.Config{{AllowLongWaits: true}, {QueueLimit: mqtt.NoQueueLimit}} {
		r := s.run(s.open(accepts), nil, errorpolicy.Retry())
		r.Await(1, consumer.Assigned)
		require.NoError(t, r.Stop())
	}
}

func TestMosquittoTakesAnyChainUnlessItsWindowIsMadeSmall(t *testing.T) {
	s := newScene(t)
	assert.ErrorContains(t, s.run(s.open(mqtt.Config{ReceiveMaximum: 100}), nil, errorpolicy.Retry()).Result(), "ReceiveMaximum is only 100")
	s.run(s.open(mqtt.Config{}), nil, errorpolicy.Retry()).Await(1, consumer.Assigned)
}

func TestADeadLetterTopicWithOnlyAWatcherIsRefused(t *testing.T) {
	s := newScene(t)
	_, err := s.other().Subscribe(t.Context(), &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: s.dead + "/#"}}})
	require.NoError(t, err)
	s.send("v")
	r := s.run(mqtttest.Open(t, mqtt.Config{URL: s.addr}), failing, errorpolicy.MoveMessage(s.dead+"/letters"))
	assert.ErrorContains(t, r.Result(), ".Via")
	assert.Equal(t, []string{"v"}, s.left(s.source))
}

func TestASessionThatExpiredBetweenTwoProcessesIsReported(t *testing.T) {
	onEachBroker(t, func(t *testing.T, s *scene) {
		s.source = mqtttest.Unique()
		reports := func(expiry time.Duration) []consumer.Event {
			r := s.run(s.open(mqtt.Config{SessionExpiry: expiry, Window: 10}), nil)
			r.Await(1, consumer.Assigned)
			require.NoError(t, r.Stop())
			return r.Events(consumer.OffsetReset)
		}
		assert.Empty(t, reports(time.Hour), "the first start")
		assert.Empty(t, reports(time.Second), "a restart in time")
		time.Sleep(4 * time.Second) // Mosquitto counts whole seconds, and looks once a second
		late := reports(time.Hour)
		require.Len(t, late, 1)
		assert.Equal(t, s.source, late[0].Topic)
		assert.Empty(t, reports(time.Hour), "the restart after that")
	})
}

func TestAShorterSessionExpiryIsReported(t *testing.T) {
	s := rabbitScene(t)
	r := s.run(s.b, nil)
	r.Await(1, consumer.Assigned)
	require.Len(t, r.Events(consumer.UnsafeTopic), 1)
	assert.ErrorContains(t, r.Events(consumer.UnsafeTopic)[0].Err, "for 24h0m0s, not the 168h0m0s")
	require.NoError(t, r.Stop())

	r = s.run(s.open(mqtt.Config{SessionExpiry: 24 * time.Hour}), nil)
	r.Await(1, consumer.Assigned)
	assert.Empty(t, r.Events(consumer.UnsafeTopic))
}

func TestNoLossIsReportedWhereThereIsNone(t *testing.T) {
	onEachBroker(t, func(t *testing.T, s *scene) {
		const each = 400
		b := s.open(mqtt.Config{AllowLongWaits: true})
		s.send(mqtttest.Numbers(each)...)
		first := s.run(b, rejecting(func(n int) bool { return n == 300 }), retry(1, time.Hour))
		first.Await(1, consumer.Failed)
		require.NoError(t, first.Stop())

		r := s.run(b, nil) // it gets redeliveries, and then messages with and without packet ids
		r.Await(each-300, consumer.Handled)
		for _, qos := range []byte{1, 0, 1} {
			handled := len(r.Events(consumer.Handled))
			s.sendAt(qos, mqtttest.Numbers(each/4)...)
			r.Await(handled+each/4, consumer.Handled)
		}
		require.NoError(t, r.Stop())
		assert.Empty(t, append(first.Events(consumer.MessagesLost), r.Events(consumer.MessagesLost)...))
	})
}
