package mqtt_test

import (
	"context"
	"slices"
	"strings"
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

func failingAtFirst(_ context.Context, m broker.Message) error {
	if m.Attempt() == 1 {
		return errBad
	}
	return nil
}

func throughTopic(topic string, wait time.Duration) errorpolicy.Policy {
	return errorpolicy.MoveMessage(topic).RetryAfter(errorpolicy.Fixed(wait))
}

// joined waits until r reads.
func joined(r *mqtttest.Running) *mqtttest.Running {
	r.Await(1, consumer.Assigned)
	return r
}

func onBrokersThatShare(t *testing.T, test func(*testing.T, *scene)) {
	t.Helper()
	t.Parallel()
	t.Run("Mosquitto", func(t *testing.T) { test(t, newScene(t)) })
	t.Run("HiveMQ", func(t *testing.T) { test(t, hiveScene(t)) })
}

func TestAccessRulesThatWouldLoseCopiesAreFoundAtStart(t *testing.T) {
	s, _ := ownScene(t, 28, "--acl", "pattern readwrite +", "--acl", "pattern write writeonly/+", "--acl", "pattern write +/g/0", "--acl", "pattern readwrite +/g/1")
	start := func(member, retryTopic string) *mqtttest.Running {
		return mqtttest.Run(t, s.open(mqtt.Config{Member: member}), consumer.Config{
			Topics: []string{mqtttest.Unique()}, OnError: errorpolicy.Chain(throughTopic(retryTopic, time.Hour)),
		})
	}
	// A backlog from the topic itself says nothing of a member's subtopic, and fills the window.
	for _, member := range []string{"0", "1"} {
		mqtttest.Keep(t, s.open(mqtt.Config{Member: member}), "backlog"+member)
		mqtttest.Send(t, s.b, "backlog"+member, mqtttest.Numbers(20)...)
	}
	refused := map[string]*mqtttest.Running{
		`read "writeonly/retry": the broker accepts a message, and does not deliver it`: start("", "writeonly/retry"),
		`read "backlog0/g/0": the broker accepts a message, and does not deliver it`:    start("0", "backlog0"),
		`read "closed/retry": not authorized`:                                           start("", "closed/retry"),
		"the broker's window is taken to be small (set Window":                          s.run(s.b, nil, errorpolicy.Retry()),
	}
	behindBacklog := mqtttest.Run(t, s.open(mqtt.Config{Member: "1", ReceiveMaximum: 10}), consumer.Config{
		Topics: []string{mqtttest.Unique()}, OnError: errorpolicy.Chain(throughTopic("backlog1", time.Hour)),
	})
	behindBacklog.Await(20, consumer.Handled)
	assert.ErrorContains(t, behindBacklog.Events(consumer.UnsafeTopic)[0].Err, "set Window, or allow the probe")
	for want, r := range refused {
		assert.ErrorContains(t, r.Result(), want)
		assert.Empty(t, r.Calls())
	}
	assert.Len(t, behindBacklog.Calls(), 20)
	assert.Empty(t, joined(s.run(s.open(mqtt.Config{Window: 10_000}), nil, errorpolicy.Retry())).Events(consumer.UnsafeTopic))
}

func TestAStartSendsNoProbeBehindWaitingCopiesAndNoHandlerGetsOne(t *testing.T) {
	onEachBroker(t, func(t *testing.T, s *scene) {
		topic := mqtttest.Unique()
		policy := throughTopic(topic, time.Hour)
		otherGroup := joined(mqtttest.Run(t, s.b, consumer.Config{Group: "other", Topics: []string{topic}}))
		r := joined(s.run(s.b, failing, policy))
		s.send(mqtttest.Numbers(60)...)
		r.Await(60, consumer.Moved)
		require.NoError(t, r.Stop())
		assert.Len(t, r.Calls(), 60)

		watcher := s.watch(topic)
		joined(s.run(s.b, failing, policy))
		mqtttest.Send(t, s.b, topic, "last")
		assert.Equal(t, "last", string((<-watcher).Payload))
		otherGroup.Await(1, consumer.Handled)
		assert.Equal(t, []string{"last"}, mqtttest.Values(otherGroup.Calls()))
	})
}

func TestTopicsWithDotsWorkOnRabbitMQ(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		member string
		policy func(source string) errorpolicy.Policy
	}{
		"a retry topic":          {"", func(source string) errorpolicy.Policy { return throughTopic(source+".retry", 50*time.Millisecond) }},
		"a member's retry topic": {"0", func(source string) errorpolicy.Policy { return throughTopic(source+".retry", 50*time.Millisecond) }},
		"a move to the source":   {"", func(source string) errorpolicy.Policy { return errorpolicy.MoveMessage(source).MaxFailedAttempts(2) }},
	} {
		t.Run(name, func(t *testing.T) {
			s := rabbitScene(t)
			s.source += ".in"
			r := joined(s.run(s.open(mqtt.Config{Member: c.member}), failingAtFirst, c.policy(s.source), errorpolicy.Skip()))
			s.send("v")
			r.Await(1, consumer.Handled)
			require.Len(t, r.Calls(), 2)
			assert.Equal(t, []string{s.source, s.source}, []string{r.Calls()[0].Topic, r.Calls()[1].Origin().Topic})
		})
	}
}

