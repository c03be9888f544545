package kafka

import (
	"context"
	"fmt"
	"slices"

	"github.com/segmentio/kafka-go/protocol/listoffsets"

	"github.com/mulligan/mulligan/broker"
)

// The timestamps that ask ListOffsets for the ends of a log.
const (
	timestampLatest   = -1
	timestampEarliest = -2
)

const (
	readUncommitted = 0
	readCommitted   = 1
)

// startOf returns where a claim with no commit starts.
func (s *session) startOf(c broker.Claim) (int64, error) {
	start := s.cfg.StartAt
	if !slices.Contains(s.req.Topics, c.Topic) || c.Partition >= s.known[c.Topic] {
		start = Earliest()
	}
	if start.kind == startFail {
		return 0, final("group %q has no commit, and StartAt is Fail", s.req.Group)
	}
	if start.kind != startEarliest && slices.ContainsFunc(s.req.Destinations, func(d broker.Destination) bool { return d.Topic == c.Topic }) {
		return 0, final("group %q has no commit, and StartAt could pass over moved copies in this topic; use Earliest, or set the group's offsets first", s.req.Group)
	}
	return s.locate(c, start)
}

// resume returns where a claim goes on after the leader called offset out of
// range. If that is behind offset, the log was made anew: it commits the new
// place and ends the session, so that all that was built on the old log goes.
func (s *session) resume(claim int, offset int64) (int64, error) {
	c := s.claims[claim]
	first, err := s.listOffset(c, timestampEarliest, readUncommitted)
	if err != nil {
		return 0, err
	}
	end, err := s.listOffset(c, timestampLatest, readUncommitted)
	if err != nil {
		return 0, err
	}
	if first <= offset && offset <= end {
		return 0, fmt.Errorf("offset %d was out of range for a moment", offset)
	}

	where := fmt.Sprintf("offset %d is outside the log, which holds %d to %d", offset, first, end)
	if s.member == "" { // a Read
		if offset > end {
			return 0, final("%s", where)
		}
		return first, nil
	}
	start := s.cfg.OutOfRange
	if start.kind == startFail {
		return 0, final("%s, and OutOfRange is Fail", where)
	}
	if !slices.Contains(s.req.Topics, c.Topic) {
		start = Earliest()
	}
	next, err := s.locate(c, start)
	if err != nil {
		return 0, err
	}
	reset := fmt.Errorf("%s/%d: %s; resuming at %d", c.Topic, c.Partition, where, next)
	if next < offset {
		s.committing.Lock()
		defer s.committing.Unlock()
		s.void.Store(claim, true)
		if err := s.commit(s.live, []broker.Commit{{Claim: claim, Offset: next}}); err != nil {
			return 0, err
		}
		defer s.revoke(reset)
	}
	s.notify(broker.OffsetReset, c.Topic, reset)
	return next, nil
}

func (s *session) locate(c broker.Claim, start Start) (int64, error) {
	if start.kind == startEarliest {
		return s.listOffset(c, timestampEarliest, readCommitted)
	}
	// The end comes first: a record written between the two is then not missed.
	end, err := s.listOffset(c, timestampLatest, readCommitted)
	if err != nil || start.kind == startLatest {
		return end, err
	}
	offset, err := s.listOffset(c, start.at.UnixMilli(), readCommitted)
	if err == nil && offset < 0 {
		return end, nil
	}
	return offset, err
}

func (s *session) listOffset(c broker.Claim, timestamp int64, isolation int8) (int64, error) {
	offsets, err := s.listOffsets(s.live, c.Topic, []int32{int32(c.Partition)}, timestamp, isolation)
	return offsets[int32(c.Partition)], err
}

// listOffsets asks each leader once.
func (b *Broker) listOffsets(ctx context.Context, topic string, partitions []int32, timestamp int64, isolation int8) (map[int32]int64, error) {
	byLeader := make(map[string][]listoffsets.RequestPartition)
	for _, p := range partitions {
		leader, err := b.cluster.leader(topic, int(p))
		if err != nil {
			return nil, err
		}
		byLeader[leader] = append(byLeader[leader], listoffsets.RequestPartition{Partition: p, CurrentLeaderEpoch: -1, Timestamp: timestamp})
	}
	offsets := make(map[int32]int64, len(partitions))
	for leader, asked := range byLeader {
		res, err := call[*listoffsets.Response](ctx, b.conns, leader, &listoffsets.Request{
			ReplicaID:      -1,
			IsolationLevel: isolation,
			Topics:         []listoffsets.RequestTopic{{Topic: topic, Partitions: asked}},
		})
		if err != nil {
			return nil, err
		}
		if len(res.Topics) != 1 || len(res.Topics[0].Partitions) != len(asked) {
			return nil, errNotKafka
		}
		for _, p := range res.Topics[0].Partitions {
			if err := codeError(p.ErrorCode, ""); err != nil {
				return nil, err
			}
			offsets[p.Partition] = p.Offset
		}
	}
	return offsets, nil
}
