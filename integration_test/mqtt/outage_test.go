package mqtt_test

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/mqtt"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/integration_test/internal/relay"
	"github.com/mulligan/mulligan/internal/mqtttest"
)

// survives has a consumer work through a backlog, in which each tenth message is
// bad, and breaks something twice on the way.
func (s *scene) survives(b *mqtt.Broker, qos byte, disrupt func(*mqtttest.Running)) {
	const total = 1500
	t, all := s.t, mqtttest.Numbers(total)
	mqtttest.Keep(t, b, s.source)
	s.sendAt(qos, all...)

	// The handler waits at each mark, so that the break comes in mid-flow.
	marks := map[string]chan struct{}{"401": make(chan struct{}), "901": make(chan struct{})}
	judge := rejecting(func(n int) bool { return n%10 == 0 })
	r := s.run(b, func(ctx context.Context, m broker.Message) error {
		if mark, ok := marks[string(m.Value)]; ok {
			select {
			case <-mark:
			case <-ctx.Done():
			}
		}
		return judge(ctx, m)
	}, errorpolicy.MoveMessage(s.dead))
	for _, at := range []string{"401", "901"} {
		r.Until("it reaches "+at, func() bool { return slices.Contains(mqtttest.Values(r.Calls()), at) })
		joins := len(r.Events(consumer.Assigned))
		disrupt(r)
		close(marks[at])
		r.Await(joins+1, consumer.Assigned)
	}
	r.Until("all is settled", func() bool {
		partitions := r.Status().Partitions
		return slices.Contains(valuesOf(r.Events(consumer.Handled)), all[total-1]) && len(partitions) == 1 && partitions[0].Lag == 0
	})
	require.NoError(t, r.Stop())

	seen := make(map[string]bool)
	for _, v := range slices.Concat(valuesOf(r.Events(consumer.Handled)), s.left(s.dead)) {
		seen[v] = true
	}
	assert.Empty(t, slices.DeleteFunc(all, func(v string) bool { return seen[v] }), "lost")
	assert.Empty(t, s.left(s.source))
	assert.Empty(t, r.Events(consumer.OffsetReset))
}

func TestNothingIsLostWhenTheLinkBreaks(t *testing.T) {
	t.Parallel()
	for name, state := range map[string]relay.State{"cut": relay.Down, "silent": relay.Silent, "one way": relay.NoReplies} {
		for _, qos := range []int{1, 2} {
			t.Run(name+" at QoS "+strconv.Itoa(qos), func(t *testing.T) {
				s := newScene(t)
				b, link := s.relayed(mqtt.Config{QoS: qos, KeepAlive: time.Second, ReceiveMaximum: 100})
				s.survives(b, byte(qos), func(r *mqtttest.Running) {
					dials, mended := link.Dials(), make(chan struct{})
					link.Set(state)
					t.Cleanup(func() { <-mended })
					go func() { // the handler goes on meanwhile, and writes into the broken link until the client notices
						defer close(mended)
						for link.Dials() == dials && !r.Ended() && t.Context().Err() == nil {
							time.Sleep(5 * time.Millisecond)
						}
						link.Set(relay.Up)
					}()
				})
			})
		}
	}
}

func TestNothingIsLostWhenTheBrokerRestarts(t *testing.T) {
	t.Parallel()
	for _, qos := range []int{1, 2} {
		t.Run("QoS "+strconv.Itoa(qos), func(t *testing.T) {
			s, script := ownScene(t, 3*qos)
			s.survives(s.open(mqtt.Config{QoS: qos, ReceiveMaximum: 100}), byte(qos), func(*mqtttest.Running) { script("restart") })
		})
	}
}

// Mosquitto 2.0 saves no shared subscription, which is why there is none by default.
func TestASubscriptionOutlastsABrokerRestartWhileTheConsumerIsAway(t *testing.T) {
	s, script := ownScene(t, 20)
	s.send("before")
	script("restart")
	s.send("after")
	assert.Equal(t, []string{"before", "after"}, s.left(s.source))
}

func TestAMemberKeepsItsBacklogThroughABrokerRestartAndSubscribesAgain(t *testing.T) {
	s, script := ownScene(t, 24)
	s.b = s.open(mqtt.Config{Member: "0"})
	mqtttest.Keep(t, s.b, s.source)
	s.send("before")
	script("restart")
	r := s.run(s.b, nil)
	r.Until("it has committed", func() bool { return len(r.Events(consumer.Committed)) > 0 && len(r.Calls()) == 1 })
	require.NoError(t, r.Stop())
	s.send("after")
	assert.Equal(t, []string{"after"}, s.left(s.source))
}

func TestASessionThatTheBrokerForgotIsReportedAndMadeAnew(t *testing.T) {
	s, script := ownScene(t, 12)
	r := s.run(s.b, nil)
	r.Await(1, consumer.Assigned)
	script("crash") // before its first save
	r.Await(2, consumer.Assigned)
	require.Len(t, r.Events(consumer.OffsetReset), 1)
	assert.Equal(t, s.source, r.Events(consumer.OffsetReset)[0].Topic)
	s.send("after")
	r.Await(1, consumer.Handled)
}

