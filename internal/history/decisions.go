package history

import (
	"slices"
	"strconv"
	"strings"
	"time"
)

// forever is longer than any history.
const forever = 100_000 * time.Hour

// trouble is what the checker knows of a delivery that has failed.
type trouble struct {
	// tallies has one element, except that with no offsets a delivery may take over
	// the counts of an earlier one. What the engine does then narrows them down.
	tallies []tally

	failure, shared Failure   // its last, and its batch's
	decidedOn       []Failure // one of these led to step
	pending         bool      // failure awaits a decision or an excuse
	failedAt        int64
	firstFailed     int64
	firstDecided    int64
	throttledTo     int64

	number int // of the last step that applied
	step   *Step
	due    int64
	writes
	blocking
}

func (c *checker) troubleOf(d *delivery) *trouble {
	if d.trouble != nil {
		return d.trouble
	}
	own := tally{d.record.Failures, make([]int, len(c.Routes[d.route].Chain))}
	if counts := strings.Split(d.record.Counts, ","); len(counts) == len(own.counts) {
		for i, text := range counts {
			own.counts[i], _ = strconv.Atoi(text)
		}
	}
	d.trouble = &trouble{tallies: []tally{own}}
	if d.tenure.queue() {
		m, key := d.tenure.member, copyIn{d.tenure.topic, d.id, d.record}
		for _, earlier := range m.failed[key] {
			for _, t := range earlier.tallies {
				if earlier.tenure != d.tenure && len(t.counts) == len(own.counts) && !slices.ContainsFunc(d.tallies, t.equal) {
					d.tallies = append(d.tallies, tally{t.failures, slices.Clone(t.counts)})
				}
			}
		}
		m.failed[key] = append(m.failed[key], d)
	}
	return d.trouble
}

func (t tally) equal(other tally) bool {
	return t.failures == other.failures && slices.Equal(t.counts, other.counts)
}

// narrow keeps the tallies that fit, and reports whether any does.
func (t *trouble) narrow(fits func(tally) bool) bool {
	if !slices.ContainsFunc(t.tallies, fits) {
		return false
	}
	t.tallies = slices.DeleteFunc(t.tallies, func(x tally) bool { return !fits(x) })
	return true
}

// mayTry checks a call against what came of the one before.
func (c *checker) mayTry(d *delivery, ev *Event) {
	if early := time.Duration(d.record.Due - ev.Time); early > c.Slack {
		c.blame(Early, "starts %v before its copy is due", early)
	}
	if d.trouble == nil && ev.Attempt == d.record.Failures+1 {
		return
	}
	t := c.troubleOf(d)
	if !t.narrow(func(x tally) bool { return x.failures+1 == ev.Attempt }) {
		c.blame(Decision, "is called as attempt %d after %d failures", ev.Attempt, t.tallies[0].failures)
	}
	switch {
	case t.pending:
		c.blame(Repeat, "is called again with no decision on its failure")
	case t.step != nil && t.step.Action != Retry:
		c.blame(Repeat, "is called again after step %d, which is no Retry", t.number)
	case t.step != nil && !t.confirmed():
		c.blame(Write, "is called again before its notification is confirmed")
	case time.Duration(t.due-ev.Time) > c.Slack:
		c.blame(Early, "is retried %v before it is due", time.Duration(t.due-ev.Time))
	case time.Duration(t.throttledTo-ev.Time) > c.Slack && d.tenure.member.resumed < t.failedAt:
		c.blame(Early, "is called %v before its throttle ends", time.Duration(t.throttledTo-ev.Time))
	}
	c.checkBackoff(t, ev)
	t.step, t.throttledTo, t.blocked = nil, 0, false
}

func (c *checker) failed(d *delivery, ev *Event) {
	t := c.troubleOf(d)
	t.failure, t.pending, t.failedAt = ev.Failure, true, ev.Time
	d.inBatch = false
	if t.firstFailed == 0 {
		t.firstFailed = ev.Time
	}
}

func (c *checker) condemned(d *delivery, ev *Event) {
	if d.trouble != nil && d.failure.Class == Crashed {
		return // each filter and hook that fails tells of it again
	}
	if !c.mayHaveCrashed(d, crashesToCondemn) {
		c.blame(Decision, "is condemned, and cannot have been running at two crashes")
	}
	ev.Failure = Failure{Class: Crashed, Unrecoverable: true}
	c.failed(d, ev)
}

