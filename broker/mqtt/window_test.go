package mqtt_test

import (
	"strings"
	"sync/atomic"
	"testing"
	"time"

	mochi "github.com/mochi-mqtt/server/v2"
	"github.com/mochi-mqtt/server/v2/packets"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/mqtt"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/internal/mqtttest"
)

// join returns a session that reads the topic "a".
func join(t *testing.T, b broker.Broker, notify func(broker.Notice)) broker.Windowed {
	t.Helper()
	sub, err := b.Subscribe(t.Context(), broker.Request{Group: mqtttest.Group, Topics: []string{"a"}, Notify: notify})
	require.NoError(t, err)
	t.Cleanup(func() { _ = sub.Close(t.Context()) })
	s, err := sub.Join(t.Context())
	require.NoError(t, err)
	return s.(broker.Windowed)
}

func awaitState(t *testing.T, s broker.Windowed, want broker.WindowState) {
	t.Helper()
	require.Eventually(t, func() bool { return s.WindowState(0) == want }, mqtttest.Patience, time.Millisecond)
}

// refusing denies every subscription that begins with prefix.
func refusing(prefix string) *quirk {
	return &quirk{receives: func(_ *mochi.Client, p *packets.Packet) error {
		if p.FixedHeader.Type == packets.Subscribe && strings.HasPrefix(strings.TrimPrefix(p.Filters[0].Filter, "$"), prefix) {
			return packets.ErrRejectPacket
		}
		return nil
	}}
}

func TestWithoutAProbeTheWindowIsSmallUntilTheBrokerSendsMore(t *testing.T) {
	t.Parallel()
	b, notices := start(t, mqtt.Config{}, refusing("mulligan/probe/")), make(chan broker.Notice, 10)
	s := join(t, b, func(n broker.Notice) { notices <- n })
	require.Len(t, notices, 1)
	assert.ErrorContains(t, (<-notices).Err, "taken to be 50")

	mqtttest.Send(t, b, "a", "first")
	awaitState(t, s, broker.WindowClosed)
	mqtttest.Send(t, b, "a", mqtttest.Numbers(49)...)
	awaitState(t, s, broker.WindowFull)
	mqtttest.Send(t, b, "a", "one more")
	awaitState(t, s, broker.WindowOpen)
}

func TestTheWindowIsFullWhileMaxUnackedBytesAreHeld(t *testing.T) {
	t.Parallel()
	b := start(t, mqtt.Config{MaxUnackedBytes: 15_000})
	s := join(t, b, nil)
	mqtttest.Send(t, b, "a", strings.Repeat("v", 10_000), strings.Repeat("v", 10_000))
	awaitState(t, s, broker.WindowFull)
	s.Ack(0, 0)
	awaitState(t, s, broker.WindowOpen)
}

func TestASourceIsRefusedAsTheRetryTopicOfLongWaits(t *testing.T) {
	t.Parallel()
	subscribe := func(cfg mqtt.Config, wait time.Duration) error {
		sub, err := start(t, cfg).Subscribe(t.Context(), broker.Request{
			Group: mqtttest.Group, Topics: []string{"a"}, Destinations: []broker.Destination{{Topic: "a", Moves: true, Retry: true, Wait: wait}},
		})
		if err != nil {
			return err
		}
		return sub.Close(t.Context())
	}
	assert.ErrorContains(t, subscribe(mqtt.Config{}, time.Minute), "a topic of its own")
	assert.NoError(t, subscribe(mqtt.Config{}, time.Second))
	assert.NoError(t, subscribe(mqtt.Config{AllowLongWaits: true}, time.Minute))
	assert.NoError(t, subscribe(mqtt.Config{QueueLimit: mqtt.NoQueueLimit}, time.Minute))
}

func TestAProbeLeavesNoSessionAndReachesNoHandler(t *testing.T) {
	t.Parallel()
	for name, quirks := range map[string][]mochi.Hook{
		"under $": nil,
		"where $ is refused": {&quirk{receives: func(_ *mochi.Client, p *packets.Packet) error {
			if strings.HasPrefix(p.TopicName, "$") {
				return packets.ErrRejectPacket
			}
			return nil
		}}},
	} {
		t.Run(name, func(t *testing.T) {
			var probes, seen atomic.Int32
			url := mqtttest.Start(t, append(quirks, &quirk{
				receives: func(c *mochi.Client, p *packets.Packet) error {
					if strings.Contains(p.TopicName, "mulligan/probe/") {
						probes.Add(1)
						assert.Positive(t, p.Properties.MessageExpiryInterval)
					}
					if p.FixedHeader.Type == packets.Subscribe && strings.HasSuffix(p.Filters[0].Filter, "/x") {
						assert.Zero(t, c.Properties.Props.SessionExpiryInterval)
					}
					return nil
				},
			}, &delivered{to: "mulligan-all-", count: &seen})...)
			all := mqtttest.Run(t, mqtttest.Open(t, mqtt.Config{URL: url, Window: 1000}), consumer.Config{Group: "all", Topics: []string{"#"}})
			all.Await(1, consumer.Assigned)
			assert.Zero(t, probes.Load(), "Window is set")

			b := mqtttest.Open(t, mqtt.Config{URL: url})
			join(t, b, func(n broker.Notice) { t.Error(n.Err) })
			mqtttest.Send(t, b, "b", "last")
			all.Await(1, consumer.Handled)
			assert.Equal(t, []string{"last"}, mqtttest.Values(all.Calls()))
			assert.Positive(t, probes.Load())
			assert.Equal(t, quirks == nil, seen.Load() == 1, "only under $ does # not match")
		})
	}
}

// delivered counts the messages that are sent to the clients whose ids begin with to.
type delivered struct {
	mochi.HookBase
	to    string
	count *atomic.Int32
}

func (*delivered) Provides(b byte) bool { return b == mochi.OnQosPublish }

func (d *delivered) OnQosPublish(c *mochi.Client, _ packets.Packet, _ int64, _ int) {
	if strings.HasPrefix(c.ID, d.to) {
		d.count.Add(1)
	}
}
