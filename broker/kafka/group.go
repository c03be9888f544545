package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/findcoordinator"
	"github.com/segmentio/kafka-go/protocol/joingroup"
	"github.com/segmentio/kafka-go/protocol/leavegroup"
	"github.com/segmentio/kafka-go/protocol/offsetfetch"
	"github.com/segmentio/kafka-go/protocol/syncgroup"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/pace"
)

// consumerProtocolType sets groups of consumers apart from those of Kafka Connect and others.
const consumerProtocolType = "consumer"

// subscription is a member of a group, by Kafka's classic, eager protocol.
type subscription struct {
	*Broker
	req      broker.Request
	topics   []string // sources and retry topics
	settings map[string]topicSettings

	// known is how many partitions each source has had from the start. All the
	// messages of any other partition were written for a running consumer.
	known map[string]int

	coordinator atomic.Pointer[string]
	memberID    string
	session     *session
}

func (s *subscription) notify(kind broker.NoticeKind, topic string, err error) {
	if s.req.Notify != nil {
		s.req.Notify(broker.Notice{Kind: kind, Topic: topic, Err: err})
	}
}

func (s *subscription) Join(ctx context.Context) (broker.Session, error) {
	s.endSession()
	again := func(err error) bool {
		if evicted(err) || hasCode(err, kafkago.RebalanceInProgress) {
			return true
		}
		if passing(err) {
			s.notify(broker.Unavailable, "", fmt.Errorf("join group %q: %w", s.req.Group, err))
		}
		return passing(err)
	}
	if err := pace.Retry(ctx, again, func() error { return s.join(ctx) }); err != nil {
		switch {
		case hasCode(err, kafkago.InvalidSessionTimeout):
			err = fmt.Errorf("the cluster does not allow a SessionTimeout of %v: %w", s.cfg.SessionTimeout, err)
		case hasCode(err, kafkago.InconsistentGroupProtocol):
			err = fmt.Errorf("its members are another client's, with neither the range nor the round-robin assignor; stop them all first, or choose another group: %w", err)
		}
		return nil, fmt.Errorf("kafka: join group %q: %w", s.req.Group, err)
	}
	return s.session, nil
}

func (s *subscription) Close(ctx context.Context) error {
	s.endSession()
	if s.memberID == "" {
		return nil
	}
	req := &leavegroup.Request{GroupID: s.req.Group, MemberID: s.memberID}
	err := pace.Retry(ctx, passing, func() error {
		_, err := coordinate(ctx, s, requestTimeout, req, func(res *leavegroup.Response) int16 { return res.ErrorCode })
		return err
	})
	if err != nil && !evicted(err) {
		return fmt.Errorf("kafka: leave group %q: %w", s.req.Group, err)
	}
	return nil
}

func (s *subscription) endSession() {
	if s.session != nil {
		s.session.close()
		s.session = nil
	}
}

// evicted reports whether the group has gone on without this member.
func evicted(err error) bool {
	return hasCode(err, kafkago.UnknownMemberId, kafkago.IllegalGeneration, kafkago.GroupIdNotFound)
}