func (c *checker) excused(d *delivery) {
	t := c.troubleOf(d)
	f := t.shared
	if t.pending {
		f = t.failure
	}
	switch {
	case f.Class == 0 || f.Unrecoverable || !f.Throttled && !c.Breaker:
		c.blame(Decision, "is excused for no reason")
	case t.pending && f.Throttled:
		t.throttledTo = t.failedAt + int64(f.Wait)
	}
	t.pending, t.blocked, d.activeAt = false, false, c.position
}

func (c *checker) decided(d *delivery, ev *Event) {
	t, route := c.troubleOf(d), &c.Routes[d.route]
	if !t.pending || t.failure.Throttled && !t.failure.Unrecoverable {
		c.blame(Decision, "goes to step %d with no failure that counts", ev.Step)
		return
	}
	c.checkBackoff(t, ev)
	t.pending = false
	var soonest, latest time.Duration
	if t.firstDecided == 0 {
		t.firstDecided = ev.Time
	} else {
		soonest = time.Duration(t.failedAt-t.firstDecided) - c.Slack
	}
	if latest = time.Duration(ev.Time-t.firstFailed) + c.Slack; d.record.Counts != "" || d.tenure.queue() {
		latest = forever // its first failure may have been under another owner
	}
	t.countFailure()
	if !t.narrow(func(x tally) bool { return slices.Contains(route.choices(t.failure, x, soonest, latest), ev.Step) }) {
		x := t.tallies[0]
		c.blame(Decision, "goes to step %d, not %v, for %v with counts %v", ev.Step, route.choices(t.failure, x, soonest, latest), t.failure.Class, x.counts)
		return
	}
	t.decidedOn = []Failure{t.failure}
	c.adopt(d, ev)
}

func (t *trouble) countFailure() {
	for i := range t.tallies {
		t.tallies[i].failures++
	}
}

func (c *checker) released(d *delivery, ev *Event) {
	t := c.troubleOf(d)
	wasBlocked := t.blocked
	t.due, d.record.Due = 0, 0
	t.blocked, t.retryAt = false, 0
	if wasBlocked && t.pending { // the chain could not decide
		t.pending = false
		t.countFailure()
	}
	switch {
	case ev.Step == 0:
		if wasBlocked || t.step != nil && t.step.Action == Hold && t.confirmed() {
			t.step, t.writes = nil, writes{}
		}
		return
	case wasBlocked && t.step != nil && ev.Step == t.number && t.step.moves() && d.mayOmitCopy():
		t.stored, t.writes = true, writes{} // its notifications are given up
		c.conclude(d)
		return
	}
	step := c.Routes[d.route].step(ev.Step)
	accepts := func(f Failure) bool {
		return f.Class != 0 && t.narrow(func(x tally) bool { return step.accepts(f, x.failures, x.counts[ev.Step-1]) })
	}
	if t.step != nil && ev.Step <= t.number || !accepts(t.failure) && !accepts(t.shared) {
		c.blame(Decision, "is released to step %d, which may not take it", ev.Step)
		return
	}
	t.pending, t.decidedOn = false, []Failure{t.failure, t.shared}
	c.adopt(d, ev)
	if t.shared.Class != 0 {
		t.due = 0 // either failure may have named the wait
	}
}

// adopt expects the step of ev to be carried out.
func (c *checker) adopt(d *delivery, ev *Event) {
	t := d.trouble
	t.number, t.step = ev.Step, c.Routes[d.route].step(ev.Step)
	t.writes, t.retryAt, d.activeAt = writes{unsent: slices.Clone(t.step.Publish)}, 0, c.position
	if ev.Step == 0 {
		return
	}
	wait := forever
	for _, x := range t.tallies {
		x.counts[ev.Step-1]++
		least, _ := t.step.wait(x.counts[ev.Step-1], t.failure)
		wait = min(wait, least)
	}
	if t.step.retries() {
		t.due = ev.Time + int64(wait)
	}
	if log := d.tenure.log; c.Once && log.copied[d.offset] && !log.has(d.offset) {
		t.stored = true // the owner that copied it ended cleanly, so the ledger tells of that
	}
	c.conclude(d)
}
