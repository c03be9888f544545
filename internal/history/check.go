package history

import (
	"fmt"
	"iter"
	"time"
)

// Check holds a whole history, of all the members of a group, against every [Rule].
func Check(spec Spec, events iter.Seq[Event]) *Report {
	c := &checker{
		Spec: spec, report: new(Report), fates: make([]fate, spec.Messages),
		members: make(map[string]*member), logs: make(map[place]*partitionLog), movers: make(map[copyIn]int),
	}
	for c.now = range events {
		c.report.Events[c.now.Kind]++
		c.position++
		c.apply(&c.now)
	}
	c.now = Event{}
	c.countFates()
	return c.report
}

type checker struct {
	Spec
	report   *Report
	now      Event
	position int  // of now in the history, from 1
	refusals bool // a write has been refused, so messages may be repeated after a clean end

	members map[string]*member
	logs    map[place]*partitionLog
	movers  map[copyIn]int // the route that wrote it
	fates   []fate         // by message
}

type place struct {
	topic     string
	partition int
}

type copyIn struct {
	topic  string
	id     int
	record Record
}

type fate struct {
	handled, skipped, deleted bool
	movedTo                   string
}

type member struct {
	tenures []*tenure
	calls   int
	busy    map[seat]*delivery
	failed  map[copyIn][]*delivery // on a broker with no offsets

	paused  bool
	resumed int64
}

func (c *checker) broke(rule Rule, ids []int, format string, args ...any) {
	if c.report.Broken++; len(c.report.Violations) < maxViolations {
		c.report.Violations = append(c.report.Violations, Violation{rule, c.now, ids, fmt.Sprintf(format, args...)})
	}
}

// blame is broke for the message of the present event.
func (c *checker) blame(rule Rule, format string, args ...any) {
	c.broke(rule, []int{c.now.ID}, "message %d %s", c.now.ID, fmt.Sprintf(format, args...))
}

func (c *checker) apply(ev *Event) {
	m := c.members[ev.Member]
	if m == nil {
		m = &member{busy: make(map[seat]*delivery), failed: make(map[copyIn][]*delivery)}
		c.members[ev.Member] = m
	}
	switch ev.Kind {
	case Remark:
		c.report.Periods = append(c.report.Periods, Period{Remark: ev.Err})
	case Paused:
		m.paused = true
	case Resumed:
		m.paused, m.resumed = false, ev.Time
	case Remade:
		c.remade(ev.Topic)
	case Deleted:
		c.fate(ev.ID).deleted = true
	case Assigned:
		c.assigned(m, ev)
	case Read:
		c.read(m.tenures[ev.Tenure-1], ev)
	case Committing:
		c.committing(m.tenures[ev.Tenure-1], ev)
	case Committed:
		c.committed(m.tenures[ev.Tenure-1], ev)
	default:
		if d := m.delivery(ev); d != nil {
			c.applyTo(d, ev)
		} else {
			c.blame(Repeat, "is %v, and was never read", ev.Kind)
		}
	}
}

func (m *member) delivery(ev *Event) *delivery {
	if ev.Tenure == 0 {
		return nil
	}
	return m.tenures[ev.Tenure-1].at(ev.Offset)
}

func (c *checker) applyTo(d *delivery, ev *Event) {
	switch ev.Kind {
	case Began:
		c.began(d, ev)
	case Returned:
		c.returned(d, ev)
	case Condemned:
		c.condemned(d, ev)
	case Excused:
		c.excused(d)
	case Decided:
		c.decided(d, ev)
	case Released:
		c.released(d, ev)
	case Escalated:
		c.escalated(d, ev)
	case FilterPanicked, HookBegan, HookReturned:
		c.troubleOf(d).noteHook(ev)
	case MatcherPanicked:
		c.matcherPanicked(d)
	case BlockedByWrite:
		c.blockedByWrite(d, ev)
	case BlockedByHook:
		c.blockedByHook(d)
	case ChainCrashed:
		c.chainCrashed(d, ev)
	case Copying:
		c.copying(d, ev)
	case Publishing:
		c.publishing(d, ev)
	case Copied, Published:
		c.written(d, ev)
	case Acked:
		if !d.settled {
			c.broke(Ack, []int{d.id}, "message %d is acknowledged, and is not settled", d.id)
		}
	}
}

// fate returns a spare one for a message that is not the workload's.
func (c *checker) fate(id int) *fate {
	if id < 0 || id >= len(c.fates) {
		return new(fate)
	}
	return &c.fates[id]
}

// meet returns the fate of a message that has just come to an end.
func (c *checker) meet(id int) *fate {
	f := c.fate(id)
	if f.handled || f.skipped || f.movedTo != "" {
		c.report.charge(func(cost *Cost) { cost.Duplicates++ })
		if c.Once && !c.refusals {
			c.blame(Duplicate, "comes to an end a second time")
		}
	}
	return f
}

func (c *checker) settle(d *delivery) {
	d.settled = true
	c.leaveLane(d)
	log := d.tenure.log
	stall := time.Duration(c.now.Time - max(log.progress, d.ripe))
	c.report.charge(func(cost *Cost) {
		if stall > cost.Stall {
			cost.Stall, cost.StallAt = stall, d.tenure.String()
		}
	})
	log.progress = c.now.Time
	if !d.tenure.queue() {
		log.settle(d.offset)
	}
}

func (c *checker) countFates() {
	for id, f := range c.fates {
		switch {
		case f.handled:
			c.report.Handled++
		case f.movedTo != "" && (c.Stored == nil || c.Stored(f.movedTo, id)):
			c.report.Moved++
		case f.skipped:
			c.report.Skipped++
		case f.deleted:
			c.report.Deleted++
		case f.movedTo != "":
			c.report.Lost++
			c.broke(Lost, []int{id}, "the copy of message %d was confirmed, and is not in %s", id, f.movedTo)
		default:
			c.report.Lost++
			c.broke(Lost, []int{id}, "message %d was never handled, skipped or moved for good", id)
		}
	}
}
