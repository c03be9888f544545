package consumer

import (
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/identity"
	"github.com/mulligan/mulligan/internal/moveheader"
)

// trouble is what a message needs once it has failed or has to wait. It belongs
// to the worker while the message runs, and is under the partition's lock
// otherwise.
type trouble struct {
	p *partition
	e *entry

	attempts identity.Attempts
	counts   [4]int // holds attempts.Steps for a chain of usual length

	err       error
	decision  errorpolicy.Decision
	undone    bool // a hook has failed, so the decision is still to be carried out
	hookTries int

	move    moveheader.Move
	payload *broker.Message // the transformed message, if any
	notes   []broker.Message
	unsent  int // notes that the broker has not confirmed

	due     time.Time // of a retry copy
	timer   *time.Timer
	charged bool
}

func (p *partition) troubleOf(e *entry) *trouble {
	d := &e.Value
	if d.trouble == nil {
		t := &trouble{p: p, e: e}
		counts := t.counts[:]
		if n := len(d.route.steps); n <= len(counts) {
			counts = counts[:n]
		} else {
			counts = make([]int, n)
		}
		t.attempts = moveheader.Attempts(&d.msg, d.route.mover.Fingerprint, counts)
		d.trouble = t
	}
	return d.trouble
}

// keep charges the partition for an entry that will be there for a while.
func (p *partition) keep(e *entry, extra int) {
	if t := p.troubleOf(e); !t.charged {
		t.charged = true
		extra += troubleSize
		if e.Value.charged == 0 {
			extra += entrySize
		}
	}
	p.charge(&e.Value, extra)
}

// park makes e wait, holding its lane and nothing else, until it is woken.
func (p *partition) park(e *entry) {
	e.Value.state = waiting
	p.copyOut(&e.Value)
	p.keep(e, 0)
	p.g.feeder.freed() // the partition may be blocked now
}

// wait parks e for d. With no wait, it is ready at once.
func (p *partition) wait(e *entry, d time.Duration) {
	if d <= 0 {
		p.makeReady(e)
		return
	}
	p.park(e)
	if t := e.Value.trouble; t.timer == nil {
		t.timer = time.AfterFunc(d, t.wake)
	} else {
		t.timer.Reset(d)
	}
}

// wake takes the partition's lock, and ends a wait.
func (t *trouble) wake() {
	p := t.p
	p.mu.Lock()
	defer p.unlock()
	if d := &t.e.Value; !p.closed && d.state == waiting && d.trouble == t {
		p.makeReady(t.e)
		p.refill()
		p.schedule()
	}
}

func (t *trouble) stopTimer() {
	if t.timer != nil {
		t.timer.Stop()
	}
}
