package mqtt

import (
	"math"
	"sync"
	"time"
)

const (
	// A broker that has sent inSequence consecutive packet ids counts up. HiveMQ takes the
	// lowest free id instead, and never gets so far.
	inSequence = largeWindow

	// A packet id that is up to maxLate behind has come late. One further behind has
	// wrapped around.
	maxLate = 1024

	// Gaps are summed up for gapDelay, which also gives a late id time to come.
	gapDelay = 500 * time.Millisecond
)

// gapWatch counts the packet ids that one connection skips. Mosquitto gives a message its
// id before it finds the session's queue full, so each that it drops leaves a gap.
type gapWatch struct {
	report func(skipped int)

	mu        sync.Mutex
	last      uint16 // zero before the first
	run       int    // of consecutive ids, up to inSequence
	unordered bool   // the ids of this connection say nothing
	skipped   int    // and not yet reported
	timer     *time.Timer
}

// newGapWatch needs no run of consecutive ids if the broker is known to count up.
func newGapWatch(countsUp bool, report func(skipped int)) *gapWatch {
	g := &gapWatch{report: report}
	if countsUp {
		g.run = inSequence
	}
	return g
}

// see takes the id of each delivery that has one, and returns whether ids were skipped
// before it. Those are not reported if an earlier connection has accounted for them.
func (g *gapWatch) see(id uint16, accounted bool) (skipped bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	const ids = math.MaxUint16 // from 1
	last, gap := g.last, (int(id)-int(g.last)-1+ids)%ids
	switch g.last = id; {
	case last == 0 || g.unordered:
	case gap == 0:
		g.run = min(g.run+1, inSequence)
	case accounted:
		return g.run == inSequence
	case id == 1 || gap >= ids-maxLate: // some brokers start again from 1 on each connection
		g.unordered, g.skipped = true, 0
	case g.run < inSequence:
		g.run = 0
	default:
		if g.skipped += gap; g.timer == nil {
			g.timer = time.AfterFunc(gapDelay, g.flush)
		}
		return true
	}
	return false
}

func (g *gapWatch) countsUp() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.run == inSequence && !g.unordered
}

// flush reports what is not yet reported.
func (g *gapWatch) flush() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.timer != nil {
		g.timer.Stop()
	}
	if g.skipped > 0 {
		g.report(g.skipped)
	}
	g.timer, g.skipped = nil, 0
}
