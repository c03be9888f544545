package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/describegroups"
	"github.com/segmentio/kafka-go/protocol/listgroups"
	"github.com/segmentio/kafka-go/protocol/offsetfetch"

	"github.com/mulligan/mulligan/broker"
)

var _ broker.Inspector = (*Broker)(nil)

// States of a group, as DescribeGroups names them.
const (
	stateStable = "Stable"
	stateEmpty  = "Empty"
	stateDead   = "Dead" // also of a group that is missing, or not of the classic protocol
)

// DescribeGroup implements [broker.Inspector]. It leaves out commits in topics
// that this client may not describe. A group of the KIP-848 protocol is reported
// with one member and unknown topics, whatever it has.
func (b *Broker) DescribeGroup(ctx context.Context, name string) (group broker.Group, err error) {
	err = briefly(ctx, func(ctx context.Context) (err error) {
		if group, err = b.describeGroup(ctx, name); err != nil {
			return fmt.Errorf("describe group %q: %w", name, err)
		}
		return nil
	})
	if err != nil {
		return broker.Group{}, markUnsupported(err)
	}
	return group, nil
}

func (b *Broker) describeGroup(ctx context.Context, name string) (group broker.Group, err error) {
	coordinator, err := b.findCoordinator(ctx, name)
	if err != nil {
		return group, err
	}
	// The members come first. If there were none, then none commits after this.
	if group.Members, group.Topics, err = b.members(ctx, coordinator, name); err != nil {
		return group, err
	}
	group.Commits, err = b.commits(ctx, coordinator, name, nil)
	return group, err
}

// members returns the first two fields of a [broker.Group].
func (b *Broker) members(ctx context.Context, coordinator, group string) (count int, topics []string, err error) {
	res, err := call[*describegroups.Response](ctx, b.conns, coordinator, &describegroups.Request{Groups: []string{group}})
	if err != nil {
		return 0, nil, err
	}
	if len(res.Groups) != 1 {
		return 0, nil, errNotKafka
	}
	g := res.Groups[0]
	switch err := codeError(g.ErrorCode, ""); {
	case err != nil && !hasCode(err, kafkago.GroupIdNotFound):
		return 0, nil, err
	case err != nil || g.GroupState == stateDead:
		// Only the list tells a group of a newer protocol from a missing one.
		groups, err := b.listGroups(ctx, coordinator)
		if slices.Contains(groups, group) {
			return 1, nil, nil
		}
		return 0, nil, err
	case g.GroupState == stateEmpty:
		return 0, nil, nil
	case g.GroupState != stateStable || g.ProtocolType != consumerProtocolType:
		return max(len(g.Members), 1), nil, nil
	}
	return len(g.Members), topicsOf(g.Members), nil
}

// topicsOf returns nil unless every member's subscription can be read.
func topicsOf(members []describegroups.ResponseGroupMember) []string {
	all := []string{}
	for _, m := range members {
		topics, err := subscribedTopics(m.MemberMetadata)
		if err != nil {
			return nil
		}
		all = append(all, topics...)
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// listGroups returns the groups that the broker at addr coordinates.
func (b *Broker) listGroups(ctx context.Context, addr string) ([]string, error) {
	res, err := call[*listgroups.Response](ctx, b.conns, addr, new(listgroups.Request))
	if err == nil {
		err = codeError(res.ErrorCode, "")
	}
	if err != nil {
		return nil, fmt.Errorf("list the groups: %w", err)
	}
	names := make([]string, len(res.Groups))
	for i, g := range res.Groups {
		names[i] = g.GroupID
	}
	return names, nil
}

// commits returns a group's commits in the topics. Nil asks for every topic.
func (b *Broker) commits(ctx context.Context, coordinator, group string, topics []offsetfetch.RequestTopic) ([]broker.Claim, error) {
	res, err := call[*offsetfetch.Response](ctx, b.conns, coordinator, &offsetfetch.Request{GroupID: group, Topics: topics})
	if err == nil {
		err = codeError(res.ErrorCode, "")
	}
	if hasCode(err, kafkago.GroupIdNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("read the commits of group %q: %w", group, err)
	}
	var commits []broker.Claim
	for _, t := range res.Topics {
		for _, p := range t.Partitions {
			if p.ErrorCode == 0 && p.CommittedOffset >= 0 {
				commits = append(commits, broker.Claim{Topic: t.Name, Partition: int(p.PartitionIndex), Offset: p.CommittedOffset, Metadata: p.Metadata})
			}
		}
	}
	return commits, nil
}

// IsCompacted implements [broker.Inspector].
func (b *Broker) IsCompacted(ctx context.Context, topic string) (compacted bool, err error) {
	err = briefly(ctx, func(ctx context.Context) error {
		if err := b.find(ctx, topic); err != nil {
			return err
		}
		settings, err := b.readSettings(ctx, []string{topic})
		if _, known := settings[topic][cleanupPolicy]; err == nil && !known {
			return final("%w: %w", errors.ErrUnsupported, unreadableError(topic))
		}
		compacted = settings[topic].compacted()
		return err
	})
	return compacted, markUnsupported(err)
}
