package kafka

import (
	"context"
	"fmt"
	"slices"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/offsetcommit"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/pace"
)

func (s *session) Commit(ctx context.Context, commits []broker.Commit) error {
	return pace.Retry(ctx, retryCommit, func() error {
		s.committing.Lock()
		defer s.committing.Unlock()
		return s.commit(ctx, slices.DeleteFunc(slices.Clone(commits), func(c broker.Commit) bool {
			_, void := s.void.Load(c.Claim)
			return void
		}))
	})
}

// retryCommit gives up on an unknown topic, so that it cannot hold back the
// next commit of the others.
func retryCommit(err error) bool {
	return passing(err) && !hasCode(err, kafkago.UnknownTopicOrPartition)
}

// commit makes one try. The caller holds s.committing.
func (s *session) commit(ctx context.Context, commits []broker.Commit) error {
	// A member that rejoins a stable group gets the same generation again, so
	// the broker alone would not refuse an old session.
	if s.held.Err() != nil {
		return finalError{broker.ErrRevoked}
	}
	if len(commits) == 0 {
		return nil
	}
	req := &offsetcommit.Request{GroupID: s.req.Group, GenerationID: s.generation, MemberID: s.member, RetentionTimeMs: -1}
	for _, c := range commits {
		claim := s.claims[c.Claim]
		at := slices.IndexFunc(req.Topics, func(t offsetcommit.RequestTopic) bool { return t.Name == claim.Topic })
		if at < 0 {
			at, req.Topics = len(req.Topics), append(req.Topics, offsetcommit.RequestTopic{Name: claim.Topic})
		}
		req.Topics[at].Partitions = append(req.Topics[at].Partitions, offsetcommit.RequestPartition{
			PartitionIndex:       int32(claim.Partition),
			CommittedOffset:      c.Offset,
			CommittedMetadata:    c.Metadata,
			CommittedLeaderEpoch: -1, // 0 would make a Java consumer see a truncated log
		})
	}

	where := ""
	_, err := coordinate(ctx, s.subscription, min(requestTimeout, s.cfg.SessionTimeout/2), req, func(res *offsetcommit.Response) int16 {
		for _, t := range res.Topics {
			for _, p := range t.Partitions {
				if p.ErrorCode != 0 {
					where = fmt.Sprintf(" %s/%d", t.Name, p.PartitionIndex)
					return p.ErrorCode
				}
			}
		}
		return 0
	})
	if err == nil {
		return nil
	}
	err = fmt.Errorf("commit%s for group %q: %w", where, s.req.Group, err)
	switch {
	case evicted(err) || hasCode(err, kafkago.RebalanceInProgress):
		s.revoke(err)
		return fmt.Errorf("%w: %w", broker.ErrRevoked, err)
	case hasCode(err, kafkago.OffsetMetadataTooLarge, kafkago.InvalidCommitOffsetSize):
		return fmt.Errorf("%w: %w", broker.ErrTooLarge, err)
	case !passing(err):
		s.fail(err)
	}
	return err
}