func (s *subscription) join(ctx context.Context) error {
	if err := s.cluster.refresh(ctx, s.topics...); err != nil {
		return err
	}
	if err := s.refreshSettings(ctx); err != nil {
		return err
	}
	counts := make(map[string]int)
	for _, topic := range s.topics {
		counts[topic] = s.cluster.partitions(topic)
		s.known[topic] = min(s.known[topic], counts[topic])
	}
	protocols, err := offer(s.topics, counts)
	if err != nil {
		return err
	}

	// Both requests wait for the other members.
	timeout := s.cfg.RebalanceTimeout + lookupTimeout
	var joined *joingroup.Response
	for range 2 { // a new member's first request only fetches its id
		joined, err = coordinate(ctx, s, timeout, &joingroup.Request{
			GroupID:            s.req.Group,
			MemberID:           s.memberID,
			SessionTimeoutMS:   milliseconds(s.cfg.SessionTimeout),
			RebalanceTimeoutMS: milliseconds(s.cfg.RebalanceTimeout),
			ProtocolType:       consumerProtocolType,
			Protocols:          protocols,
		}, func(res *joingroup.Response) int16 { return res.ErrorCode })
		if !hasCode(err, kafkago.MemberIDRequired) {
			break
		}
		s.memberID = joined.MemberID
	}
	if evicted(err) {
		s.memberID = ""
	}
	if err != nil {
		return err
	}
	s.memberID = joined.MemberID

	req := &syncgroup.Request{GroupID: s.req.Group, GenerationID: joined.GenerationID, MemberID: s.memberID}
	if joined.LeaderID == s.memberID {
		if req.Assignments, counts, err = s.assign(ctx, joined); err != nil {
			return err
		}
	}
	synced, err := coordinate(ctx, s, timeout, req, func(res *syncgroup.Response) int16 { return res.ErrorCode })
	if err != nil {
		return err
	}
	leased := time.Now()
	claims, err := s.claims(ctx, synced.Assignments)
	if err != nil {
		return err
	}
	if time.Since(leased) >= s.cfg.SessionTimeout {
		return errors.New("reading the commits took longer than SessionTimeout")
	}
	s.session = newSession(ctx, s, joined.GenerationID, claims, counts, leased)
	return nil
}

// claims reads an assignment, and the group's commits for it.
func (s *subscription) claims(ctx context.Context, assignment []byte) ([]broker.Claim, error) {
	assigned, err := readAssignment(assignment)
	if err != nil {
		return nil, err
	}
	req := &offsetfetch.Request{GroupID: s.req.Group}
	for _, t := range assigned {
		if slices.Contains(s.topics, t.Topic) && len(t.Partitions) > 0 {
			req.Topics = append(req.Topics, offsetfetch.RequestTopic{Name: t.Topic, PartitionIndexes: t.Partitions})
		}
	}
	if len(req.Topics) == 0 {
		return nil, nil
	}
	res, err := coordinate(ctx, s, requestTimeout, req, func(res *offsetfetch.Response) int16 { return res.ErrorCode })
	if err != nil {
		return nil, err
	}
	var claims []broker.Claim
	for _, t := range res.Topics {
		for _, p := range t.Partitions {
			if err := codeError(p.ErrorCode, ""); err != nil {
				return nil, fmt.Errorf("read the commit of %s/%d: %w", t.Name, p.PartitionIndex, err)
			}
			claims = append(claims, withRetention(broker.Claim{
				Topic:     t.Name,
				Partition: int(p.PartitionIndex),
				Offset:    max(p.CommittedOffset, broker.NoOffset),
				Metadata:  p.Metadata,
			}, s.settings[t.Name]))
		}
	}
	return claims, nil
}

// coordinate sends req to the group's coordinator, and looks for that anew
// after a failure that may mean it has moved.
func coordinate[Response protocol.Message](ctx context.Context, s *subscription, timeout time.Duration, req protocol.Message, code func(Response) int16) (res Response, err error) {
	addr := s.coordinator.Load()
	if addr == nil {
		found, err := s.findCoordinator(ctx, s.req.Group)
		if err != nil {
			return res, err
		}
		addr = &found
		s.coordinator.Store(addr)
	}
	if res, err = callWithin[Response](ctx, s.conns, *addr, timeout, req); err == nil {
		err = codeError(code(res), "")
	}
	if err != nil && passing(err) && ctx.Err() == nil {
		s.coordinator.CompareAndSwap(addr, nil)
	}
	return res, err
}

func (b *Broker) findCoordinator(ctx context.Context, group string) (addr string, err error) {
	found, err := askAny[*findcoordinator.Response](ctx, b.cluster, &findcoordinator.Request{Key: group})
	if err == nil {
		err = codeError(found.ErrorCode, "")
	}
	if err != nil {
		return "", fmt.Errorf("find the coordinator: %w", err)
	}
	return address(found.Host, found.Port), nil
}
