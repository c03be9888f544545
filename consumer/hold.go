package consumer

import (
	"fmt"
	"time"

	"github.com/mulligan/mulligan/errorpolicy"
)

// A decision that cannot be carried out for one message blocks that message. It
// holds its lane as with HoldLane, and the decision is tried again with backoff.
// It never falls through to a later policy, which might be a Skip.

// blockedBackoff spaces the tries at a decision that is unlikely to work soon.
var blockedBackoff = errorpolicy.Exponential(time.Second, time.Minute)

// ownError is an error of Mulligan's or of the broker's. It has no text of the
// user's, so Config.Redact does not hide it.
type ownError struct{ error }

func (e ownError) Unwrap() error { return e.error }

func ownErrorf(format string, args ...any) error { return ownError{fmt.Errorf(format, args...)} }

// markBlocked makes Status show t as held because of fault, and reports that.
func (t *trouble) markBlocked(kind EventKind, topic string, fault error) {
	d := &t.e.Value
	d.blocked, d.fault = true, fault
	t.p.events = append(t.p.events, Event{Kind: kind, Message: d.msg, Topic: topic, Err: fault})
}

// block holds t's lane. After wait, if that is above 0, it is tried again.
func (t *trouble) block(kind EventKind, topic string, fault error, wait time.Duration) {
	p, e := t.p, t.e
	t.markBlocked(kind, topic, fault)
	ev := &p.events[len(p.events)-1]
	ev.Attempts, ev.ctx = t.attempts.Failures, t.ctx

	t.holdLane()
	if wait > 0 {
		p.wait(e, wait)
	} else {
		p.park(e)
	}
	p.schedule()
}

// holdLane puts t back in its lane, if it has left that.
func (t *trouble) holdLane() {
	p, e := t.p, t.e
	if e.Left() {
		// Later messages that have started go on. No other starts.
		p.entries.Rejoin(e)
		e.Value.overtaken = true
		p.sprint.halted.Store(true)
		for len(p.forming) > 0 {
			p.dispatch(p.forming[0])
		}
	}
}

// nextBlockedWait counts a failed try at t's decision, and returns the wait.
func (t *trouble) nextBlockedWait(b errorpolicy.Backoff) time.Duration {
	t.tries++
	return b.Wait(t.tries)
}

func (d *delivery) unblock() { d.blocked, d.fault = false, nil }

// watchdog reports a filter, hook or Transform that runs past ExecutionTimeout.
// Only a hook has a context to cancel, and none of them can be interrupted. The
// zero value does nothing. Its methods run without the partition's lock.
type watchdog struct {
	timer    *time.Timer
	reported chan struct{}
}

// start watches the next piece of the user's code, and stops watching the last.
func (w *watchdog) start(t *trouble, what string) {
	timeout := t.p.g.cfg.ExecutionTimeout
	if timeout == 0 {
		return
	}
	w.stop()
	reported := make(chan struct{})
	w.reported, w.timer = reported, time.AfterFunc(timeout+grace, func() {
		defer close(reported)
		t.p.mu.Lock()
		defer t.p.unlock()
		if !t.p.closed {
			t.markBlocked(HookFailed, "", ownErrorf("%s is still running after ExecutionTimeout (%v)", what, timeout))
			t.holdLane()
			t.p.schedule()
		}
	})
}

func (w *watchdog) stop() {
	if w.timer != nil && !w.timer.Stop() {
		<-w.reported
	}
	w.timer = nil
}

// errChainCrashes blocks a message that the crash guard has condemned, if the
// chain's own code goes on to kill the process.
var errChainCrashes = ownErrorf("the process crashed while a filter, hook or Transform ran for this message")
