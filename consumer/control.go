package consumer

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/errorpolicy"
)

// Pause starts no further call until Resume. Running calls and queued writes
// finish, and the consumer keeps its partitions. A pause lasts through
// rebalances, and may begin before Run.
func (c *Consumer) Pause() { c.valve.SetPaused(true) }

// Resume ends a Pause, and the wait that an [errorpolicy.Throttled] error set.
func (c *Consumer) Resume() { c.valve.SetPaused(false) }

// Release says what becomes of a released message.
type Release int

const (
	// TryNow calls the handler again. A failure goes to the chain as usual.
	TryNow Release = iota
	// NextStep gives the last failure to the steps of the chain after the one
	// that made the message wait.
	NextStep
)

// ErrNotWaiting is why Release fails for a message that this consumer does not
// have waiting or held.
var ErrNotWaiting = errors.New("it is not waiting or held in this consumer")

// Release ends the wait of a message that [Consumer.Status] shows as waiting,
// held, or queued after a failure. With NextStep it returns an error, and the
// message goes on waiting, if no later step accepts the failure.
func (c *Consumer) Release(at broker.Position, how Release) error {
	err := ErrNotWaiting
	if g := c.phase.Load().generation; g != nil {
		for _, p := range g.partitions {
			// A claim with no partition may be a filter that many topics match.
			if p.claim.Partition == at.Partition && (p.claim.Topic == at.Topic || g.acker != nil) && errors.Is(err, ErrNotWaiting) {
				err = p.releaseAt(at, how)
			}
		}
	}
	if err != nil {
		return fmt.Errorf("release %v: %w", at, err)
	}
	return nil
}

// releaseAt takes mu.
func (p *partition) releaseAt(at broker.Position, how Release) error {
	if how != TryNow && how != NextStep {
		return fmt.Errorf("%d is neither TryNow nor NextStep", how)
	}
	p.mu.Lock()
	t := p.waitingAt(at)
	if t == nil {
		p.unlock()
		return ErrNotWaiting
	}
	d := &t.e.Value
	if how == TryNow {
		defer p.unlock()
		p.events = append(p.events, Event{Kind: Released, Message: d.msg, Attempts: t.attempts.Failures, ctx: t.ctx})
		if t.held() {
			t.decision, d.msg = errorpolicy.Decision{}, d.msg.WithAttempt(t.attempts.Failures+1)
		}
		t.due, d.readAt = time.Time{}, min(d.readAt, p.now)
		p.guard.SetStrikes(at.Offset, 0)
		t.endWait()
		return nil
	}
	if t.err == nil || d.batch != nil {
		p.unlock()
		return errors.New("it has no failure of its own to pass on; try it now instead")
	}

	// The chain's filters are the user's code, and must not run under the lock.
	chain, failure, counts, last := d.route.OnError, t.failure(), slices.Clone(t.attempts.Steps), t.decision
	hookFails := t.undone
	p.unlock()
	if last.Step == nil {
		// Its failures were all excused. A step that would have it wait is passed over.
		last = chain.Decide(failure, counts)
	}
	next := last
	if hookFails || last.Action == errorpolicy.ActionRetry || last.Action == errorpolicy.ActionHold {
		next = chain.DecideAfter(last.Number, failure, counts)
	}
	if next.Number == 0 {
		return errors.New(next.Explain())
	}

	p.mu.Lock()
	defer p.unlock()
	if p.waitingAt(at) != t || !slices.Equal(t.attempts.Steps, counts) {
		return ErrNotWaiting
	}
	t.since = cmp.Or(t.since, time.Now())
	t.adopt(next)
	p.events = append(p.events, Event{Kind: Released, Message: d.msg, Topic: next.Topic, Err: t.err, Attempts: t.attempts.Failures, Decision: next, ctx: t.ctx})
	t.endWait()
	return nil
}

// releasable also holds for a failed message that is due and held back by the gate.
func (d *delivery) releasable() bool {
	return d.state == waiting || d.state == ready && d.trouble != nil && d.trouble.err != nil && !d.isChore()
}

func (p *partition) waitingAt(at broker.Position) *trouble {
	for e := range p.entries.All() {
		if d := &e.Value; d.msg.Offset == at.Offset && d.msg.Topic == at.Topic && p.g.live.Err() == nil && d.releasable() {
			return d.trouble
		}
	}
	return nil
}
