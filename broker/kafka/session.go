package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/heartbeat"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/pace"
)

// watchInterval is how often a member looks for new partitions and leaders.
const watchInterval = 5 * time.Second

// session is one generation of the group, as one member sees it.
type session struct {
	*subscription
	generation int32
	member     string
	claims     []broker.Claim

	live   context.Context // until the member must stop
	cancel context.CancelCauseFunc
	held   context.Context // until it has stopped; heartbeats go on in between
	letGo  context.CancelFunc
	tasks  sync.WaitGroup

	fetches *fetcher

	committing sync.Mutex // commits reach the broker in order
	void       sync.Map   // claims whose log was made anew, so that their offsets mean nothing
}

func newSession(ctx context.Context, sub *subscription, generation int32, claims []broker.Claim, counts map[string]int, leased time.Time) *session {
	s := openSession(ctx, sub, claims)
	s.generation, s.member = generation, sub.memberID
	s.tasks.Go(func() { s.heartbeats(leased) })
	s.tasks.Go(func() { s.watch(counts) })
	s.tasks.Go(s.watchRetention)
	return s
}

// openSession returns a session that can fetch, and is in no group.
func openSession(ctx context.Context, sub *subscription, claims []broker.Claim) *session {
	s := &session{subscription: sub, claims: claims}
	s.live, s.cancel = context.WithCancelCause(ctx)
	s.held, s.letGo = context.WithCancel(context.WithoutCancel(ctx))
	s.fetches = newFetcher(s)
	return s
}

func (s *session) Claims() []broker.Claim   { return s.claims }
func (s *session) Context() context.Context { return s.live }

func (s *session) Fetch(claim int, offset int64, maxBytes int, deliver func(broker.Fetched)) {
	s.fetches.ask(claim, offset, maxBytes, deliver)
}

func (s *session) revoke(why error) { s.cancel(fmt.Errorf("%w: %w", broker.ErrRevoked, why)) }
func (s *session) fail(err error)   { s.cancel(fmt.Errorf("kafka: %w", err)) }

func (s *session) close() {
	s.cancel(broker.ErrRevoked)
	s.letGo()
	s.fetches.stop()
	s.tasks.Wait()
}

// heartbeats keeps the membership whose timeout has been running since leased.
func (s *session) heartbeats(leased time.Time) {
	req := &heartbeat.Request{GroupID: s.req.Group, GenerationID: s.generation, MemberID: s.member}
	// By the time this fires the group may have given the partitions away.
	expiry := time.AfterFunc(s.cfg.SessionTimeout-time.Since(leased), func() {
		s.revoke(fmt.Errorf("no heartbeat got through for %v", s.cfg.SessionTimeout))
	})
	defer expiry.Stop()

	for sent := leased; pace.Sleep(s.held, s.cfg.HeartbeatInterval-time.Since(sent)); {
		sent = time.Now()
		_, err := coordinate(s.held, s.subscription, s.cfg.SessionTimeout/2, req, func(res *heartbeat.Response) int16 { return res.ErrorCode })
		switch {
		case s.held.Err() != nil:
		case err == nil || hasCode(err, kafkago.RebalanceInProgress):
			expiry.Reset(s.cfg.SessionTimeout - time.Since(sent))
			if err != nil {
				s.revoke(errors.New("the group is rebalancing"))
			}
		case evicted(err):
			s.revoke(err)
			return
		case passing(err):
			s.notify(broker.Unavailable, "", fmt.Errorf("heartbeat: %w", err))
		default:
			s.fail(fmt.Errorf("heartbeat in group %q: %w", s.req.Group, err))
			return
		}
	}
}

// watch asks for a rebalance when a topic gains partitions, goes or comes back.
// It keeps the destinations' partitions current too.
func (s *session) watch(counts map[string]int) {
	topics := slices.Collect(maps.Keys(counts))
	for _, d := range s.req.Destinations {
		if _, ok := counts[d.Topic]; !ok {
			topics = append(topics, d.Topic)
		}
	}
	for {
		for topic, count := range counts {
			t := s.cluster.topic(topic)
			switch {
			case len(t.leaders) > count:
				s.revoke(fmt.Errorf("topic %q now has %d partitions", topic, len(t.leaders)))
			case !slices.Contains(s.topics, topic):
			case t.missing() && count > 0:
				s.deleted(topic)
			case t.err != nil && !passing(t.err):
				s.fail(fmt.Errorf("topic %q: %w", topic, t.err))
			case t.err != nil:
				s.notify(broker.Unavailable, topic, fmt.Errorf("topic %q: %w", topic, t.err))
			}
		}
		if !pace.Sleep(s.live, watchInterval) {
			return
		}
		_ = s.cluster.refresh(s.live, topics...) // heartbeats report an outage
	}
}

// deleted gives up a topic's claims. Kafka deletes their commits with the
// topic, and one sent now could land on a new topic of the same name.
func (s *session) deleted(topic string) {
	for i, c := range s.claims {
		if c.Topic == topic {
			s.void.Store(i, true)
		}
	}
	err := fmt.Errorf("topic %q was deleted", topic)
	s.notify(broker.Unavailable, topic, err)
	s.revoke(err)
}
