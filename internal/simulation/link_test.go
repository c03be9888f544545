package simulation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/internal/history/record"
	"github.com/mulligan/mulligan/internal/pace"
)

var (
	errPassing = errors.New("a passing fault")
	errFatal   = errors.New("a fault of the whole consumer")

	// These must never stop a consumer.
	errOneMessage = errors.New("a fault of one message")
	errInvalid    = errorpolicy.Unrecoverable(fmt.Errorf("%w: %w", errOneMessage, broker.ErrInvalidMessage))
)

// link is the network between one process and a broker. Once the process is dead,
// no further commit, acknowledgement or write gets through.
type link struct {
	broker.Broker
	p *process
}

func (l *link) Subscribe(ctx context.Context, req broker.Request) (broker.Subscription, error) {
	inner, err := l.Broker.Subscribe(ctx, req)
	if err != nil {
		return nil, err
	}
	sub := &subscription{inner: inner, p: l.p}
	l.p.sub.Store(sub)
	return sub, nil
}

type subscription struct {
	inner broker.Subscription
	p     *process

	mu      sync.Mutex
	session *session // nil unless the engine is using one
}

func (sub *subscription) swap(s *session) {
	sub.mu.Lock()
	defer sub.mu.Unlock()
	if sub.session != nil {
		sub.session.cancel(broker.ErrRevoked)
	}
	sub.session = s
}

func (sub *subscription) Join(ctx context.Context) (broker.Session, error) {
	sub.swap(nil)
	inner, err := sub.inner.Join(ctx)
	if err != nil {
		return nil, err
	}
	s := &session{Session: inner, p: sub.p}
	s.live, s.cancel = context.WithCancelCause(ctx)
	context.AfterFunc(inner.Context(), func() {
		if !s.evicted.Load() {
			s.cancel(context.Cause(inner.Context()))
		}
	})
	sub.swap(s)
	if _, ok := inner.(broker.Acker); ok {
		return acker{s}, nil
	}
	return s, nil
}

func (sub *subscription) Close(ctx context.Context) error {
	sub.swap(nil)
	return sub.inner.Close(ctx)
}

// evict gives the member's partitions to the others, and tells it only later.
func (sub *subscription) evict(unawareFor time.Duration) {
	sub.mu.Lock()
	defer sub.mu.Unlock()
	if s := sub.session; s != nil && !s.evicted.Swap(true) {
		sub.p.check(sub.inner.Close(context.Background()))
		time.AfterFunc(unawareFor, func() { s.cancel(broker.ErrRevoked) })
	}
}

type session struct {
	broker.Session
	p       *process
	live    context.Context
	cancel  context.CancelCauseFunc
	evicted atomic.Bool
}

func (s *session) Context() context.Context { return s.live }

func (s *session) Fetch(claim int, offset int64, maxBytes int, deliver func(broker.Fetched)) {
	s.Session.Fetch(claim, offset, maxBytes, func(b broker.Fetched) {
		if s.p.strikes(s.p.SlowFetches, "slow fetches") {
			time.AfterFunc(s.p.draw(5*ms, 5*ms, 300*ms, 2500*ms), func() { deliver(b) })
		} else {
			deliver(b)
		}
	})
}

func (s *session) Commit(ctx context.Context, commits []broker.Commit) error {
	p := s.p
	if p.strikes(p.BadCommits, "slow commits") && !pace.Sleep(ctx, p.draw(30*ms, 600*ms, 2*time.Second)) {
		return ctx.Err()
	}
	switch {
	case p.dead.Load():
		return broker.ErrRevoked
	case slices.ContainsFunc(commits, func(c broker.Commit) bool { return len(c.Metadata) > p.MetadataLimit }):
		p.count("commits that were too large")
		return broker.ErrTooLarge
	case p.strikes(2*p.BadCommits, "failed commits"):
		return errPassing
	case p.strikes(2*p.BadCommits, "commits that failed and arrived late"):
		time.AfterFunc(p.draw(0, 300*ms, 1500*ms), func() { _ = s.Session.Commit(context.Background(), commits) })
		return errPassing
	}
	return s.Session.Commit(ctx, commits)
}

type acker struct{ *session }

func (a acker) Ack(claim int, offset int64) {
	if !a.p.dead.Load() {
		a.Session.(broker.Acker).Ack(claim, offset)
	}
}

func (l *link) NewWriter(notify func(broker.Notice)) broker.Writer {
	return writer{l.Broker.NewWriter(notify), l.p}
}

type writer struct {
	broker.Writer
	p *process
}

// void is the topic of what a dead process writes.
const void = "void"

func (w writer) Write(m broker.Message, r broker.Receipt) {
	if w.p.dead.Load() {
		m.Topic = void
	}
	w.Writer.Write(m, r)
}

// writeFault returns the judge of each try at a write to b.
func (w *world) writeFault(b store) func(broker.Message) error {
	return func(m broker.Message) (err error) {
		defer func() {
			if _, short := m.Headers.Lookup(broker.HeaderMovedShort); short && errors.Is(err, broker.ErrTooLarge) {
				w.mu.Lock()
				defer w.mu.Unlock()
				w.natures[record.ID(m)].noRoomForOrigin = true
			}
		}()
		w.mu.Lock()
		down := !w.calm && time.Now().Before(w.unwritable[m.Topic])
		w.mu.Unlock()
		if m.Topic == void {
			return nil
		}
		if w.strikes(w.BadWrites, "slow writes") {
			time.Sleep(5 * ms)
		}
		switch refusal := w.refusal(m); {
		case down, w.strikes(w.BadWrites, "failed writes"):
			return errPassing
		case refusal != nil:
			if w.strikes(3, "slow refusals") {
				time.Sleep(20 * ms) // so that later messages of its lane are under way
			}
			return refusal
		case w.strikes(2*w.BadWrites, "writes stored and not confirmed"):
			b.Append(m.Topic, m)
			return errPassing
		case (m.Headers.Get(broker.HeaderFailureType) != "" || w.Fatal > 0) && w.strikes(w.BadWrites, "writes that were too large"):
			return fmt.Errorf("%w: %w", errOneMessage, broker.ErrTooLarge)
		case w.strikes(2*w.Fatal, "writes that were denied"):
			return errorpolicy.Unrecoverable(errFatal)
		}
		return nil
	}
}
