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

	// A condemned message is watched through the chain's code too. After two more
	// crashes its Publish hooks are left out, and after two more it is blocked.
	hookStrikes  = 2 * crashStrikes
	chainStrikes = 3 * crashStrikes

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

	began time.Time    // when the turn was taken; it belongs to who has the turn
	spent atomic.Int64 // the time for which the turn has been held, in all
}

// enter waits for the turn. It returns false if there is no need, or ctx ended. A
// suspect needs the turn after the careful time too.
func (c *careful) enter(ctx context.Context, suspect bool) bool {
	if !suspect && !c.on.Load() {
		return false
	}
	select {
	case c.turn <- struct{}{}:
	case <-ctx.Done():
		return false
	}
	if !suspect && !c.on.Load() {
		c.leave()
		return false
	}
	c.began = time.Now()
	return true
}

// searching reports whether the guard is looking for the cause of this partition's
// crashes. The partition then reads one message at a time, and no further than its
// ledger can record: each crash would undo that work, and the commit might never move.
func (p *partition) searching() bool { return p.crashed && p.g.careful.on.Load() }

// suspects reports whether d may have caused the partition's crashes, and must be
// noted even if the careful time has ended: it may have spent that time waiting
// for a retry, or behind one. It needs no lock in the worker that runs d.
func (p *partition) suspects(d *delivery) bool {
	if !p.crashed || d.msg.Offset >= p.carefulTo {
		return false
	}
	t := d.trouble
	return t != nil && (t.err != nil || t.verdict != nil) || time.Duration(p.g.careful.spent.Load()) < carefulFor
}

func (c *careful) leave() { <-c.turn }

// startGuard has the mark of a running owner stored, before anything runs.
func (g *generation) startGuard() {
	if !g.cfg.CrashGuard {
		return
	}
	g.careful.until = time.Now().Add(carefulFor)
	for _, p := range g.partitions {
		if p.crashed && !g.careful.on.Load() {
			g.careful.turn = make(chan struct{}, 1)
			g.careful.on.Store(true)
			g.report.emit(&Event{Kind: CarefulStarted})
		}
	}
	g.committer.wake.Send()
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
		through = through && (!p.crashed || p.cleared())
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
// standing, and reports whether e may run: if so, allowed still holds after that.
func (p *partition) note(leave *pass, e *entry, allowed func() bool) bool {
	offset := e.Value.msg.Offset
	p.mu.Lock()
	before := p.guard.Strikes(offset)
	p.guard.SetStrikes(offset, before+1)
	p.unlock()

	stored := p.g.committer.flush(p.ctx) == nil
	if stored && p.g.live.Err() == nil && allowed() {
		leave.noted, leave.strikes = e, before
		return true
	}
	p.mu.Lock()
	p.guard.SetStrikes(offset, before)
	p.unlock()
	if stored {
		p.g.committer.wake.Send() // or a crash during the pause would count against it
	} else {
		pace.Sleep(p.g.live, upkeepInterval)
	}
	return false
}

// unnote takes mu, and takes back the strike of a call that has returned. Unless
// the call succeeded, those of earlier crashes stay: a later attempt may be the
// one that kills.
func (p *partition) unnote(leave pass, succeeded bool) {
	p.g.careful.spent.Add(int64(time.Since(p.g.careful.began)))
	if succeeded {
		leave.strikes = 0
	}
	p.mu.Lock()
	if !p.closed {
		p.guard.SetStrikes(leave.noted.Value.msg.Offset, leave.strikes)
	}
	more := p.ready.Peek() != nil || len(p.chunks) > 0 && p.position < p.end
	p.unlock()

	if !more {
		p.g.committer.wake.Send() // or else the next note clears it
	}
	if p.g.careful.over.Load() {
		p.g.stopCareful()
	} else {
		p.g.careful.leave()
	}
}