// RabbitMQ refuses a write if the queue of any subscriber is deleted meanwhile.
func TestAProbeBehindABacklogLeavesNoSubscriberOnRabbitMQ(t *testing.T) {
	s := rabbitScene(t)
	for range 3 {
		s.source = mqtttest.Unique()
		policy := throughTopic(mqtttest.Unique(), time.Hour)
		r := joined(s.run(s.b, failing, policy))
		s.send("waits")
		r.Await(1, consumer.Moved)
		require.NoError(t, r.Stop())
		s.send(mqtttest.Numbers(20)...)

		r = s.run(s.open(mqtt.Config{Member: "0", QueueLimit: mqtt.NoQueueLimit}), failing, policy)
		r.Await(20, consumer.Moved)
		assert.Empty(t, r.Events(consumer.WriteRefused))
	}
}

func TestNamesThatDifferOnlyByDotsAreRefusedWhereTheyAreTheSame(t *testing.T) {
	onEachBroker(t, func(t *testing.T, s *scene) {
		r := mqtttest.Run(t, s.b, consumer.Config{Topics: []string{s.source + "/+"}, OnError: errorpolicy.Chain(errorpolicy.MoveMessage(s.source + ".dead"))})
		if strings.HasSuffix(t.Name(), "RabbitMQ") {
			assert.ErrorContains(t, r.Result(), "takes a dot in a topic for a slash")
		} else {
			joined(r)
		}
	})
}

func TestCopiesReturnToTheMemberThatMadeThem(t *testing.T) {
	onBrokersThatShare(t, func(t *testing.T, s *scene) {
		topic := mqtttest.Unique()
		s.source = mqtttest.Unique()
		policy, all := throughTopic(topic, 100*time.Millisecond), mqtttest.Numbers(40)
		b := s.open(mqtt.Config{Member: "0"})
		require.NoError(t, joined(s.run(b, nil, policy)).Stop())
		s.send(all...)
		// The other member reads the retry topic, and takes no share of the source.
		other := joined(mqtttest.Run(t, s.open(mqtt.Config{Member: "1"}), consumer.Config{Topics: []string{s.dead}, OnError: errorpolicy.Chain(policy)}))
		if strings.HasSuffix(t.Name(), "Mosquitto") { // HiveMQ gives a member that is away nothing
			require.NoError(t, other.Stop())
		}

		wire := s.watch(topic + "/g/0")
		r := s.run(b, failingAtFirst, policy)
		r.Await(len(all), consumer.Handled)
		assert.ElementsMatch(t, all, valuesOf(r.Events(consumer.Handled)))
		assert.Equal(t, topic, r.Events(consumer.Handled)[0].Message.Topic)
		first := <-wire
		assert.Equal(t, first.Topic, first.Properties.User.Get(broker.HeaderMovedTo), "or a rollback would take it for a new message")

		mqtttest.Send(t, s.b, topic, "redriven", "redriven")
		r.Until("the group gets what others write to the topic", func() bool {
			return slices.Contains(mqtttest.Values(slices.Concat(r.Calls(), other.Calls())), "redriven")
		})
	})
}

