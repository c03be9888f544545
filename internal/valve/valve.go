// Package valve holds back a consumer's calls: until further notice, or for a
// while.
package valve

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// Valve is safe for concurrent use. The zero value is open.
type Valve struct {
	maybeShut atomic.Bool

	mu      sync.Mutex
	paused  bool
	until   time.Time
	resumed chan struct{} // made by the first who waits for it
}

// Open reports that the valve is open, at the cost of one load. After false,
// [Valve.Wait] has the last word.
func (v *Valve) Open() bool { return !v.maybeShut.Load() }

// SetPaused shuts the valve until further notice, or ends that.
func (v *Valve) SetPaused(paused bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.paused = paused
	v.maybeShut.Store(true)
	if !paused {
		v.until = time.Time{}
		if v.resumed != nil {
			close(v.resumed)
			v.resumed = nil
		}
	}
}

// ShutFor shuts the valve for at least d.
func (v *Valve) ShutFor(d time.Duration) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if until := time.Now().Add(d); until.After(v.until) {
		v.until = until
	}
	v.maybeShut.Store(true)
}

// State returns whether the valve is paused, and until when it is shut apart
// from that, which is zero if it is not.
func (v *Valve) State() (paused bool, until time.Time) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if time.Now().Before(v.until) {
		until = v.until
	}
	return v.paused, until
}

// Wait returns when the valve is open or ctx has ended.
func (v *Valve) Wait(ctx context.Context) {
	for !v.Open() && ctx.Err() == nil {
		v.mu.Lock()
		var over <-chan time.Time
		if left := time.Until(v.until); left > 0 {
			over = time.After(left)
		} else if !v.paused {
			v.maybeShut.Store(false)
			v.mu.Unlock()
			return
		}
		if v.resumed == nil {
			v.resumed = make(chan struct{})
		}
		resumed := v.resumed
		v.mu.Unlock()

		select {
		case <-over:
		case <-resumed:
		case <-ctx.Done():
		}
	}
}
