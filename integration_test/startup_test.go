package integration_test

import (
	"io"
	"net"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/mulligan/mulligan/broker/kafka"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/errorpolicy"
)

// refusal returns the error of a consumer that must fail to start, in good time.
func (s *scene) refusal(topic string, chain ...errorpolicy.Policy) error {
	s.t.Helper()
	began, h := time.Now(), s.succeeding()
	err := s.start(topic, h, chain...).wait()
	took := time.Since(began)
	s.t.Logf("after %v: %v", took.Round(time.Millisecond), err)
	assert.Less(s.t, took, 15*time.Second)
	assert.Empty(s.t, h.calls())
	return err
}

// impostor returns the address of a server that is not Kafka.
func impostor(t *testing.T, greeting string) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				_, _ = io.WriteString(conn, greeting)
				_, _ = io.Copy(io.Discard, conn)
			}()
		}
	}()
	return listener.Addr().String()
}

func TestAWrongAddressIsNamed(t *testing.T) {
	t.Parallel()
	t.Run("nothing listens", func(t *testing.T) {
		s := newScene(t)
		address, err := unusedAddress()
		require.NoError(t, err)
		s.kafka.Brokers = []string{address}

		err = s.refusal("orders")

		assert.ErrorContains(t, err, address)
		assert.ErrorContains(t, err, "refused")
	})
	for name, greeting := range map[string]string{"nothing answers": "", "a web server answers": "HTTP/1.1 400 Bad Request\r\n\r\n"} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.kafka.Brokers = []string{impostor(t, greeting)}

			assert.ErrorContains(t, s.refusal("orders"), s.kafka.Brokers[0])
		})
	}
}

func TestOneGoodAddressIsEnough(t *testing.T) {
	s := newScene(t)
	orders := s.topic("orders", 3)
	s.produce(orders, numbered(0, 3, 3)...)
	s.kafka.Brokers = []string{impostor(t, ""), cluster.brokers[0]}

	m := s.start(orders, s.succeeding())
	s.awaitNoLag(orders)
	m.stop()
}

func TestEveryMissingTopicIsNamedAndNoneCreated(t *testing.T) {
	s := newScene(t)
	orders, dead, alerts := s.name("orders"), s.name("dead"), s.name("alerts")

	err := s.refusal(orders, errorpolicy.MoveMessage(dead).Publish(alerts, notify))

	for _, topic := range []string{orders, dead, alerts} {
		assert.ErrorContains(t, err, topic)
		s.awaitPartitions(topic, 0)
	}
}

func TestACompactedDestinationMustBeAllowedByName(t *testing.T) {
	s := newScene(t)
	orders, dead := s.topic("orders", 1), s.topic("dead", 1, "cleanup.policy=compact")
	s.produce(orders, kgo.KeyStringRecord("k", "m0"))

	err := s.refusal(orders, errorpolicy.MoveMessage(dead))
	assert.ErrorContains(t, err, dead)
	assert.ErrorContains(t, err, "compact")

	s.kafka.AllowCompacted = []string{dead}
	s.start(orders, s.failing(), errorpolicy.MoveMessage(dead))
	s.awaitCommit(orders, 1)
	assert.Equal(t, []string{"m0"}, values(s.read(dead)))
}

func TestARetryTopicMustKeepRecordsForTheirWait(t *testing.T) {
	s := newScene(t)
	orders, later := s.topic("orders", 1), s.topic("later", 1, "retention.ms=60000")

	err := s.refusal(orders, errorpolicy.MoveMessage(later).RetryAfter(errorpolicy.Fixed(time.Hour)))

	assert.ErrorContains(t, err, later)
	assert.ErrorContains(t, err, "retention")
}

func TestABadChainIsRefusedBeforeAnyConnection(t *testing.T) {
	remote, network := newScene(t).proxied()
	b, err := kafka.New(remote.kafka)
	require.NoError(t, err)
	defer b.Close()

	_, err = consumer.New(b, consumer.Config{
		Group: remote.group, Topics: []string{"orders"}, Handler: remote.succeeding().handle,
		OnError: errorpolicy.Chain(errorpolicy.Skip(), retry(1)),
	})

	assert.ErrorContains(t, err, "step 2")
	assert.ErrorContains(t, err, "unreachable")
	assert.Zero(t, network.dials.Load())
}

func TestCreateTopicsGivesDestinationsRoomForOurHeaders(t *testing.T) {
	const limit = 100_000
	s := newScene(t)
	s.kafka.CreateTopics = true
	orders, later, dead, alerts := s.topic("orders", 2, sizeLimit(limit)), s.name("later"), s.name("dead"), s.name("alerts")
	s.produce(orders, &kgo.Record{Value: noise(limit - 100)})

	m := s.start(orders, s.failing(), viaRetryTopic(later, 1), errorpolicy.MoveMessage(dead).Publish(alerts, notify))
	s.awaitNoLag(orders, later)
	m.stop()

	assert.Equal(t, "card declined", header(s.only(dead), "x-failure-reason"))
	assert.Len(t, s.read(alerts), 1)
	assert.Equal(t, strconv.Itoa(limit+64<<10), s.setting(dead, "max.message.bytes"))
}

func TestMembersMayCreateTheSameTopicsAtOnce(t *testing.T) {
	s := newScene(t)
	s.kafka.CreateTopics = true
	orders, dead := s.name("orders"), s.name("dead")
	var members []*member
	for range 3 {
		members = append(members, s.start(orders, s.failing(), errorpolicy.MoveMessage(dead)))
	}
	s.awaitMembers(3)

	s.send(orders, "m0")
	s.awaitCommit(orders, 1)

	assert.Equal(t, []string{"m0"}, values(s.read(dead)))
	for _, m := range members {
		m.stop()
	}
}
