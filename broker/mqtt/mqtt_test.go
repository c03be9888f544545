package mqtt_test

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	mochi "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/brokertest"
	"github.com/mulligan/mulligan/broker/memory"
	"github.com/mulligan/mulligan/broker/mqtt"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/internal/mqtttest"
)

// quirk makes the embedded server behave as some other broker does.
type quirk struct {
	mochi.HookBase
	sends    func(*packets.Packet)
	receives func(*mochi.Client, *packets.Packet) error
}

func (*quirk) Provides(b byte) bool { return b == mochi.OnPacketEncode || b == mochi.OnPacketRead }

func (q *quirk) OnPacketEncode(_ *mochi.Client, p packets.Packet) packets.Packet {
	if q.sends != nil {
		q.sends(&p)
	}
	return p
}

func (q *quirk) OnPacketRead(c *mochi.Client, p packets.Packet) (packets.Packet, error) {
	var err error
	if q.receives != nil {
		err = q.receives(c, &p)
	}
	return p, err
}

func changing(kind byte, change func(*packets.Packet)) *quirk {
	return &quirk{sends: func(p *packets.Packet) {
		if p.FixedHeader.Type == kind {
			change(p)
		}
	}}
}

func offering(change func(*packets.Properties)) *quirk {
	return changing(packets.Connack, func(p *packets.Packet) { change(&p.Properties) })
}

func start(t *testing.T, cfg mqtt.Config, quirks ...mochi.Hook) *mqtt.Broker {
	t.Helper()
	cfg.URL = mqtttest.Start(t, quirks...)
	return mqtttest.Open(t, cfg)
}

func reading(topics ...string) consumer.Config { return consumer.Config{Topics: topics} }

func TestConformance(t *testing.T) {
	t.Parallel()
	const maxBytes = 200_000
	brokertest.Run(t, func(t *testing.T) brokertest.Fixture {
		t.Helper()
		url := mqtttest.Start(t, offering(func(p *packets.Properties) { p.MaximumPacketSize = maxBytes }))
		member := func(name string) *mqtt.Broker {
			return mqtttest.Open(t, mqtt.Config{URL: url, Member: name, Window: 1000, AllowUnconfirmedMoves: []string{"#"}})
		}
		return brokertest.Fixture{
			Broker: member("0"), Peer: member("1"),
			MaxBytes: maxBytes, CreateTopic: func(string, int) {},
		}
	})
}

func TestABrokerThatWouldLoseMessagesIsRefusedUnlessAskedForByName(t *testing.T) {
	t.Parallel()
	granting := func(code byte) *quirk {
		return changing(packets.Suback, func(p *packets.Packet) { p.ReasonCodes = []byte{code} })
	}
	for want, c := range map[string]struct {
		quirk            *quirk
		refused, allowed mqtt.Config
		filter           string // that is allowed
	}{
		"ends a session with its connection": {
			quirk:   offering(func(p *packets.Properties) { p.SessionExpiryInterval, p.SessionExpiryIntervalFlag = 0, true }),
			allowed: mqtt.Config{SessionExpiry: mqtt.EndsWithConnection}, filter: "a/+",
		},
		"grants QoS 0, not 1": {quirk: granting(0), allowed: mqtt.Config{QoS: mqtt.AtMostOnce}, filter: "a/+"},
		"grants QoS 1, not 2": {
			quirk:   offering(func(p *packets.Properties) { p.MaximumQos, p.MaximumQosFlag = 1, true }),
			refused: mqtt.Config{QoS: 2}, filter: "a/+",
		},
		"no wildcard subscriptions": {quirk: offering(func(p *packets.Properties) { p.WildcardSubAvailableFlag = true }), filter: "a/b"},
		"no shared subscriptions": {
			quirk:   offering(func(p *packets.Properties) { p.SharedSubAvailableFlag = true }),
			refused: mqtt.Config{Member: "1"}, filter: "a/+",
		},
		"not authorized": {quirk: granting(0x87)},
	} {
		t.Run(want, func(t *testing.T) {
			assert.ErrorContains(t, mqtttest.Run(t, start(t, c.refused, c.quirk), reading("a/+")).Result(), want)
			if c.filter != "" {
				mqtttest.Keep(t, start(t, c.allowed, c.quirk), c.filter)
			}
		})
	}
}

