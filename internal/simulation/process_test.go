package simulation

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/internal/history"
	"github.com/mulligan/mulligan/internal/history/record"
	"github.com/mulligan/mulligan/internal/pace"
)

// process is one start of a member's program.
type process struct {
	*world
	name     string
	rec      *record.Recorder
	operator *record.Recorder // for releases, whose effects may kill the process before it tells of them
	consumer *consumer.Consumer
	wanted   context.Context
	shutDown context.CancelFunc
	sub      atomic.Pointer[subscription]
	dead     atomic.Bool

	// Under the world's lock.
	stopsAt   map[broker.Position]bool // the messages whose decision, in this run, is to stop
	deafUntil time.Time                // when the last call that ignores its cancellation ends
}

// supervise keeps a member running until ctx ends.
func (w *world) supervise(ctx context.Context, member int) {
	for start := 1; ctx.Err() == nil; start++ {
		p := &process{world: w, name: fmt.Sprintf("%c%d", 'a'+member, start)}
		p.rec, p.operator = record.New(&w.log, p.name), record.New(&w.log, p.name)
		p.wanted, p.shutDown = context.WithCancel(ctx)
		var err error
		if p.consumer, err = consumer.New(p.rec.Broker(&link{w.broker, p}), p.config()); err != nil {
			w.check(err)
			return
		}
		w.processes[member].Store(p)
		// Some programs call Run again after an error, and others exit.
		for p.run() != nil && start%2 == 0 && pace.Sleep(p.wanted, time.Second) {
			w.count("runs after an error")
		}
		p.shutDown()
		p.rec.Silence()
		p.dead.Store(true)
		pace.Sleep(ctx, w.draw(50*ms, 500*ms, 2*time.Second))
	}
}

func (p *process) run() error {
	returned := make(chan struct{})
	defer context.AfterFunc(p.wanted, func() {
		select {
		case <-returned:
		case <-time.After(p.Drain + 3*time.Second):
			p.check(fmt.Errorf(`broken rule "end": %s has not returned within DrainTimeout and three seconds`, p.name))
		}
	})()
	p.mu.Lock()
	p.stopsAt = make(map[broker.Position]bool)
	p.mu.Unlock()
	err := p.consumer.Run(p.wanted)
	close(returned)
	p.releasing.Lock()
	defer p.releasing.Unlock()
	if err == nil || p.dead.Load() {
		return nil
	}
	p.log.Remark("%s returned: %v", p.name, err)
	stop, stopped := errors.AsType[*consumer.StoppedError](err)
	p.mu.Lock()
	decided, deafUntil := stopped && p.stopsAt[stop.Message.Position()], p.deafUntil
	p.mu.Unlock()
	switch {
	case decided, stopped && errors.Is(stop.Err, errFatal):
		p.count("stops")
	case errors.Is(err, consumer.ErrStuck) && time.Since(deafUntil) <= p.Drain+3*time.Second:
		p.count("runs that left a call behind")
	case !stopped && p.BadCommits > 0 && (errors.Is(err, errPassing) || errors.Is(err, context.Canceled)):
		p.count("last commits that failed")
	default:
		p.check(fmt.Errorf(`broken rule "stop": %s ended for no reason: %w`, p.name, err))
	}
	return err
}

// kill cuts the process off from the broker and the history. It still drains, to
// no effect, and the group waits for that as it would for a session to time out.
func (p *process) kill(what string) {
	if !p.dead.Swap(true) {
		p.rec.Silence()
		p.count(what)
		p.log.Remark("%s is killed", p.name)
		p.shutDown()
	}
}

func (p *process) observe(ev consumer.Event) {
	if ev.Kind == consumer.Released {
		p.operator.Observe(ev)
	} else {
		p.rec.Observe(ev)
	}
	if ev.Decision.Step != nil && ev.Decision.Action == errorpolicy.ActionStop {
		p.mu.Lock()
		p.stopsAt[ev.Message.Position()] = true // which the checker holds against its model
		p.mu.Unlock()
	}
	if record.ChainCrashed(ev) && !strings.Contains(ev.Err.Error(), "goes on without") && !p.dead.Load() {
		p.mend(ev.Message) // it is blocked, and a release would only crash again
	}
	switch ev.Kind {
	case consumer.WriteRefused:
		select {
		case p.refusals <- p:
		default:
		}
	case consumer.Released:
		p.released(ev.Message)
	case consumer.BreakerOpened, consumer.CarefulStarted, consumer.Backlogged, consumer.DrainExpired, consumer.BatchFailed, consumer.PassedOver, consumer.HeadersDropped:
		if !p.dead.Load() {
			p.count(ev.Kind.String() + " events")
		}
	default:
	}
}

func (p *process) pause() {
	p.consumer.Pause()
	p.rec.Note(history.Event{Kind: history.Paused})
}

func (p *process) resume() {
	p.rec.Note(history.Event{Kind: history.Resumed})
	p.consumer.Resume()
}

// release tries these ways, in turn, on each message that want chooses.
func (p *process) release(want func(consumer.Unsettled) bool, ways ...consumer.Release) {
	for _, partition := range p.consumer.Status().Partitions {
		for _, m := range partition.Oldest {
			for i, done := 0, !want(m); i < len(ways) && !done && !p.dead.Load(); i++ {
				p.releasing.Lock()
				p.log.Hoist(history.Released, func() { done = p.consumer.Release(m.Position, ways[i]) == nil })
				p.releasing.Unlock()
			}
		}
	}
}
