package integration_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/kafka"
)

func (s *scene) newKafkaBroker() *kafka.Broker {
	s.t.Helper()
	b, err := kafka.New(s.kafka)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { b.Close() })
	return b
}

func TestAGroupOfTheConsumerProtocolIsDescribedAsLive(t *testing.T) {
	s := newScene(t)
	orders, b := s.topic("orders", 1), s.newKafkaBroker()
	s.send(orders, "m0")
	client := s.newClient(kgo.ConsumerGroup(s.group), kgo.ConsumeTopics(orders), kgo.DisableAutoCommit(), kgo.ServerSideBalancer())
	require.Len(t, client.PollFetches(s.ctx()).Records(), 1)
	described, err := s.admin.DescribeConsumerGroups(s.ctx(), s.group)
	require.NoError(t, err)
	require.Len(t, described[s.group].Members, 1, "the group must use KIP-848")

	g, err := b.DescribeGroup(s.ctx(), s.group)
	require.NoError(t, err)
	assert.Equal(t, broker.Group{Members: 1}, g)

	require.NoError(t, client.CommitUncommittedOffsets(s.ctx()))
	g, err = b.DescribeGroup(s.ctx(), s.group)
	require.NoError(t, err)
	assert.Len(t, g.Commits, 1)
}

func TestAGroupOfAnotherProtocolTypeHasUnknownTopics(t *testing.T) {
	s := newScene(t)
	join := kmsg.NewPtrJoinGroupRequest()
	join.Group, join.ProtocolType, join.SessionTimeoutMillis, join.RebalanceTimeoutMillis = s.group, "connect", 30_000, 30_000
	join.Protocols = []kmsg.JoinGroupRequestProtocol{{Name: "default", Metadata: make([]byte, 10)}} // which reads as a subscription to nothing
	sync := kmsg.NewPtrSyncGroupRequest()
	await(t, func() error {
		joined, err := join.RequestWith(s.ctx(), s.client)
		if err != nil {
			return err
		}
		join.MemberID = joined.MemberID
		sync.ProtocolType, sync.Protocol = joined.ProtocolType, joined.Protocol
		sync.Group, sync.MemberID, sync.Generation = s.group, joined.MemberID, joined.Generation
		return kerr.ErrorForCode(joined.ErrorCode)
	})
	synced, err := sync.RequestWith(s.ctx(), s.client)
	require.NoError(t, err)
	require.Zero(t, synced.ErrorCode)

	g, err := s.newKafkaBroker().DescribeGroup(s.ctx(), s.group)
	require.NoError(t, err)
	assert.Equal(t, broker.Group{Members: 1}, g)
}

func TestACompactedTopicIsRecognized(t *testing.T) {
	s := newScene(t)
	for name, policy := range map[string]string{"only": "compact", "both": "compact,delete"} {
		compacted, err := s.newKafkaBroker().IsCompacted(s.ctx(), s.topic(name, 1, "cleanup.policy="+policy))
		require.NoError(t, err)
		assert.True(t, compacted, policy)
	}
}