func TestAMembersSubscriptionIsSharedWhereTheBrokerCan(t *testing.T) {
	t.Parallel()
	for want, has := range map[string]byte{"$share/g/a/#": 1, "a/#": 0} {
		q, asked := offering(func(p *packets.Properties) { p.SharedSubAvailable, p.SharedSubAvailableFlag = has, true }), make(chan string, 4)
		q.receives = func(_ *mochi.Client, p *packets.Packet) error {
			switch p.FixedHeader.Type {
			case packets.Connect:
				asked <- p.Connect.ClientIdentifier
			case packets.Subscribe:
				asked <- p.Filters[0].Filter
			}
			return nil
		}
		mqtttest.Keep(t, start(t, mqtt.Config{Member: "0", Window: 1000}, q), "a/#")
		assert.Equal(t, "mulligan-g-0-3a3f451f1126", <-asked, "another id would strand every existing session")
		assert.Equal(t, want, <-asked)
	}
}

func TestMistakesInTopicsAreRefusedBeforeAnyConnection(t *testing.T) {
	t.Parallel()
	b := start(t, mqtt.Config{}, &quirk{receives: func(*mochi.Client, *packets.Packet) error {
		t.Error("it connected")
		return nil
	}})
	for want, req := range map[string]broker.Request{
		"overlap":               {Group: "g", Topics: []string{"a/+/c", "a/b/#"}},
		"loop":                  {Group: "g", Topics: []string{"a/#"}, Destinations: []broker.Destination{{Topic: "a/dead"}}},
		"has a wildcard":        {Group: "g", Topics: []string{"a"}, Destinations: []broker.Destination{{Topic: "dead/+"}}},
		"whole level":           {Group: "g", Topics: []string{"a/#/b"}},
		"give the filter alone": {Group: "g", Topics: []string{"$share/g/a"}},
		"control character":     {Group: "g", Topics: []string{"a\r"}},
		"without /":             {Group: "team/g", Topics: []string{"a"}},
	} {
		_, err := b.Subscribe(t.Context(), req)
		assert.ErrorContains(t, err, want)
	}
	assert.ErrorContains(t, b.Prepare(t.Context(), []broker.Destination{{Topic: "#"}}), "has a wildcard")
	assert.ErrorContains(t, broker.Send(t.Context(), b, broker.Message{Topic: "a/+"}), "has a wildcard")
}

func TestAMoveToATopicThatTheConsumerDoesNotReadMustBeAcceptedByName(t *testing.T) {
	t.Parallel()
	url := mqtttest.Start(t)
	open := func(cfg mqtt.Config) *mqtt.Broker {
		cfg.URL, cfg.Window = url, 1000
		return mqtttest.Open(t, cfg)
	}
	run := func(b broker.Broker, policy errorpolicy.Policy) *mqtttest.Running {
		return mqtttest.Run(t, b, consumer.Config{Group: mqtttest.Unique(), Topics: []string{"a"}, OnError: errorpolicy.Chain(policy)})
	}
	strict, move := open(mqtt.Config{AllowUnconfirmedMoves: []string{"other"}}), errorpolicy.MoveMessage("dead/a")
	for _, err := range []error{run(strict, move).Result(), run(memory.New(), move.Via(strict)).Result()} {
		assert.ErrorContains(t, err, `a move to "dead/a" can lose the message`)
		assert.ErrorContains(t, err, ".Via")
	}
	for _, r := range []*mqtttest.Running{
		run(open(mqtt.Config{AllowUnconfirmedMoves: []string{"dead/+"}}), move),
		run(open(mqtt.Config{AllowNoSubscribers: []string{"dead/a"}}), move),
		run(strict, errorpolicy.Skip().Publish("alerts", func(context.Context, errorpolicy.Failure) (*broker.Message, error) { return new(broker.Message), nil })),
	} {
		r.Await(1, consumer.Assigned)
	}
}

func TestEveryMistakeInAConfigIsReported(t *testing.T) {
	_, err := mqtt.New(mqtt.Config{
		Member: "a/b", QoS: 3, SessionExpiry: 60, ReceiveMaximum: 1 << 16, MaxUnackedBytes: -1, KeepAlive: 30, AllowNoSubscribers: []string{""},
		Window: -1, QueueLimit: -2, AllowUnconfirmedMoves: []string{"a/#/b"},
	})
	for _, field := range []string{"URL", "Member", "QoS", "SessionExpiry", "ReceiveMaximum", "MaxUnackedBytes", "KeepAlive", "AllowNoSubscribers", "Window", "QueueLimit", "AllowUnconfirmedMoves"} {
		assert.ErrorContains(t, err, field)
	}
}

