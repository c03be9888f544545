package history

import (
	"slices"
	"strings"
	"time"
)

// The shortest waits before a decision is tried again.
const (
	refusalBackoff = 500 * time.Millisecond
	hookBackoff    = 10 * time.Millisecond
)

// How many crashes make the crash guard condemn a message, leave out its hooks, and
// leave out its whole chain.
const (
	crashesToCondemn   = 2
	crashesToOmitHooks = 4
	crashesToOmitChain = 6
)

// blocking is what the checker knows of a decision that could not be carried out.
// It outlasts that decision.
type blocking struct {
	blocked  bool  // the engine has said so, and it holds its lane until that ends
	retryAt  int64 // the decision may not be tried again before
	backTime int64 // when it came back to its lane
	stored   bool  // a copy is confirmed

	inHook                     bool
	hookFailed, filterPanicked bool // and the engine has yet to say so
}

func (b *blocking) noteHook(ev *Event) {
	b.inHook = ev.Kind == HookBegan
	b.filterPanicked = b.filterPanicked || ev.Kind == FilterPanicked
	b.hookFailed = b.hookFailed || ev.Err != ""
}

// matcherPanicked expects d's batch to be called again, even if d is alone in it.
func (c *checker) matcherPanicked(d *delivery) {
	t := c.troubleOf(d)
	if t.pending {
		t.pending, t.shared = false, t.failure
	}
	t.filterPanicked, d.inBatch = true, true
}

func (c *checker) checkBackoff(t *trouble, ev *Event) {
	if early := time.Duration(t.retryAt - ev.Time); early > c.Slack {
		c.blame(Early, "has its decision tried again %v before the shortest backoff ends", early)
	}
}

func (c *checker) checkMayWrite(t *trouble, ev *Event) {
	if t.hookFailed {
		c.blame(Write, "has a write to %s after its hook or Transform failed", ev.Topic)
	}
	c.checkBackoff(t, ev)
}

// refused notes a write that the broker will not take for this message. It may be
// made again once the engine has blocked the message.
func (c *checker) refused(d *delivery, ev *Event) {
	t := d.trouble
	c.refusals = true
	if ev.Kind == Copied {
		t.copyRefused = true
		return
	}
	t.unconfirmed--
	t.refused = append(t.refused, ev.Topic)
	if t.step.moves() && !d.tenure.queue() {
		d.tenure.log.copied[d.offset] = true
	}
}

func (c *checker) blockedByWrite(d *delivery, ev *Event) {
	t := c.troubleOf(d)
	named := func(topic string) bool { return strings.HasSuffix(":"+topic, ":"+ev.Topic) } // the engine leaves out the broker's name
	switch {
	case t.copyRefused && named(t.step.Topic):
		if !c.escalatesTo(d, 0) {
			c.blame(Escalation, "is blocked, and a later move accepts it")
		}
		t.copying, t.copyRefused = false, false
	case slices.ContainsFunc(t.refused, named) && t.unconfirmed == 0:
		t.unsent, t.refused = append(t.unsent, t.refused...), nil
	default:
		c.blame(Block, "is blocked, and %s has refused nothing or a write is still under way", ev.Topic)
	}
	c.block(d, refusalBackoff)
}

func (c *checker) blockedByHook(d *delivery) {
	switch t := c.troubleOf(d); {
	case t.inHook: // which is overdue, and may yet succeed
		c.block(d, 0)
	case t.hookFailed || t.filterPanicked:
		t.hookFailed, t.filterPanicked = false, false
		c.block(d, hookBackoff)
	default:
		c.blame(Block, "is blocked, and no filter or hook has failed")
	}
}

// mayHaveCrashed reports whether d can have been condemned for so many crashes.
func (c *checker) mayHaveCrashed(d *delivery, crashes int) bool {
	return c.CrashGuard && d.call == 0 && d.tenure.log.tenures > crashes
}

// chainCrashed lets a decision go on without its notifications. One that was never
// made, or a Skip, waits for a release.
func (c *checker) chainCrashed(d *delivery, ev *Event) {
	t := c.troubleOf(d)
	switch {
	case t.step == nil && c.mayHaveCrashed(d, crashesToOmitChain):
		c.condemned(d, ev)
		c.block(d, forever)
	case t.step == nil || !c.mayHaveCrashed(d, crashesToOmitHooks):
		c.blame(Block, "is blamed for more crashes than it can have been running at")
	case t.step.Action == Skip:
		c.block(d, forever)
	default:
		t.unsent = nil
		c.conclude(d)
	}
}

func (c *checker) escalated(d *delivery, ev *Event) {
	t := c.troubleOf(d)
	if !t.copyRefused || ev.Step == 0 || !c.escalatesTo(d, ev.Step) {
		c.blame(Escalation, "is escalated to step %d, which is not the first later move that accepts a refused retry copy", ev.Step)
		return
	}
	c.adopt(d, ev)
}

// escalatesTo reports whether d, whose copy was refused, may go to the step with
// this number, or for 0 to none.
func (c *checker) escalatesTo(d *delivery, number int) bool {
	if !c.comesBack(d.route, d.step) {
		return number == 0
	}
	return slices.ContainsFunc(d.decidedOn, func(f Failure) bool {
		return f.Class != 0 && d.narrow(func(x tally) bool { return c.laterMove(d, f, x) == number })
	})
}

// laterMove returns the first move after d's step that accepts f and takes d out of
// its route, or 0.
func (c *checker) laterMove(d *delivery, f Failure, x tally) int {
	chain := c.Routes[d.route].Chain
	for i := d.number; i < len(chain); i++ {
		if s := &chain[i]; s.moves() && !c.comesBack(d.route, s) && s.accepts(f, x.failures, x.counts[i]) {
			return i + 1
		}
	}
	return 0
}

// block makes d hold its lane, and wait at least so long.
func (c *checker) block(d *delivery, backoff time.Duration) {
	d.blocked, d.retryAt = true, c.now.Time+int64(backoff)
	if !d.left || d.backAt > 0 || d.settled {
		return
	}
	if d.backAt, d.backTime = c.position, c.now.Time; d.lane != (lane{}) {
		d.tenure.back[d.lane] = append(d.tenure.back[d.lane], d)
	}
}

func (c *checker) leaveLane(d *delivery) {
	if !d.left {
		d.left, d.leftAt = true, c.position
	}
	if back := d.tenure.back; d.backAt > 0 {
		d.backAt, back[d.lane] = 0, slices.DeleteFunc(back[d.lane], func(other *delivery) bool { return other == d })
	}
}

// checkNotBehindBlocked checks a start against the messages that have come back to
// their lane ahead of d.
func (c *checker) checkNotBehindBlocked(d *delivery, ev *Event) {
	for _, b := range d.tenure.back[d.lane] {
		if b.offset < d.offset && !c.underWay(d, ev.Call, b) {
			c.broke(InOrder, []int{d.id, b.id}, "message %d starts behind message %d, which was blocked and still holds their lane", d.id, b.id)
			return
		}
	}
}

// underWay reports whether d can have been with a worker, or in a batch, when b came
// back to their lane. Unless its batch had run before, d was then free to start.
func (c *checker) underWay(d *delivery, call int, b *delivery) bool {
	due := d.record.Due
	if d.trouble != nil {
		due = max(due, d.due)
	}
	wasFree := d.activeAt < b.backAt && time.Duration(due-b.backTime) <= c.Slack
	return d.inBatch || wasFree && (d.before.call == call || d.before.leftAt < b.backAt)
}
