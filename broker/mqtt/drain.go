package mqtt

import (
	"context"
	"slices"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/pace"
)

// drainPeriod is how long a session is watched to see that the broker has no backlog for it.
const drainPeriod = time.Second

// awaitDrained returns once the broker has sent the backlog that it had at the start,
// also if new messages never stop coming.
func (f *feed) awaitDrained() error {
	window, queueLimit := int64(f.member.window.size), int64(f.member.cfg.queueLimit())
	open := func() bool { return f.inbox.WindowState(f.claim) == broker.WindowOpen }
	for {
		before, wasOpen := f.received.Load(), open()
		f.filled.Store(false)
		if err := (link{f}).watchOnePeriod(); err != nil {
			return err
		}
		// With a backlog, the broker fills an open window at once.
		if wasOpen && open() && 2*(f.received.Load()-before) < window {
			return nil
		}
		// QueueLimit may be below the broker's limit, so a full window means a backlog.
		if f.member.window.waitsForAll && f.filled.Load() {
			continue
		}
		// No backlog is this long, even if every other message came by a second subscription.
		if queueLimit > 0 && f.acked.Load() >= 2*(window+queueLimit) {
			return nil
		}
	}
}

// watchOnePeriod returns after a drainPeriod that began with the broker up to date.
func (l link) watchOnePeriod() error {
	ctx := l[0].inbox.Context()
	for _, f := range l {
		if _, err := receiveFrom(ctx, f.conn, f.conn.Ping()); err != nil {
			return err
		}
	}
	pace.Sleep(ctx, drainPeriod)
	return context.Cause(ctx)
}

// counts returns the deliveries of all feeds so far, and how many of them are acknowledged.
func (l link) counts() (received, acked int64) {
	for _, f := range l {
		received, acked = received+f.received.Load(), acked+f.acked.Load()
	}
	return received, acked
}

// retire waits until the member has nothing left, and then leaves its retry topics. Until
// then any message may still fail and need them.
func (m *member) retire(l link) error {
	ctx := l[0].inbox.Context()
	for _, f := range l {
		if _, err := receiveFrom(ctx, f.conn, f.updated); err != nil {
			return err
		}
	}
	for idle := false; !idle; {
		_, acked := l.counts()
		if err := l.watchOnePeriod(); err != nil {
			return err
		}
		received, _ := l.counts()
		idle = received == acked && !slices.ContainsFunc(l, (*feed).awaitsUnsent)
	}
	err := l.each(func(f *feed) error {
		m.removeMarker(ctx, f.filter)
		if f.copiesTopic == "" {
			return nil
		}
		return f.apply(change{f.copiesTopic, true})
	})
	if err == nil {
		m.notify(broker.Notice{Kind: broker.Retired})
	}
	return err
}

// repeats finds the retry copies that come twice while a session has both a plain and a
// shared subscription. Each that failed again would otherwise become two.
type repeats map[string]struct{}

// has reports whether m has come before. If it has not, m is noted when note is set.
func (r repeats) has(m *broker.Message, note bool) bool {
	number := m.Headers.Get(broker.HeaderRetrySequence)
	_, repeated := r[number]
	if repeated {
		delete(r, number)
	} else if note && number != "" {
		r[number] = struct{}{}
	}
	return repeated
}