func TestAPeerThatIsNotMQTT5IsNamedAtOnce(t *testing.T) {
	t.Parallel()
	for want, answer := range map[string]string{"not MQTT": "HTTP/1.1 400 Bad Request\r\n\r\n", "only MQTT 3": "\x20\x02\x00\x01"} {
		front, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		defer front.Close()
		go func() {
			if conn, err := front.Accept(); err == nil {
				defer conn.Close()
				_, _ = io.WriteString(conn, answer)
				_, _ = io.Copy(io.Discard, conn)
			}
		}()
		began := time.Now()
		assert.ErrorContains(t, mqtttest.Open(t, mqtt.Config{URL: front.Addr().String()}).Prepare(t.Context(), nil), want)
		assert.Less(t, time.Since(began), 5*time.Second)
	}
}

func TestOneOfTwoProcessesWithOneMemberStops(t *testing.T) {
	t.Parallel()
	for name, quirks := range map[string][]mochi.Hook{
		"the broker says why": nil,
		"the broker just hangs up": {changing(packets.Disconnect, func(p *packets.Packet) {
			p.FixedHeader = packets.FixedHeader{Type: packets.Pingresp}
		})},
	} {
		t.Run(name, func(t *testing.T) {
			url := mqtttest.Start(t, quirks...)
			first := mqtttest.Run(t, mqtttest.Open(t, mqtt.Config{URL: url}), reading("a"))
			first.Await(1, consumer.Assigned)
			second := mqtttest.Run(t, mqtttest.Open(t, mqtt.Config{URL: url}), reading("a"))
			require.Eventually(t, func() bool { return first.Ended() || second.Ended() }, mqtttest.Patience, time.Millisecond)
			if !first.Ended() {
				require.NotEmpty(t, quirks)
				first, second = second, first
			}
			assert.ErrorContains(t, first.Result(), `another process has taken over as Member "0"`)
			assert.NoError(t, second.Stop())
		})
	}
}

func TestAWriteThatNobodyHearsFailsUnlessItsTopicIsAllowed(t *testing.T) {
	t.Parallel()
	b := start(t, mqtt.Config{AllowNoSubscribers: []string{"alerts/#"}}, changing(packets.Puback, func(p *packets.Packet) {
		p.ReasonCode, p.Properties.ReasonString = 0x10, "nobody"
	}))
	assert.ErrorContains(t, broker.Send(t.Context(), b, broker.Message{Topic: "dead"}), ".Via")
	assert.NoError(t, broker.Send(t.Context(), b, broker.Message{Topic: "alerts/a"}))
}

func TestAMessageThatMakesTheBrokerHangUpFailsAlone(t *testing.T) {
	t.Parallel()
	b := start(t, mqtt.Config{}, &quirk{receives: func(c *mochi.Client, p *packets.Packet) error {
		if p.TopicName != "bad" {
			return nil
		}
		_ = c.WritePacket(packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Disconnect}, ReasonCode: 0x95})
		_, _ = io.Copy(io.Discard, c.Net.Conn)
		return packets.ErrRejectPacket
	}})
	w, outcomes := b.NewWriter(nil), make(map[string]receipt)
	defer w.Close()
	for _, topic := range slices.Insert(mqtttest.Numbers(20), 10, "bad") {
		outcomes[topic] = make(receipt, 1)
		w.Write(broker.Message{Topic: topic}, outcomes[topic])
	}
	for topic, outcome := range outcomes {
		if topic == "bad" {
			assert.ErrorIs(t, <-outcome, broker.ErrTooLarge)
		} else {
			assert.NoError(t, <-outcome)
		}
	}
}

func TestAMessageThatIsRefusedForItsContentIsInvalidAndFailsAlone(t *testing.T) {
	t.Parallel()
	for _, answer := range []struct{ packet, reason byte }{{packets.Puback, 0x99}, {packets.Puback, 0x83}, {packets.Disconnect, 0x99}, {packets.Disconnect, 0x81}} {
		b := start(t, mqtt.Config{}, &quirk{receives: func(c *mochi.Client, p *packets.Packet) error {
			if string(p.Payload) != "bad" {
				return nil
			}
			_ = c.WritePacket(packets.Packet{FixedHeader: packets.FixedHeader{Type: answer.packet}, PacketID: p.PacketID, ReasonCode: answer.reason})
			if answer.packet == packets.Puback {
				*p = packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Pingreq}}
				return nil
			}
			_, _ = io.Copy(io.Discard, c.Net.Conn)
			return packets.ErrRejectPacket
		}})
		w, outcomes := b.NewWriter(nil), make(map[string]receipt)
		for _, value := range []string{"before", "bad", "after"} {
			outcomes[value] = make(receipt, 1)
			w.Write(broker.Message{Topic: "dead", Value: []byte(value)}, outcomes[value])
		}
		assert.NoError(t, <-outcomes["before"], answer)
		assert.ErrorIs(t, <-outcomes["bad"], broker.ErrInvalidMessage, answer)
		assert.NoError(t, <-outcomes["after"], answer)
		w.Close()
	}
}

