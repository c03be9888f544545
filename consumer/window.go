package consumer

import (
	"time"

	"github.com/mulligan/mulligan/broker"
)

// A window is reported once fullUpkeeps more upkeeps have found it full than not, or once
// it has let no message through for maxClosedTime.
const (
	fullUpkeeps   = 3
	maxClosedTime = 6 * time.Second
)

// windowWatch follows the window of a broker that drops what it cannot send.
type windowWatch struct {
	reported bool
	score    int // from 0 to fullUpkeeps

	lastArrival time.Time
	arrivals    int64   // since the last upkeep
	rate        float64 // of arrivals a second, lately
}

func (w *windowWatch) arrived(n int64) {
	if n > 0 {
		w.arrivals, w.lastArrival = w.arrivals+n, time.Now()
	}
}

// look is called at each upkeep, and reports whether the window is to be reported now.
func (w *windowWatch) look(full bool, closedFor time.Duration, queueLimit int) bool {
	if full {
		w.score = min(w.score+1, fullUpkeeps)
	} else {
		w.score = max(w.score-1, 0)
	}
	if w.arrivals > 0 || closedFor == 0 {
		w.rate, w.arrivals = max(float64(w.arrivals)/upkeepInterval.Seconds(), 0.9*w.rate), 0
	}
	halfFull := w.rate*closedFor.Seconds() > float64(queueLimit)/2 // the queue, if messages come as before
	was := w.reported
	w.reported = w.score == fullUpkeeps || closedFor >= maxClosedTime || halfFull || was && (w.score > 0 || closedFor >= upkeepInterval)
	return w.reported && !was
}

func (p *partition) windowState() broker.WindowState {
	if p.g.windows == nil {
		return broker.WindowOpen
	}
	return p.g.windows.WindowState(p.index)
}

// watchWindow is the part of upkeep for a claim with a QueueLimit.
func (p *partition) watchWindow() {
	w, first, state := &p.window, p.firstUnsettled(), p.windowState()
	full, closedFor := state == broker.WindowFull, time.Duration(0)
	if state != broker.WindowOpen && first < p.end { // else what closed it is about to arrive
		closedFor = time.Since(w.lastArrival)
	}
	if p.room != nil {
		if w.arrivals == 0 && first == p.end && state == broker.WindowOpen {
			p.room.FoundEmpty()
		}
		// A retry topic's window is full whenever many copies wait for their time. Its
		// queue cannot overflow, but the copies behind an overdue one are late.
		overdue := time.Duration(0)
		if e := p.entries.First(); e != nil {
			overdue = e.Value.age(time.Now())
		}
		full, closedFor, w.arrivals = false, min(closedFor, overdue), 0
	}
	if w.look(full, closedFor, p.claim.QueueLimit) {
		p.events = append(p.events, *p.event(WindowFull, first))
	}
}
