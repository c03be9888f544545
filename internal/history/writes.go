package history

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// writes is how far a decision's writes have got.
type writes struct {
	copying, copyRefused bool

	unsent, refused []string // the topics of notifications
	unconfirmed     int
}

// confirmed reports whether all the notifications are.
func (w *writes) confirmed() bool { return len(w.unsent)+len(w.refused)+w.unconfirmed == 0 }

// mayOmitCopy reports whether this owner or an earlier one has stored a copy of d.
func (d *delivery) mayOmitCopy() bool { return d.stored || d.tenure.log.copied[d.offset] && !d.copying }

func (c *checker) copying(d *delivery, ev *Event) {
	t := c.troubleOf(d)
	if t.step == nil || !t.step.moves() || t.step.Topic != ev.Topic || t.copying {
		c.blame(Write, "is copied to %s with no decision to do so", ev.Topic)
		return
	}
	if t.stored {
		c.blame(Write, "is copied to %s, and a copy of it is already confirmed", ev.Topic)
		return
	}
	c.checkMayWrite(t, ev)
	if t.copying = true; !t.blocked {
		c.leaveLane(d)
	}
	if c.reader(ev.Topic) >= 0 {
		c.movers[copyIn{ev.Topic, d.id, ev.Record}] = d.route
	}
	switch {
	case ev.Key != d.record.Key:
		c.blame(Write, "is copied with another key")
	case !t.narrow(func(x tally) bool { return x.failures == ev.Failures && x.String() == ev.Counts }):
		c.blame(Write, "is copied with %d failures and counts %s, not %d and %v", ev.Failures, ev.Counts, t.tallies[0].failures, t.tallies[0])
	case t.step.Action == MoveToRetry && (ev.Due == 0 || time.Duration(t.due-ev.Due) > c.Slack):
		c.blame(Early, "is copied with a due time that is too soon")
	}
}

func (t tally) String() string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(t.counts), "[]"), " ", ",")
}

func (c *checker) publishing(d *delivery, ev *Event) {
	t := c.troubleOf(d)
	i := slices.Index(t.unsent, ev.Topic)
	if t.step == nil || i < 0 {
		c.blame(Write, "has a notification in %s with no decision to publish", ev.Topic)
		return
	}
	c.checkMayWrite(t, ev)
	switch {
	case t.step.moves() && !d.mayOmitCopy():
		c.blame(Write, "has a notification sent before its copy is confirmed")
	case t.step.moves():
		t.stored = true
	case t.step.Action == Skip && !t.blocked:
		c.leaveLane(d)
	}
	t.unsent = slices.Delete(t.unsent, i, i+1)
	t.unconfirmed++
}

func (c *checker) written(d *delivery, ev *Event) {
	t := c.troubleOf(d)
	switch {
	case t.step == nil:
		return
	case ev.Refused:
		c.refused(d, ev)
		return
	case ev.Err != "":
		return
	case ev.Kind == Published:
		t.unconfirmed--
	case t.copying:
		if t.stored = true; c.reader(ev.Topic) < 0 {
			c.meet(d.id).movedTo = ev.Topic
		}
	}
	c.conclude(d)
}

// conclude ends a decision that is carried out, and settles a delivery if the
// decision does that.
func (c *checker) conclude(d *delivery) {
	switch {
	case !d.confirmed():
	case d.step.Action == Skip:
		c.meet(d.id).skipped = true
		c.settle(d)
	case !d.step.moves():
		d.blocked = false
	case d.stored:
		c.settle(d)
	case d.mayOmitCopy(): // nothing shows whether this owner knows of the earlier copy
		c.leaveLane(d)
		d.tenure.log.settle(d.offset)
	}
}
