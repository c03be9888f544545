// Package circuit is the state machine of package breaker, as consumers and
// function retries drive it.
package circuit

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mulligan/mulligan/errorpolicy"
)

// Config is a checked breaker.Config.
type Config struct {
	Errors    []errorpolicy.Matcher
	Threshold int
	Backoff   errorpolicy.Backoff
	Patience  time.Duration
}

// minProbeGap keeps a backoff of zero from letting every call through.
const minProbeGap = 10 * time.Millisecond

// Breaker is safe for concurrent use.
type Breaker struct {
	cfg Config

	// While all is well, a call costs three loads.
	open     atomic.Bool
	failing  atomic.Bool   // suspects is not empty
	failures atomic.Uint64 // so far: the clock by which calls are ordered

	mu        sync.Mutex
	suspects  map[string]suspect
	opened    time.Time
	probes    int
	nextProbe time.Time
	changed   chan struct{} // closed when it closes, or the next probe comes sooner
}

type suspect struct {
	at       uint64 // its last failure
	repeated bool
}

// New returns a closed breaker.
func New(cfg Config) *Breaker { return &Breaker{cfg: cfg, suspects: make(map[string]suspect)} }

// State is a breaker.State.
type State struct {
	Open             bool
	Since, NextProbe time.Time
}

// State returns the breaker's state. A nil breaker is closed for ever.
func (b *Breaker) State() State {
	if b == nil || !b.open.Load() {
		return State{}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return State{b.open.Load(), b.opened, b.nextProbe}
}

// Call is leave to use the dependency once. Its outcome need not be reported: a
// probe that hangs does not delay the next. The zero value reports to nobody.
type Call struct {
	b     *Breaker
	after uint64
	probe bool
}

// Context returns ctx for the call to run in. A probe's context lends its leave
// once, so that a retry inside a handler does not wait for the next probe.
func (c Call) Context(ctx context.Context) context.Context {
	if !c.probe {
		return ctx
	}
	return context.WithValue(ctx, c.b, new(atomic.Bool))
}

// Allow gives leave if the breaker is closed, or a probe is due or lent by ctx.
func (b *Breaker) Allow(ctx context.Context) (Call, bool) {
	if b == nil {
		return Call{}, true
	}
	call := Call{b: b, after: b.failures.Load()}
	if !b.open.Load() {
		return call, true
	}
	if used, ok := ctx.Value(b).(*atomic.Bool); ok && !used.Swap(true) {
		call.probe = true
		return call, true
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if call.probe = b.open.Load(); call.probe {
		if time.Now().Before(b.nextProbe) {
			return Call{}, false
		}
		b.planProbe()
	}
	return call, true
}

func (b *Breaker) planProbe() {
	b.probes++
	b.nextProbe = time.Now().Add(max(b.cfg.Backoff.Wait(b.probes), minProbeGap))
}

// Wait returns when [Breaker.Allow] is worth asking again, or ctx has ended.
func (b *Breaker) Wait(ctx context.Context) {
	b.mu.Lock()
	open, changed, next := b.open.Load(), b.changed, b.nextProbe
	b.mu.Unlock()
	if open {
		select {
		case <-changed:
		case <-time.After(time.Until(next)):
		case <-ctx.Done():
		}
	}
}

// Succeeded reports success, and returns whether that closed the breaker.
func (c Call) Succeeded() (closed bool) {
	b := c.b
	if b == nil || !c.probe && !b.failing.Load() {
		return false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	// A call that began before a failure may have got in ahead of the outage.
	// It clears those that failed once, as some always do, and no others.
	maps.DeleteFunc(b.suspects, func(_ string, s suspect) bool { return !s.repeated || s.at <= c.after })
	b.failing.Store(len(b.suspects) > 0)
	if closed = c.probe && b.open.Swap(false); closed {
		close(b.changed)
	}
	return closed
}

// Verdict says whose fault a failure is.
type Verdict int

const (
	// Counts means that the failure is the message's own.
	Counts Verdict = iota
	// Excused means that the breaker is open, so no attempt is spent.
	Excused
	// Overdue is Excused for a probe after Patience has run out: the failure
	// counts if the caller has nothing else to try.
	Overdue
)

// Names reports whether err is one of the breaker's Errors.
func (b *Breaker) Names(err error) bool {
	return b != nil && !errorpolicy.IsUnrecoverable(err) &&
		slices.ContainsFunc(b.cfg.Errors, func(m errorpolicy.Matcher) bool { return m.Match(err) })
}

// Enclose returns a context for calls whose failures the caller reports. Those
// of a retry inside one are then not taken for different messages.
func (b *Breaker) Enclose(ctx context.Context) context.Context {
	if b == nil {
		return ctx
	}
	used := new(atomic.Bool)
	used.Store(true)
	return context.WithValue(ctx, b, used)
}

// Failed reports a failure, with the context that Allow was given. id tells one
// message or call from another, and is called only if it is needed.
func (c Call) Failed(ctx context.Context, err error, id func() string) Verdict {
	b := c.b
	named := b.Names(err)
	if b == nil || !named && !b.open.Load() {
		return Counts
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	open := b.open.Load()
	if open && c.probe && !named {
		// The probe told nothing of the dependency, so the next need not back off.
		if soon := time.Now().Add(max(b.cfg.Backoff.Wait(1), minProbeGap)); soon.Before(b.nextProbe) {
			close(b.changed)
			b.nextProbe, b.changed = soon, make(chan struct{})
		}
	}
	switch {
	case errorpolicy.IsUnrecoverable(err):
		return Counts
	case open && c.probe && time.Since(b.opened) >= b.cfg.Patience:
		return Overdue
	case open:
		return Excused
	case !named || ctx.Value(b) != nil:
		return Counts
	}

	key := id()
	_, repeated := b.suspects[key]
	b.suspects[key] = suspect{b.failures.Add(1), repeated}
	b.failing.Store(true)
	if len(b.suspects) < b.cfg.Threshold {
		return Counts
	}
	clear(b.suspects)
	b.failing.Store(false)
	b.opened, b.probes, b.changed = time.Now(), 0, make(chan struct{})
	b.planProbe()
	b.open.Store(true)
	return Excused
}
