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

// Release says what becomes of a released message.
type Release int

const (
	// TryNow calls the handler again. A failure goes to the chain as usual.
	TryNow Release = iota
	// NextStep gives the last failure to the steps of the chain after the one
	// that made the message wait. If its copy is stored and only a notification
	// cannot be written, it settles the message without that.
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
	if how == TryNow {
		defer p.unlock()
		return t.tryNow()
	}
	d := &t.e.Value
	failure := cmp.Or(t.verdict, t.err)
	if failure == nil || d.batch != nil {
		p.unlock()
		return errors.New("it has no failure of its own to pass on; try it now instead")
	}
	if t.giveUpNotifications() {
		defer p.unlock()
		t.released(t.decision)
		return nil
	}

	// The chain's filters are the user's code, and must not run under the lock.
	t.err = failure
	search, tries := t.nextStepSearch(), t.tries
	p.unlock()
	next := search.find()
	if next.Number == 0 {
		return errors.New(next.Explain())
	}

	p.mu.Lock()
	defer p.unlock()
	if p.waitingAt(at) != t || t.tries != tries || !slices.Equal(t.attempts.Steps, search.counts) {
		return ErrNotWaiting
	}
	if err := t.checkLaneIdle(); err != nil && next.Action == errorpolicy.ActionRetry {
		return err
	}
	if t.verdict != nil {
		t.clockFailure()
		t.attempts.Failures++
	}
	t.since, t.verdict = cmp.Or(t.since, time.Now()), nil
	t.adopt(next)
	t.released(next)
	return nil
}

// tryNow has the handler called again.
func (t *trouble) tryNow() error {
	p, d := t.p, &t.e.Value
	if t.noRoute {
		return t.err
	}
	if err := t.checkLaneIdle(); err != nil {
		return err
	}
	if t.held() && d.batch == nil {
		if t.verdict != nil { // the chain could not decide
			t.attempts.Failures++
		}
		t.decision, t.undone, t.verdict = errorpolicy.Decision{}, false, nil
		d.msg = d.msg.WithAttempt(t.attempts.Failures + 1)
	}
	d.readAt = min(d.readAt, p.now)
	t.released(errorpolicy.Decision{})
	return nil
}

// checkLaneIdle returns an error if a call for t could run beside a message that
// overtook it.
func (t *trouble) checkLaneIdle() error {
	d := &t.e.Value
	for e := t.e.Behind(); d.overtaken && e != nil; e = e.Behind() {
		if e.Value.state == running || e.Value.batch != nil && e.Value.batch != d.batch {
			return fmt.Errorf("%v, later in its lane, is still running; try again", e.Value.msg.Position())
		}
	}
	return nil
}

// released ends t's wait, for next to be carried out or, if that is zero, for a call.
func (t *trouble) released(next errorpolicy.Decision) {
	p, d := t.p, &t.e.Value
	ev := Event{Kind: Released, Message: d.msg, Attempts: t.attempts.Failures, ctx: t.ctx}
	if next.Step != nil {
		ev.Topic, ev.Err, ev.Decision = next.Topic, t.err, next
	}
	p.events = append(p.events, ev)
	t.due, t.escalation = time.Time{}, nil
	d.unblock()
	if p.guard.Strikes(d.msg.Offset) >= crashStrikes { // one that is not yet condemned stays a suspect
		p.guard.SetStrikes(d.msg.Offset, 0)
	}
	t.endWait()
}

// nextStepSearch is what NextStep needs of a message to ask the chain.
type nextStepSearch struct {
	route   *route
	failure errorpolicy.Failure
	counts  []int

	last    errorpolicy.Decision // zero if the chain has not decided on this failure
	crashes bool                 // the decision that the chain would make kills the process
	excused bool                 // all its failures were
	noRoute bool
}

func (t *trouble) nextStepSearch() nextStepSearch {
	d := &t.e.Value
	s := nextStepSearch{route: d.route, failure: t.failure(), counts: slices.Clone(t.attempts.Steps), noRoute: t.noRoute}
	if t.verdict != nil {
		s.failure.Attempts++
		s.crashes = errors.Is(d.fault, errChainCrashes)
	} else {
		s.last, s.excused = t.decision, t.decision.Step == nil
	}
	return s
}

// find returns the step that NextStep leads to, or the end of the chain.
func (s *nextStepSearch) find() errorpolicy.Decision {
	after := 0
	if s.last.Step != nil {
		after = s.last.Number
	}
	decide := s.route.decider(s.failure, s.counts).passingOverPanics(len(s.route.steps), func(*errorpolicy.PanicError) {})
	if s.noRoute { // it may become a dead letter, and must meet no handler here
		return s.route.laterMove(decide, after, func(step *stepInfo) bool { return !step.readBack })
	}
	next := decide(after)
	waits := next.Action == errorpolicy.ActionRetry || next.Action == errorpolicy.ActionHold
	if after == 0 && next.Number > 0 && (waits && s.excused || s.crashes) {
		// No step has made it wait so far. The one that would is passed over.
		return decide(next.Number)
	}
	return next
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
