package consumer

import "github.com/mulligan/mulligan/broker"

// fullUpkeeps is how many more upkeeps must find a window full than not, for it to be
// reported.
const fullUpkeeps = 3

// windowWatch follows the window of a broker that drops what it cannot send.
type windowWatch struct {
	score int // from 0 to fullUpkeeps
	full  bool
	first int64 // the first unsettled offset at the last upkeep
	end   int64 // and the end of what had arrived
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
	stuck, quiet := first == w.first, p.end == w.end
	w.first, w.end = first, p.end

	if p.topic.source == nil { // a retry topic's window is full whenever many copies wait
		if p.room != nil && quiet && first == p.end && state == broker.WindowOpen {
			p.room.FoundEmpty()
		}
		return
	}
	if state == broker.WindowFull || state == broker.WindowClosed && stuck {
		w.score = min(w.score+1, fullUpkeeps)
	} else {
		w.score = max(w.score-1, 0)
	}
	if w.score == fullUpkeeps && !w.full {
		p.events = append(p.events, *p.event(WindowFull, first))
	}
	w.full = w.score == fullUpkeeps || w.full && w.score > 0
}
