package mqtt_test

import (
	"bytes"
	"context"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/paho"
	mochi "github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/kafka"
	"github.com/mulligan/mulligan/broker/mqtt"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/identity"
	"github.com/mulligan/mulligan/internal/mqtttest"
)

// sendAs311 publishes as a device that speaks MQTT 3.1.1.
func (s *scene) sendAs311(values ...string) {
	conn, err := net.Dial("tcp", s.addr)
	require.NoError(s.t, err)
	defer conn.Close()
	exchange := func(encode func(*bytes.Buffer) error, want ...byte) {
		var out bytes.Buffer
		require.NoError(s.t, encode(&out))
		_, err := out.WriteTo(conn)
		require.NoError(s.t, err)
		got := make([]byte, len(want))
		_, err = io.ReadFull(conn, got)
		require.NoError(s.t, err)
		require.Equal(s.t, want, got)
	}
	p := mochi.Packet{ProtocolVersion: 4, FixedHeader: mochi.FixedHeader{Type: mochi.Connect}}
	p.Connect = mochi.ConnectParams{ProtocolName: []byte("MQTT"), Clean: true, Keepalive: 60, ClientIdentifier: mqtttest.Unique()}
	exchange(p.ConnectEncode, 0x20, 2, 0, 0)
	for _, v := range values {
		p.FixedHeader, p.TopicName, p.PacketID, p.Payload = mochi.FixedHeader{Type: mochi.Publish, Qos: 1}, s.source, 1, []byte(v)
		exchange(p.PublishEncode, 0x40, 2, 0, 1)
	}
}

func TestMessagesFromAnMQTT311DeviceMeetTheirLimits(t *testing.T) {
	s := newScene(t)
	s.sendAs311("same", "same")
	r := s.run(s.b, failing, retry(2, 0), errorpolicy.MoveMessage(s.dead))
	r.Await(2, consumer.Moved)
	assert.Len(t, r.Calls(), 6)
	assert.Empty(t, r.Calls()[0].Headers)
	dead := mqtttest.Drain(t, s.b, s.dead)
	require.Len(t, dead, 2)
	assert.NotEqual(t, identity.Of(dead[0]), identity.Of(dead[1]))
}

func TestUnderAWildcardADeviceWaitsOnlyForItself(t *testing.T) {
	s := newScene(t)
	root := "/" + mqtttest.Unique()
	r := mqtttest.Run(t, s.b, consumer.Config{
		Topics: []string{root + "/+/reading"}, Order: consumer.ByKey,
		Handler: rejecting(func(n int) bool { return n == 0 }), OnError: errorpolicy.Chain(retry(1, time.Hour)),
	})
	r.Await(1, consumer.Assigned)
	mqtttest.Send(t, s.b, root+"/a/reading", "0", "1")
	mqtttest.Send(t, s.b, root+"/b/reading", "2", "3")
	r.Await(2, consumer.Handled)
	assert.Equal(t, []string{"2", "3"}, valuesOf(r.Events(consumer.Handled)))
	assert.Equal(t, root+"/b/reading", r.Events(consumer.Handled)[0].Message.Topic)
}

func TestMembersShareAGroupsMessagesAndOneCanRetire(t *testing.T) {
	s := newScene(t)
	s.send("before") // while one process had no Member
	first, all := s.run(s.open(mqtt.Config{Member: "0"}), nil), mqtttest.Numbers(40)
	first.Await(1, consumer.Handled)
	require.NoError(t, first.Stop())
	first = s.run(s.open(mqtt.Config{Member: "0"}), nil)
	first.Await(1, consumer.Assigned)
	mqtttest.Keep(t, s.open(mqtt.Config{Member: "1"}), s.source)
	audit := mqtttest.Run(t, s.b, consumer.Config{Group: "audit", Topics: []string{s.source}})
	audit.Await(1, consumer.Assigned)
	s.send(all[:20]...)
	first.Await(10, consumer.Handled) // the other half waits for a member that is away

	second := s.run(s.open(mqtt.Config{Member: "1", Retire: true}), nil)
	second.Await(10, consumer.Handled)
	second.Await(1, consumer.Retired)
	require.NoError(t, second.Stop())
	s.send(all[20:]...)
	first.Await(30, consumer.Handled)
	audit.Await(40, consumer.Handled)
	assert.ElementsMatch(t, all, mqtttest.Values(slices.Concat(first.Calls(), second.Calls())))
}

func TestAProcessThatIsTakenOverStops(t *testing.T) {
	s := newScene(t)
	first := s.run(s.b, nil)
	first.Await(1, consumer.Assigned)
	second := s.run(s.open(mqtt.Config{}), nil)
	require.Eventually(t, func() bool { return first.Ended() || second.Ended() }, mqtttest.Patience, time.Millisecond)
	if !first.Ended() { // Mosquitto gave no reason, so they took turns
		first, second = second, first
	}
	require.ErrorContains(t, first.Result(), "a Member of its own")
	t.Log(first.Result())
	s.send("v")
	second.Await(1, consumer.Handled)
}

