package consumer

import (
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/pace"
)

// An MQTT broker holds only so many copies in a retry topic. While a move waits for
// room there, its source is unacknowledged, and the source's own queue fills. So the
// oldest copies run before they are due. One that fails then spends no attempt: it goes
// to the back of the topic with the same due time.

const (
	// maxEarlyCalls is the most copies of a topic that are let run early at a time.
	maxEarlyCalls = 64

	// So many early calls in a row must fail for a pause. Fewer may be a few bad messages.
	earlyFailuresToPause = 8
)

// earlyPace spaces early calls. Each success lets one more run at a time, each failure
// halves that, and a run of failures pauses them.
type earlyPace struct {
	extra       int // calls beyond one
	failures    int // in a row
	pausedUntil time.Time
	timer       *time.Timer // ends the pause
}

func (e *earlyPace) atOnce() int {
	if time.Now().Before(e.pausedUntil) {
		return 0
	}
	return 1 + e.extra
}

func (e *earlyPace) succeeded() { e.extra, e.failures = min(e.extra+1, maxEarlyCalls-1), 0 }

// failed calls resume after a pause.
func (e *earlyPace) failed(resume func()) {
	if e.extra /= 2; e.atOnce() == 0 {
		return // it had started before the pause
	}
	if e.failures++; e.failures >= earlyFailuresToPause {
		pause := pace.Delay(e.failures - earlyFailuresToPause + 1)
		e.pausedUntil, e.timer = time.Now().Add(pause), time.AfterFunc(pause, resume)
	}
}

func (e *earlyPace) stop() {
	if e.timer != nil {
		e.timer.Stop()
	}
}

// makeRoom frees the places that waiting writes need in a retry topic.
func (p *partition) makeRoom() {
	if p.room == nil || p.g.live.Err() != nil {
		return
	}
	first, window := p.firstUnsettled(), p.windowState()
	need := p.room.Need(first, !p.full && window == broker.WindowOpen)
	if need.Acks && first > p.committed {
		p.g.committer.wake.Send()
	}
	switch {
	case need.Places == 0:
	case !need.Guessed:
		p.eachCopyNotDue(first+int64(min(need.Places, p.early.atOnce())), (*trouble).runEarly)
	case window != broker.WindowOpen || p.full:
		p.eachCopyNotDue(first+int64(p.room.Reserve()), (*trouble).sendToBack)
	default:
		p.room.FindEnd()
	}
}

// eachCopyNotDue visits the copies below an offset that only wait for their time.
func (p *partition) eachCopyNotDue(below int64, visit func(*trouble)) {
	for e := range p.entries.All() {
		d := &e.Value
		if d.msg.Offset >= below {
			return
		}
		if (d.state == waiting || d.state == queued) && d.trouble != nil && d.trouble.waitsAsCopy() && !d.trouble.noRoute {
			visit(d.trouble)
		}
	}
}

func (t *trouble) runEarly() {
	p, d := t.p, &t.e.Value
	t.early, d.readAt = true, p.now
	p.events = append(p.events, Event{Kind: RunningEarly, Message: d.msg, Attempts: t.attempts.Failures})
	if d.state == waiting {
		t.endWait()
	}
}

// sendToBack lets the broker send the copies behind t.
func (t *trouble) sendToBack() {
	if !t.renewalRefused {
		t.renewWith(0)
	}
}

// endEarlyCall takes note that t's call has failed, if that was an early one.
func (t *trouble) endEarlyCall() {
	if t.early {
		t.early = false
		t.p.early.failed(t.p.g.roomWanted.Send)
	}
}

// roomChanged has makeRoom look at a retry topic again.
func (p *partition) roomChanged() {
	if p.room != nil {
		p.g.roomWanted.Send()
	}
}
