package consumer

import (
	"context"
	"sync"
	"time"

	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/internal/circuit"
	"github.com/mulligan/mulligan/internal/moveheader"
)

// trouble is what a message needs once it has failed or has to wait. It belongs
// to the worker while the message runs, and is under the partition's lock
// otherwise.
type trouble struct {
	p *partition
	e *entry

	history

	verdict error        // a failure that has yet to be judged
	call    circuit.Call // in which it came
	excused bool         // the breaker has excused a failure of it
	alone   bool         // it failed a batch by itself, and is retried so

	ctx context.Context // what the monitor kept of its last call, if anything

	err         error // the last failure
	decision    errorpolicy.Decision
	escalation  *escalation
	noLaterMove bool  // accepts the last failure
	undone      bool  // the decision is still to be carried out
	copied      bool  // a moved copy of it is stored
	unsent      []int // the decision's notifications that were refused; nil before any is written
	tries       int   // at the decision, while it is blocked

	due            time.Time // of a copy
	early          bool      // it may run before that
	renewalRefused bool

	nextTry time.Time // zero if no timer will end the wait
	timer   *time.Timer
	charged bool
	parked  bool // so a timer or a list may point at it for ever
}

var troubles = sync.Pool{New: func() any { return new(trouble) }}

// recycle ends the trouble of a message that the chain is done with.
func (t *trouble) recycle() {
	if t.parked {
		return
	}
	*t = trouble{}
	troubles.Put(t)
}

func (p *partition) troubleOf(e *entry) *trouble {
	d := &e.Value
	if d.trouble == nil {
		t := troubles.Get().(*trouble)
		t.p, t.e = p, e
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
		if p.g.report.monitor != nil {
			extra += keptSize
		}
		if e.Value.charged == 0 {
			extra += entrySize
		}
	}
	p.charge(&e.Value, extra)
}

// park makes e wait, holding its lane and nothing else, until it is woken.
func (p *partition) park(e *entry) {
	e.Value.state = waiting
	t := p.troubleOf(e)
	t.nextTry, t.parked = time.Time{}, true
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
	t := e.Value.trouble
	if t.nextTry = time.Now().Add(d); t.timer == nil {
		t.timer = time.AfterFunc(d, t.expire)
	} else {
		t.timer.Reset(d)
	}
}

// expire is the timer's function. It may come late, for a wait that is over.
func (t *trouble) expire() {
	t.wakeIf(func() bool { return !t.nextTry.IsZero() && !time.Now().Before(t.nextTry) })
}

// wake ends a wait that has no timer, and reports whether there was one.
func (t *trouble) wake() bool {
	return t.wakeIf(func() bool { return t.nextTry.IsZero() && !t.held() })
}

// wakeIf takes the partition's lock, and ends the wait if due agrees.
func (t *trouble) wakeIf(due func() bool) (woken bool) {
	t.p.mu.Lock()
	defer t.p.unlock()
	if woken = t.waits() && due(); woken {
		t.endWait()
	}
	return woken
}

// giveUpNotifications has a move end without its notifications, if its copy is stored
// and only they are left to write. It reports whether that is so.
func (t *trouble) giveUpNotifications() bool {
	onlyThose := t.undone && t.copied && t.decision.Action == errorpolicy.ActionMove
	if onlyThose {
		t.unsent = []int{}
	}
	return onlyThose
}

func (t *trouble) waits() bool {
	return !t.p.closed && t.e.Value.state == waiting && t.e.Value.trouble == t
}

func (t *trouble) held() bool {
	return t.e.Value.blocked || t.decision.Step != nil && t.decision.Action == errorpolicy.ActionHold && !t.undone
}

func (t *trouble) endWait() {
	t.stopTimer()
	if t.e.Value.state == ready {
		t.p.ready.Remove(t.e)
	}
	t.p.makeReady(t.e)
	t.p.refill()
	t.p.schedule()
}

func (t *trouble) stopTimer() {
	if t.timer != nil {
		t.timer.Stop()
	}
}
