package memory

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/mulligan/mulligan/broker"
)

const (
	// maxMetadata is Kafka's default limit.
	maxMetadata = 4096

	// framing is what a message counts for beside its bytes.
	framing = 16

	// quietAnswer is how often fetches are answered that have no messages.
	quietAnswer = 5 * time.Second
)

type session struct {
	*group
	claims  []broker.Claim
	notify  func(broker.Notice) // may be nil
	live    context.Context
	cancel  context.CancelCauseFunc
	serving sync.WaitGroup

	// Guarded by the broker's mutex.
	fetches  []fetch
	answered []bool // by claim
	ended    bool
}

type fetch struct {
	claim    int
	offset   int64
	maxBytes int
	deliver  func(broker.Fetched)
}

func newSession(ctx context.Context, g *group, claims []broker.Claim, notify func(broker.Notice)) *session {
	s := &session{group: g, claims: claims, notify: notify, answered: make([]bool, len(claims))}
	s.live, s.cancel = context.WithCancelCause(ctx)
	s.serving.Go(s.serve)
	return s
}

func (s *session) Claims() []broker.Claim   { return s.claims }
func (s *session) Context() context.Context { return s.live }

func (s *session) end() {
	s.ended = true
	s.cancel(broker.ErrRevoked)
}

func (s *session) Fetch(claim int, offset int64, maxBytes int, deliver func(broker.Fetched)) {
	s.b.mu.Lock()
	defer s.b.mu.Unlock()
	s.fetches = append(s.fetches, fetch{claim, offset, maxBytes, deliver})
	s.b.changed.Broadcast()
}

func (s *session) log(claim int) partitionLog {
	c := s.claims[claim]
	return s.b.topic(c.Topic).logs[c.Partition]
}

func (s *session) serve() {
	s.b.mu.Lock()
	defer s.b.mu.Unlock()
	var quiet *time.Timer
	quiet = time.AfterFunc(quietAnswer, func() {
		s.b.mu.Lock()
		defer s.b.mu.Unlock()
		if s.live.Err() == nil {
			clear(s.answered)
			s.b.changed.Broadcast()
			quiet.Reset(quietAnswer)
		}
	})
	defer quiet.Stop()

	var i int
	for s.b.await(s.live, func() bool {
		i = slices.IndexFunc(s.fetches, func(f fetch) bool {
			return !s.answered[f.claim] || f.maxBytes == 0 || max(f.offset, 0) < s.log(f.claim).end()
		})
		return i >= 0
	}) {
		f := s.fetches[i]
		s.fetches, s.answered[f.claim] = slices.Delete(s.fetches, i, i+1), true
		log := s.log(f.claim)
		s.b.mu.Unlock()
		s.answer(f, log)
		s.b.mu.Lock()
	}
}

func (s *session) answer(f fetch, log partitionLog) {
	from := max(f.offset, log.start)
	if c := s.claims[f.claim]; f.offset >= 0 && f.offset < from && s.notify != nil {
		err := fmt.Errorf("%s/%d: offset %d is outside the log, which holds %d to %d; resuming at %d", c.Topic, c.Partition, f.offset, from, log.end(), from)
		s.notify(broker.Notice{Kind: broker.OffsetReset, Topic: c.Topic, Err: err})
	}
	batch := broker.Fetched{From: from, Next: from, End: log.end()}
	for ; batch.Next < batch.End && f.maxBytes > 0; batch.Next++ {
		size := log.messages[batch.Next-log.start].Size() + framing
		if batch.Bytes > 0 && batch.Bytes+size > f.maxBytes {
			break
		}
		batch.Bytes += size
	}
	if batch.Next > batch.From {
		batch.Messages = newCursor(log.between(batch.From, batch.Next))
	}
	f.deliver(batch)
}

func (s *session) Commit(_ context.Context, commits []broker.Commit) error {
	s.b.mu.Lock()
	defer s.b.mu.Unlock()
	if s.ended {
		return broker.ErrRevoked
	}
	for _, c := range commits {
		if len(c.Metadata) > maxMetadata {
			return fmt.Errorf("commit metadata of %d bytes is %w", len(c.Metadata), broker.ErrTooLarge)
		}
		claim := s.claims[c.Claim]
		s.commits[partitionID{claim.Topic, claim.Partition}] = c
	}
	return nil
}
