package kafka

import (
	"context"
	"encoding/binary"
	"maps"
	"slices"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/consumer"
	"github.com/segmentio/kafka-go/protocol/joingroup"
	"github.com/segmentio/kafka-go/protocol/syncgroup"
)

// balancers are those of a kafka-go Reader, so that both can be in one group.
var balancers = []kafkago.GroupBalancer{kafkago.RangeGroupBalancer{}, kafkago.RoundRobinGroupBalancer{}}

// offer returns a member's subscription. The partition counts are in it because
// a follower's join starts a rebalance only if its subscription has changed.
func offer(topics []string, counts map[string]int) ([]joingroup.RequestProtocol, error) {
	sub := consumer.Subscription{Topics: topics}
	for _, topic := range topics {
		sub.UserData = binary.AppendUvarint(sub.UserData, uint64(counts[topic]))
	}
	data, err := protocol.Marshal(0, sub)
	protocols := make([]joingroup.RequestProtocol, len(balancers))
	for i, b := range balancers {
		protocols[i] = joingroup.RequestProtocol{Name: b.ProtocolName(), Metadata: data}
	}
	return protocols, err
}

// assign is the leader's job. It also returns the partition counts that it went
// by. A missing topic costs only its own partitions.
func (s *subscription) assign(ctx context.Context, joined *joingroup.Response) ([]syncgroup.RequestAssignment, map[string]int, error) {
	chosen := slices.IndexFunc(balancers, func(b kafkago.GroupBalancer) bool { return b.ProtocolName() == joined.ProtocolName })
	if chosen < 0 {
		return nil, nil, final("the group chose the assignor %q, which this member did not offer", joined.ProtocolName)
	}
	counts := make(map[string]int)
	members := make([]kafkago.GroupMember, len(joined.Members))
	for i, m := range joined.Members {
		topics, err := subscribedTopics(m.Metadata)
		if err != nil {
			return nil, nil, final("read the subscription of member %q: %w", m.MemberID, err)
		}
		members[i] = kafkago.GroupMember{ID: m.MemberID, Topics: topics}
		for _, topic := range topics {
			counts[topic] = 0
		}
	}
	if err := s.cluster.refresh(ctx, slices.Collect(maps.Keys(counts))...); err != nil {
		return nil, nil, err
	}
	var partitions []kafkago.Partition
	for topic := range counts {
		counts[topic] = s.cluster.partitions(topic)
		for id := range counts[topic] {
			partitions = append(partitions, kafkago.Partition{Topic: topic, ID: id})
		}
	}

	plan := balancers[chosen].AssignGroups(members, partitions)
	assignments := make([]syncgroup.RequestAssignment, len(members))
	for i, m := range members {
		var a consumer.Assignment
		for _, topic := range slices.Sorted(maps.Keys(plan[m.ID])) {
			t := consumer.TopicPartition{Topic: topic}
			for _, id := range plan[m.ID][topic] {
				t.Partitions = append(t.Partitions, int32(id))
			}
			a.AssignedPartitions = append(a.AssignedPartitions, t)
		}
		data, err := protocol.Marshal(0, a)
		if err != nil {
			return nil, nil, err
		}
		assignments[i] = syncgroup.RequestAssignment{MemberID: m.ID, Assignment: data}
	}
	return assignments, counts, nil
}

func readAssignment(data []byte) ([]consumer.TopicPartition, error) {
	assigned, err := assignedPartitions(data)
	if err != nil {
		return nil, final("read the assignment: %w", err)
	}
	return assigned, nil
}