func TestARetryTopicIsHandledWhenDueAndOutlastsTheProcess(t *testing.T) {
	s := newScene(t)
	const wait = 1500 * time.Millisecond
	root := mqtttest.Unique()
	cfg := consumer.Config{
		Topics:  []string{root + "/#"},
		OnError: errorpolicy.Chain(errorpolicy.MoveMessage(mqtttest.Unique()).RetryAfter(errorpolicy.Fixed(wait))),
		Handler: func(_ context.Context, m broker.Message) error {
			if string(m.Value) == "bad" && m.Attempt() == 1 {
				return errBad
			}
			return nil
		},
	}
	r := mqtttest.Run(t, s.b, cfg)
	r.Await(1, consumer.Assigned)
	began := time.Now()
	mqtttest.Send(t, s.b, root+"/a", "bad", "good")
	r.Await(1, consumer.Handled)
	r.Await(1, consumer.Moved)
	require.NoError(t, r.Stop())

	r = mqtttest.Run(t, s.b, cfg)
	r.Await(1, consumer.Handled)
	assert.GreaterOrEqual(t, time.Since(began), wait)
	require.Equal(t, []string{"bad"}, mqtttest.Values(r.Calls()))
	assert.Equal(t, root+"/a", r.Calls()[0].Origin().Topic)
}

func TestACopyKeepsItsPropertiesAndNeitherExpiresNorIsRetained(t *testing.T) {
	s := newScene(t)
	c, copies := s.other(), make(chan *paho.Publish, 1)
	c.AddOnPublishReceived(func(p paho.PublishReceived) (bool, error) {
		copies <- p.Packet
		return true, nil
	})
	_, err := c.Subscribe(t.Context(), &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: s.dead, QoS: 1, RetainAsPublished: true}}})
	require.NoError(t, err)
	_, err = c.Publish(t.Context(), &paho.Publish{Topic: s.source, QoS: 1, Retain: true, Payload: []byte("v"), Properties: &paho.PublishProperties{
		ContentType: "text/plain", ResponseTopic: "replies", CorrelationData: []byte{0, 1}, MessageExpiry: new(uint32(600)),
		User: paho.UserProperties{{Key: "unit", Value: "°C"}},
	}})
	require.NoError(t, err)
	r := s.run(s.b, func(context.Context, broker.Message) error { panic("two\nlines \x7f\u0085\ufdd0\uffff") }, errorpolicy.MoveMessage(s.dead))
	r.Await(1, consumer.Moved)

	copied := <-copies
	p := copied.Properties
	assert.Equal(t, []string{"text/plain", "replies", "\x00\x01", "°C"}, []string{p.ContentType, p.ResponseTopic, string(p.CorrelationData), p.User.Get("unit")})
	assert.Contains(t, p.User.Get(broker.HeaderFailureStack), `\n\t`)
	assert.Nil(t, p.MessageExpiry)
	assert.False(t, copied.Retain)
}

func TestAMessageThatWasPublishedWithQoS0IsHandledWithAWarning(t *testing.T) {
	s := newScene(t)
	r := s.run(s.b, rejecting(func(n int) bool { return n == 0 }), errorpolicy.MoveMessage(s.dead))
	r.Await(1, consumer.Assigned)
	s.sendAt(0, "0", "1")
	r.Await(1, consumer.Handled)
	r.Await(1, consumer.Moved)
	assert.Equal(t, []string{"0"}, s.left(s.dead))
	assert.Len(t, r.Events(consumer.Unprotected), 1)
}

func TestAWriteThatMosquittoHangsUpOverIsFinal(t *testing.T) {
	s := newScene(t)
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	assert.ErrorContains(t, broker.Send(ctx, s.b, broker.Message{Topic: strings.Repeat("a/", 300)}), "malformed")
	assert.NoError(t, ctx.Err())
}

func TestDeadLettersGoToKafka(t *testing.T) {
	s := newScene(t)
	cluster, err := kfake.NewCluster(kfake.SeedTopics(1, "dead"))
	require.NoError(t, err)
	defer cluster.Close()
	log, err := kafka.New(kafka.Config{Brokers: cluster.ListenAddrs()})
	require.NoError(t, err)
	defer log.Close()

	s.sendAs311("0", "1")
	r := s.run(s.b, rejecting(func(n int) bool { return n == 0 }), errorpolicy.MoveMessage("dead").Via(log))
	r.Await(1, consumer.Moved)
	r.Await(1, consumer.Handled)
	require.NoError(t, r.Stop())
	assert.Empty(t, s.left(s.source))

	reader, err := kgo.NewClient(kgo.SeedBrokers(cluster.ListenAddrs()...), kgo.ConsumeTopics("dead"))
	require.NoError(t, err)
	defer reader.Close()
	records := reader.PollFetches(t.Context()).Records()
	require.Len(t, records, 1)
	assert.Equal(t, []string{s.source, "0"}, []string{string(records[0].Key), string(records[0].Value)})
	assert.Contains(t, records[0].Headers, kgo.RecordHeader{Key: broker.HeaderFailureSystem, Value: []byte("mqtt")})
}
