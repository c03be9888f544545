package consumer

import (
	"cmp"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/errorpolicy/breaker"
)

// Status is a consumer at one moment. It holds no key or value of a message.
type Status struct {
	Phase Phase
	Since time.Time // when the phase began

	Paused         bool
	ThrottledUntil time.Time `json:",omitzero"`
	Breaker        breaker.State
	Careful        bool // the crash guard is going one message at a time
	BufferedBytes  int  // how much of Config.MaxBufferedBytes is in use

	Partitions []PartitionStatus
}

// Phase is where a consumer is in its life.
type Phase string

// The phases.
const (
	Idle        Phase = "idle"     // Run has not been called, or has returned nil
	Starting    Phase = "starting" // it has not yet joined its group
	Consuming   Phase = "consuming"
	Rebalancing Phase = "rebalancing" // or waiting for a broker that is away
	Draining    Phase = "draining"    // Run is about to return
	Stopped     Phase = "stopped"     // Run has returned an error
)

// PartitionStatus is an assigned partition at one moment.
type PartitionStatus struct {
	Topic     string
	Partition int
	Committed int64

	// Lag is the offsets from the first unsettled message to the end of the log
	// as it was a few seconds ago at most, or -1 until that is known. On a broker
	// with no offsets, the end is the last message delivered.
	Lag int64

	Running    int  // messages in the handler
	Waiting    int  // for a retry, the breaker, a release or the broker's confirmation
	Held       int  // those of Waiting whose activity is [Held]
	Queued     int  // read, and behind others or waiting for a worker
	Backlogged bool // it reads no more until some of them settle
	WindowFull bool // see the event [WindowFull]

	// Age is the greatest [Unsettled.Age] in the partition.
	Age time.Duration

	// Oldest is the first 1,000 of the messages that hold the commit back, but for
	// those that only queue behind one of them.
	Oldest []Unsettled
}

// Unsettled is a message that holds a commit back.
type Unsettled struct {
	Position broker.Position
	Activity Activity
	Age      time.Duration // since it was read, or due if that is later; to the second
	Attempts int           // failures so far
	Error    string        `json:",omitempty"` // the last, through Config.Redact
	NextTry  time.Time     `json:",omitzero"`  // zero if no time is set
}

// Activity is what an unsettled message is doing.
type Activity string

// The activities.
const (
	Queued  Activity = "queued"  // for a worker, a batch, or calls to be allowed
	Running Activity = "running" // with a worker
	Waiting Activity = "waiting" // for its next try, or for the breaker
	Held    Activity = "held"    // for [Consumer.Release], or until its decision can be carried out
	Writing Activity = "writing" // its copy or notification is unconfirmed
)

// shownUnsettled bounds PartitionStatus.Oldest.
const shownUnsettled = 1000

type phase struct {
	name       Phase
	since      time.Time
	generation *generation // nil if no partitions are held
}

func (c *Consumer) enter(name Phase, g *generation) {
	next := &phase{name, time.Now(), g}
	if last := c.phase.Load(); last != nil && last.name == name {
		next.since = last.since
	}
	c.phase.Store(next)
}

// Status returns a snapshot. It is safe to call at any time, and does no I/O.
func (c *Consumer) Status() Status {
	now := c.phase.Load()
	s := Status{Phase: now.name, Since: now.since, Breaker: c.cfg.Breaker.State()}
	s.Paused, s.ThrottledUntil = c.valve.State()
	if g := now.generation; g != nil {
		s.Careful, s.BufferedBytes = g.careful.on.Load(), g.budget.Used()
		for _, p := range g.partitions {
			s.Partitions = append(s.Partitions, p.status())
		}
	}
	return s
}

// status takes mu.
func (p *partition) status() PartitionStatus {
	var errs []error
	now := time.Now()
	p.mu.Lock()
	p.catchUp()
	s := PartitionStatus{Topic: p.claim.Topic, Partition: p.claim.Partition, Committed: p.committed, Lag: -1, Backlogged: p.full, WindowFull: p.window.reported}
	if p.end >= 0 {
		s.Lag = max(0, p.end-p.firstUnsettled())
	}
	for e := range p.entries.All() {
		activity := e.Value.activity()
		switch activity {
		case Queued:
			s.Queued++
		case Running:
			s.Running++
		case Held:
			s.Held++
			fallthrough
		case Waiting, Writing:
			s.Waiting++
		}
		s.Age = max(s.Age, e.Value.age(now))
		if len(s.Oldest) < shownUnsettled && (e.Heads() || activity == Held) {
			u, err := e.Value.unsettled(activity, now)
			s.Oldest, errs = append(s.Oldest, u), append(errs, err)
		}
	}
	atGate := min(int(p.atGate.Load()), s.Running)
	s.Running, s.Queued = s.Running-atGate, s.Queued+atGate
	p.unlock()

	for i, err := range errs {
		if err != nil {
			s.Oldest[i].Error = p.g.report.causeOf(err).Reason
		}
	}
	return s
}

func (d *delivery) activity() Activity {
	switch {
	case d.blocked:
		return Held
	case d.state == running:
		return Running
	case d.state == writing:
		return Writing
	case d.state != waiting || d.batch != nil && d.batch.open:
		return Queued
	case d.trouble.held():
		return Held
	}
	return Waiting
}

func (d *delivery) age(now time.Time) time.Duration {
	return time.Duration(max(0, now.Unix()-d.readAt)) * time.Second
}

func (d *delivery) unsettled(activity Activity, now time.Time) (Unsettled, error) {
	u := Unsettled{
		Position: d.msg.Position(),
		Activity: activity,
		Age:      d.age(now),
		Attempts: d.msg.Attempt() - 1,
	}
	err := d.fault
	switch o := d.outgoing; {
	case o != nil:
		u.Attempts, err = o.failures(), cmp.Or(err, o.err)
	case d.state != running && d.trouble != nil: // a running message's trouble is its worker's
		t := d.trouble
		u.Attempts, err = t.attempts.Failures, cmp.Or(err, t.err)
		if activity == Waiting || d.blocked && !t.noRoute {
			u.NextTry = t.nextTry
		}
	}
	return u, err
}
