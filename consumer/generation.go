package consumer

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer/internal/retryroom"
	"github.com/mulligan/mulligan/consumer/internal/wake"
	"github.com/mulligan/mulligan/internal/budget"
)

// upkeepInterval is how often partitions are looked over.
const upkeepInterval = time.Second

// generation is the work on one assignment. Nothing of it passes to the next,
// which is how a rebalance resets the attempt counts.
type generation struct {
	*run
	session    broker.Session
	acker      broker.Acker    // the session, if its broker has no offsets
	windows    broker.Windowed // the session, if it tells of them
	writers    []broker.Writer // by outlet
	rooms      *retryroom.Topics
	roomWanted wake.Signal
	partitions []*partition
	committer  *committer
	feeder     *feeder
	budget     *budget.Budget
	careful    careful
	gate       gate

	live context.Context // until the drain begins
}

func newGeneration(r *run, session broker.Session) *generation {
	g := &generation{run: r, session: session, live: session.Context(), budget: budget.New(r.cfg.MaxBufferedBytes, len(session.Claims()))}
	g.acker, _ = session.(broker.Acker)
	g.windows, _ = session.(broker.Windowed)
	for _, b := range r.outlets {
		g.writers = append(g.writers, b.NewWriter(r.report.notice))
	}
	g.roomWanted = wake.New()
	g.rooms = retryroom.New(g.writers[own], g.roomWanted.Send)
	g.feeder = newFeeder(g)
	g.committer = newCommitter(g)
	for i, claim := range session.Claims() {
		g.partitions = append(g.partitions, newPartition(g, i, claim))
	}
	g.gate = gate{idle: r.cfg.Breaker == nil && r.limiter == nil && !r.cfg.CrashGuard, metered: make(chan struct{}, 1), knock: wake.New()}
	return g
}

// serve consumes until the session ends, and then drains.
func (g *generation) serve() {
	commits, cancelCommits := context.WithCancel(context.WithoutCancel(g.wanted))
	defer cancelCommits()
	var aides sync.WaitGroup
	aides.Go(func() { g.committer.serve(commits) })
	aides.Go(g.keepGate)

	for _, p := range g.partitions {
		g.report.emit(p.event(Assigned, p.claim.Offset))
	}
	g.enter(Consuming, g)
	g.stranded.Assigned(g.live, g.session.Claims())
	g.startGuard()
	g.each((*partition).refill)
	upkeep := time.NewTicker(upkeepInterval)
	defer upkeep.Stop()
	for g.live.Err() == nil {
		select {
		case <-g.live.Done():
		case <-g.feeder.wake:
			g.feeder.feed()
		case <-g.roomWanted:
			g.each((*partition).makeRoom)
		case <-upkeep.C:
			g.each((*partition).upkeep)
			g.budget.Tick()
			g.feeder.feed()
			if g.cfg.Breaker != nil { // a probe may hang, or be another consumer's
				g.gate.knock.Send()
			}
			g.tendGuard()
		}
	}
	if cause := context.Cause(g.live); g.wanted.Err() == nil && !errors.Is(cause, broker.ErrRevoked) {
		g.stop(cause)
	}

	if g.wanted.Err() == nil {
		g.enter(Rebalancing, g)
		defer g.enter(Rebalancing, nil)
	} else {
		g.enter(Draining, g)
	}

	deadline := time.Now().Add(g.cfg.DrainTimeout)
	g.drain(deadline)
	g.endGuard()

	// A commit still under way goes first, so that none overtakes a later one.
	limit := time.AfterFunc(max(time.Until(deadline), grace), cancelCommits)
	defer limit.Stop()
	aides.Wait()
	if err := g.committer.flush(commits); err != nil && g.wanted.Err() != nil && !errors.Is(err, broker.ErrRevoked) {
		g.stop(fmt.Errorf("the last commit failed, so finished messages will be delivered again: %w", err))
	}
	for _, p := range g.partitions {
		g.report.emit(p.event(Revoked, p.committed))
	}
}

// drain lets calls and writes finish until the deadline, and then cuts them off.
// Once it returns, no partition's progress changes.
func (g *generation) drain(deadline time.Time) {
	g.rooms.Close()
	g.lastRooms = g.rooms
	finished := g.quiet(time.Until(deadline))
	g.each(func(p *partition) {
		p.sealed = true
		p.cancel()
	})
	for _, w := range g.writers {
		w.Close()
	}
	if !finished {
		g.report.emit(&Event{Kind: DrainExpired})
		g.quiet(grace)
	}
	g.each((*partition).close)
}

// quiet waits until no call or write is under way, and reports whether that
// came in time.
func (g *generation) quiet(limit time.Duration) bool {
	timer := time.NewTimer(limit)
	defer timer.Stop()
	for _, p := range g.partitions {
		idle := make(chan struct{})
		p.mu.Lock()
		p.onIdle = idle
		p.unlock()
		select {
		case <-idle:
		case <-timer.C:
			return false
		}
	}
	return true
}

// each calls f on every partition, under its lock.
func (g *generation) each(f func(*partition)) {
	for _, p := range g.partitions {
		p.mu.Lock()
		p.catchUp()
		f(p)
		p.unlock()
	}
}
