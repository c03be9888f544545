package consumer

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/mulligan/mulligan/internal/pace"
)

const (
	// carefulAfter is how many unclean ends in a row make the guard careful.
	carefulAfter = 2

	// crashStrikes is how many crashes condemn a message that was running at them.
	crashStrikes = 2

	// carefulFor bounds the time spent careful. If the culprit lies further on,
	// the next crash starts it again, that much closer.
	carefulFor = 2 * time.Minute

	// condemnedRest spaces the looks at whether a condemned message has gone.
	condemnedRest = 20 * time.Millisecond
)

// careful makes calls go one at a time, across the consumer, so that a crash
// has one suspect.
type careful struct {
	on    atomic.Bool
	over  atomic.Bool // once the call that has the turn returns
	turn  chan struct{}
	until time.Time
}

// enter waits for the turn. It returns false if there is no need, or ctx ended.
func (c *careful) enter(ctx context.Context) bool {
	if !c.on.Load() {
		return false
	}
	select {
	case c.turn <- struct{}{}:
	case <-ctx.Done():
		return false
	}
	if !c.on.Load() {
		c.leave()
		return false
	}
	return true
}

func (c *careful) leave() { <-c.turn }

// startGuard has the mark of a running owner stored, before anything runs.
func (g *generation) startGuard() {
	if !g.cfg.CrashGuard {
		return
	}
	g.careful.until = time.Now().Add(carefulFor)
	for _, p := range g.partitions {
		if p.guard.Crashes >= carefulAfter && !g.careful.on.Load() {
			g.careful.turn = make(chan struct{}, 1)
			g.careful.on.Store(true)
			g.report.emit(&Event{Kind: CarefulStarted})
		}
	}
	g.committer.wake.send()
}

// cleared reports whether the partition has run all that its last owner can have
// been running, or has gone long enough without a crash.
func (p *partition) cleared() bool {
	return p.end >= 0 && p.firstUnsettled() >= p.carefulTo || !time.Now().Before(p.g.careful.until)
}

// tendGuard ends the careful time once the partitions that crashed are cleared.
func (g *generation) tendGuard() {
	if !g.careful.on.Load() {
		return
	}
	through := true
	g.each(func(p *partition) {
		through = through && (p.guard.Crashes < carefulAfter || p.cleared())
	})
	if !through {
		return
	}
	// The noted call must be alone to its end.
	select {
	case g.careful.turn <- struct{}{}:
		g.stopCareful()
	default:
		g.careful.over.Store(true)
	}
}

// stopCareful needs the turn, and gives it up.
func (g *generation) stopCareful() {
	if g.careful.on.Swap(false) {
		g.report.emit(&Event{Kind: CarefulEnded})
	}
	g.careful.leave()
}

// endGuard has the last commit say that this end was clean. An unfinished
// careful time passes to the next owner. So do the crashes of a partition that is not
// cleared: a member that holds it only until the one that crashed is back proves nothing.
func (g *generation) endGuard() {
	g.each(func(p *partition) {
		if p.guard.Open = false; !g.careful.on.Load() && p.cleared() {
			p.guard.Crashes = 0
		}
	})
}

// awaitCondemned reports whether no condemned message is on its way out, and rests
// if one is. The next call may crash too, and would have that one moved again at
// each restart.
func (g *generation) awaitCondemned() bool {
	leaving := false
	g.each(func(p *partition) {
		if len(p.guard.Suspects) == 0 {
			return
		}
		for e := range p.entries.All() {
			if d := &e.Value; d.state == ready || d.state == running || d.state == writing {
				leaving = leaving || p.guard.Strikes(d.msg.Offset) >= crashStrikes
			}
		}
	})
	if leaving {
		pace.Sleep(g.live, condemnedRest)
	}
	return !leaving
}

// note takes mu. It stores a strike against e, which only a crash will leave
// standing, and reports whether the call may start.
func (p *partition) note(e *entry) bool {
	offset := e.Value.msg.Offset
	p.mu.Lock()
	before := p.guard.Strikes(offset)
	p.guard.SetStrikes(offset, before+1)
	p.unlock()

	stored := p.g.committer.flush(p.ctx) == nil
	if stored && p.g.live.Err() == nil && p.g.valve.Open() { // a pause may have begun meanwhile
		return true
	}
	p.mu.Lock()
	p.guard.SetStrikes(offset, before)
	p.unlock()
	if stored {
		p.g.committer.wake.send() // or a crash during the pause would count against it
	} else {
		pace.Sleep(p.g.live, upkeepInterval)
	}
	return false
}

// unnote takes mu, and clears a message whose call has returned.
func (p *partition) unnote(e *entry) {
	p.mu.Lock()
	if !p.closed {
		p.guard.SetStrikes(e.Value.msg.Offset, 0)
	}
	more := p.ready.Peek() != nil || len(p.chunks) > 0 && p.position < p.end
	p.unlock()

	if !more {
		p.g.committer.wake.send() // or else the next note clears it
	}
	if p.g.careful.over.Load() {
		p.g.stopCareful()
	} else {
		p.g.careful.leave()
	}
}