func TestABacklogAndItsCopiesAreHandledWhenMemberIsRemoved(t *testing.T) {
	onBrokersThatShare(t, func(t *testing.T, s *scene) {
		policy, all := throughTopic(mqtttest.Unique(), time.Second), mqtttest.Numbers(510)
		r := joined(s.run(s.open(mqtt.Config{Member: "0"}), failingAtFirst, policy))
		s.send(all[:10]...)
		r.Await(10, consumer.Moved)
		require.NoError(t, r.Stop())
		handled := valuesOf(r.Events(consumer.Handled))
		s.send(all[10:]...)

		r = s.run(s.b, func(ctx context.Context, m broker.Message) error {
			time.Sleep(3 * time.Millisecond) // so that the backlog lasts for over a second
			return failingAtFirst(ctx, m)
		}, policy)
		r.Await(len(all)-len(handled), consumer.Handled)
		for n := 0; ; n++ { // until the shared subscription is gone, a new message comes twice
			value, calls := mqtttest.Unique(), len(r.Calls())
			s.send(value)
			r.Until("it is handled", func() bool { return slices.Contains(valuesOf(r.Events(consumer.Handled)), value) })
			if len(r.Calls()) == calls+2 {
				break
			}
			require.Less(t, n, 10)
		}
		handled = append(handled, valuesOf(r.Events(consumer.Handled))...)
		assert.ElementsMatch(t, all, slices.DeleteFunc(handled, func(v string) bool { return v[0] == 't' }), "each copy runs once")
	})
}

func TestTheLastMemberRetiresAfterItsBacklogAndItsCopies(t *testing.T) {
	onBrokersThatShare(t, func(t *testing.T, s *scene) {
		policy, all := throughTopic(mqtttest.Unique(), 2500*time.Millisecond), mqtttest.Numbers(500)
		require.NoError(t, joined(s.run(s.open(mqtt.Config{Member: "0"}), nil, policy)).Stop())
		s.send(all...)

		r := s.run(s.open(mqtt.Config{Member: "0", Retire: true}), func(ctx context.Context, m broker.Message) error {
			time.Sleep(3 * time.Millisecond)
			if strings.HasSuffix(string(m.Value), "9") {
				return failingAtFirst(ctx, m)
			}
			return nil
		}, policy)
		r.Await(1, consumer.Retired)
		assert.ElementsMatch(t, all, valuesOf(r.Events(consumer.Handled)))
		err := broker.Send(t.Context(), s.b, broker.Message{Topic: s.source})
		assert.ErrorContains(t, err, "no matching subscribers")
	})
}

func TestAProcessThatLosesItsMemberHandlesABacklogThatIsLongerThanQueueLimit(t *testing.T) {
	s, all := hiveScene(t), mqtttest.Numbers(900)
	s.source = mqtttest.Unique()
	mqtttest.Keep(t, s.open(mqtt.Config{Member: "0"}), s.source)
	s.send(all...)

	r := s.run(s.open(mqtt.Config{QueueLimit: 100}), func(context.Context, broker.Message) error {
		time.Sleep(3 * time.Millisecond)
		return nil
	})
	r.Await(len(all), consumer.Handled)
	assert.Equal(t, all, mqtttest.Values(r.Calls()))
}

func TestTheLastMemberHandlesABacklogThatIsLongerThanQueueLimit(t *testing.T) {
	s, all := hiveScene(t), mqtttest.Numbers(900)
	s.source = mqtttest.Unique()
	mqtttest.Keep(t, s.open(mqtt.Config{Member: "0"}), s.source)
	s.send(all...)

	r := s.run(s.open(mqtt.Config{Member: "0", Retire: true, QueueLimit: 100}), func(context.Context, broker.Message) error {
		time.Sleep(3 * time.Millisecond)
		return nil
	})
	r.Await(1, consumer.Retired)
	assert.Equal(t, all, mqtttest.Values(r.Calls()))
}

func TestAMemberRetiresWhileMessagesKeepComing(t *testing.T) {
	onBrokersThatShare(t, func(t *testing.T, s *scene) {
		s.source = mqtttest.Unique()
		mqtttest.Keep(t, s.open(mqtt.Config{Member: "1"}), s.source)
		staying := joined(s.run(s.open(mqtt.Config{Member: "0"}), nil))
		leaving := joined(s.run(s.open(mqtt.Config{Member: "1", Retire: true}), nil))
		sent := 0
		leaving.Until("it has retired", func() bool {
			s.send(mqtttest.Numbers(20)...)
			sent += 20
			staying.Until("all are handled", func() bool { return len(staying.Calls())+len(leaving.Calls()) >= sent })
			time.Sleep(10 * time.Millisecond)
			return len(leaving.Events(consumer.Retired)) > 0
		})
	})
}

// watch returns what another client receives on a topic.
func (s *scene) watch(topic string) <-chan *paho.Publish {
	c, got := s.other(), make(chan *paho.Publish, 1000)
	c.AddOnPublishReceived(func(p paho.PublishReceived) (bool, error) {
		got <- p.Packet
		return true, nil
	})
	_, err := c.Subscribe(s.t.Context(), &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: topic, QoS: 1}}})
	require.NoError(s.t, err)
	return got
}