// The figures in docs/mqtt.md.
func TestWhatMosquittoDropsAtItsDefaultQueueLimitIsReported(t *testing.T) {
	s, _ := ownScene(t, 16, "--set", "max_queued_messages 1000")
	kept := func(r *mqtttest.Running, least, dropped int) int {
		r.Await(least, consumer.Handled)
		s.send("last")
		r.Until("the marker comes", func() bool { return slices.Contains(mqtttest.Values(r.Calls()), "last") })
		r.Await(1, consumer.MessagesLost)
		require.NoError(t, r.Stop())
		require.Len(t, r.Events(consumer.MessagesLost), 1)
		assert.Equal(t, dropped, r.Events(consumer.MessagesLost)[0].Count)
		return len(r.Calls()) - 1
	}
	s.send(mqtttest.Numbers(1500)...)
	assert.Equal(t, 1000, kept(s.run(s.b, nil), 1000, 500), "while the consumer is away")

	for window, want := range map[int]int{20: 1040, 0: 21_000} {
		release := make(chan struct{})
		r := s.run(s.open(mqtt.Config{ReceiveMaximum: window}), func(context.Context, broker.Message) error {
			<-release
			return nil
		})
		r.Await(1, consumer.Assigned)
		s.send(mqtttest.Numbers(want + 500)...)
		close(release)
		assert.Equal(t, want, kept(r, want, 500), "while it is stuck")
	}
}

func TestMessagesThatMosquittoLeavesUnsentAreHandled(t *testing.T) {
	s, _ := ownScene(t, 9, "--set", "max_queued_messages 300")
	b := s.open(mqtt.Config{QueueLimit: 300, MaxUnackedBytes: 100_000})
	values := mqtttest.Numbers(1200)
	for i := range values {
		values[i] += strings.Repeat(" ", 50_000) // together they are far more than a socket holds
	}
	first := joined(s.run(b, failing, errorpolicy.Retry()))
	s.send(values...)
	_ = first.Stop() // the broker may have discarded the answer to its last ping

	r := s.run(b, nil)
	r.Await(len(values), consumer.Handled)
	assert.True(t, slices.Equal(values, mqtttest.Values(r.Calls())), "a burst of redeliveries comes once, in order")
	assert.ErrorContains(t, r.Events(consumer.BrokerUnavailable)[0].Err, "unsent")
	assert.Empty(t, r.Events(consumer.MessagesLost))
	require.NoError(t, r.Stop())

	// In a burst of new messages, only the next one shows that some are missing.
	release := make(chan struct{})
	r = joined(s.run(b, func(context.Context, broker.Message) error {
		<-release
		return nil
	}))
	s.send(values...)
	close(release)
	r.Await(300, consumer.Handled)
	s.send("shows the gap")
	r.Await(len(values)+1, consumer.Handled)
	s.send("is no new gap")
	r.Await(len(values)+2, consumer.Handled)
	require.NoError(t, r.Stop())
	assert.Len(t, r.Events(consumer.MessagesLost), 1)
}

func TestAQoS2ExchangeIsFinishedByTheNextProcess(t *testing.T) {
	s := newScene(t)
	cfg := mqtt.Config{QoS: 2, ReceiveMaximum: 5}
	b, link := s.relayed(cfg)
	sub, err := b.Subscribe(t.Context(), broker.Request{Group: mqtttest.Group, Topics: []string{s.source}})
	require.NoError(t, err)
	session, err := sub.Join(t.Context())
	require.NoError(t, err)
	s.sendAt(2, mqtttest.Numbers(12)...)
	require.NoError(t, session.Commit(t.Context(), nil)) // a round trip, so the window has come

	// The broker hears each PUBREC, and the process dies before any PUBREL reaches it.
	link.Set(relay.NoReplies)
	for offset := range int64(5) {
		session.(broker.Acker).Ack(0, offset)
	}
	brief, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	require.Error(t, session.Commit(brief, nil))
	require.NoError(t, b.Close())
	require.NoError(t, sub.Close(t.Context()))

	assert.Equal(t, mqtttest.Numbers(12)[5:], mqtttest.Values(mqtttest.Drain(t, s.open(cfg), s.source)))
}

func TestAShutdownDoesNotWaitLongForASilentBroker(t *testing.T) {
	s := newScene(t)
	b, link := s.relayed(mqtt.Config{KeepAlive: time.Hour})
	s.send("v")
	r := mqtttest.Run(t, b, consumer.Config{
		Topics: []string{s.source}, OnError: errorpolicy.Chain(errorpolicy.MoveMessage(s.dead)), DrainTimeout: time.Second,
		Handler: func(context.Context, broker.Message) error {
			link.Set(relay.Silent)
			return errBad
		},
	})
	r.Await(1, consumer.Failed)
	began := time.Now()
	assert.Error(t, r.Stop())
	assert.Less(t, time.Since(began), 15*time.Second)
	assert.Equal(t, []string{"v"}, s.left(s.source))
}