type receipt chan error

func (r receipt) Done(err error)                               { r <- err }
func (receipt) Shrink(m broker.Message) (broker.Message, bool) { return m, false }

func TestAWriteThatIsNeverAnsweredIsSentAgain(t *testing.T) {
	t.Parallel()
	var writes atomic.Int32
	b := start(t, mqtt.Config{KeepAlive: time.Second}, &quirk{receives: func(_ *mochi.Client, p *packets.Packet) error {
		if p.FixedHeader.Type == packets.Publish && writes.Add(1) == 1 {
			p.FixedHeader.Qos, p.PacketID = 0, 0
		}
		return nil
	}})
	mqtttest.Send(t, b, "a", "v")
	assert.EqualValues(t, 2, writes.Load())
}

func TestThousandsOfTopicsShareOneConnection(t *testing.T) {
	t.Parallel()
	var connections atomic.Int32
	b := start(t, mqtt.Config{}, offering(func(*packets.Properties) { connections.Add(1) }))
	var messages []broker.Message
	for _, topic := range mqtttest.Numbers(2000) {
		messages = append(messages, broker.Message{Topic: topic})
	}
	require.NoError(t, broker.Send(t.Context(), b, messages...))
	assert.EqualValues(t, 1, connections.Load())
}

func TestABacklogBeyondMaxUnackedBytesWaitsAtTheBroker(t *testing.T) {
	t.Parallel()
	b := start(t, mqtt.Config{MaxUnackedBytes: 100_000})
	mqtttest.Keep(t, b, "a")
	mqtttest.Send(t, b, "a", slices.Repeat([]string{strings.Repeat("v", 10_000)}, 100)...)

	sub, err := b.Subscribe(t.Context(), broker.Request{Group: mqtttest.Group, Topics: []string{"a"}})
	require.NoError(t, err)
	s, err := sub.Join(t.Context())
	require.NoError(t, err)
	require.NoError(t, s.Commit(t.Context(), nil), "its ping is behind the whole backlog")
	held := make(chan int64)
	s.Fetch(0, 0, 0, func(b broker.Fetched) { held <- b.End })
	assert.EqualValues(t, 10, <-held)
	require.NoError(t, sub.Close(t.Context()))

	r := mqtttest.Run(t, b, reading("a"))
	r.Await(100, consumer.Handled)
}

func TestAFailureWithAStackIsMovedWhole(t *testing.T) {
	t.Parallel()
	for _, qos := range []int{1, 2} {
		b := start(t, mqtt.Config{QoS: qos, AllowUnconfirmedMoves: []string{"dead"}})
		mqtttest.Keep(t, b, "a/+", "dead")
		mqtttest.Send(t, b, "a/7", "v")
		r := mqtttest.Run(t, b, consumer.Config{
			Topics: []string{"a/+"}, OnError: errorpolicy.Chain(errorpolicy.MoveMessage("dead")),
			Handler: func(context.Context, broker.Message) error { panic(errors.New("two\nlines")) },
		})
		r.Await(1, consumer.Moved)
		require.NoError(t, r.Stop())
		dead := mqtttest.Drain(t, b, "dead")
		require.Len(t, dead, 1)
		assert.Equal(t, []string{"a/7", "a/7"}, []string{string(dead[0].Key), dead[0].Origin().Topic})
		assert.Contains(t, dead[0].Headers.Get(broker.HeaderFailureStack), "\n\t")
	}
}

func TestClosingTheBrokerEndsItsConsumersAndWrites(t *testing.T) {
	t.Parallel()
	b := start(t, mqtt.Config{})
	r := mqtttest.Run(t, b, reading("a"))
	r.Await(1, consumer.Assigned)
	require.NoError(t, b.Close())
	assert.ErrorIs(t, r.Result(), broker.ErrClosed)
	assert.ErrorIs(t, broker.Send(t.Context(), b, broker.Message{Topic: "a"}), broker.ErrClosed)
}
