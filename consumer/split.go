package consumer

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/internal/attempt"
	"github.com/mulligan/mulligan/internal/circuit"
	"github.com/mulligan/mulligan/internal/escape"
	"github.com/mulligan/mulligan/internal/pace"
)

// outagePace spaces a partition's calls while every message fails. Its limit is
// low because a run of bad messages looks the same, and each of those waits it out.
var outagePace = errorpolicy.Exponential(10*time.Millisecond, time.Second)

// failWhole runs without mu, and deals with an error that names no message.
func (p *partition) failWhole(b *batch, pass pass, w watch, err error) {
	p.discharge(pass, false)
	p.remember(w, b.leader())
	if p.g.live.Err() != nil {
		p.passOnBatch(b, func() {})
		return
	}
	var next func()
	alone := false
	escape.Catch(func() {
		whole := slices.ContainsFunc(b.route.Batch.RetryWhole, func(m errorpolicy.Matcher) bool { return m.Match(err) })
		if alone = len(b.parts[0]) == 1 && !whole; !alone {
			next = p.judgeWhole(b, pass.call, err, whole)
		}
	}, func(escaped *errorpolicy.PanicError) {
		p.passOnBatch(b, func() {
			t := p.troubleOf(b.leader())
			t.err, b.err, b.resting = err, err, true
			t.block(HookFailed, "", fmt.Errorf("a matcher failed: %w", attempt.Failure(escaped, false)), t.nextBlockedWait(blockedBackoff))
		})
	})
	if alone {
		p.failAlone(b, pass.call, err)
	} else if next != nil {
		p.passOnBatch(b, next)
	}
}

// failAlone takes mu, and gives the chain a message that splitting has isolated.
// Those behind it stay in the batch if the decision frees their lane.
func (p *partition) failAlone(b *batch, call circuit.Call, err error) {
	e := b.leader()
	t := p.troubleOf(e)
	offset := e.Value.msg.Offset
	t.verdict, t.call, t.alone = err, call, true

	p.mu.Lock()
	behind := e.Behind()
	e.Value.batch, b.parts[0], b.err = nil, nil, nil
	p.unlock()
	defer p.goOnWithout(b, offset, behind) // also after runtime.Goexit in a hook
	p.fail(e)
}

// goOnWithout takes mu, and has the rest of b run once the message at offset has
// gone to the chain. behind was next in that one's lane.
func (p *partition) goOnWithout(b *batch, offset int64, behind *entry) {
	p.mu.Lock()
	defer p.unlock()

	if p.closed {
		return
	}
	if behind != nil && !behind.Heads() {
		p.cutFrom(b, behind)
	}
	p.goOn(b)
	p.nothingDone(offset)
}

// outage reports whether messages keep failing, with none succeeding. The
// partition then rests after each, and starts no more calls than it had then.
func (p *partition) outage() bool { return p.streak > 1 }

// nothingDone counts a call in which the message at offset failed and none
// succeeded. One message's retries count once, since the chain paces those.
func (p *partition) nothingDone(offset int64) {
	if p.streak > 0 && offset == p.lastFailed {
		return
	}
	p.streak, p.lastFailed, p.outageCalls = p.streak+1, offset, p.calls
	if p.outage() && p.rest == nil {
		p.rest = time.AfterFunc(outagePace.Wait(p.streak-1), func() {
			p.mu.Lock()
			defer p.unlock()
			p.endRest()
			p.refill()
			p.schedule()
		})
	}
}

func (p *partition) endRest() {
	if p.rest != nil {
		p.rest.Stop()
		p.rest = nil
	}
}

// judgeWhole runs without mu, and returns what to do under it with a part that
// failed as a whole.
func (p *partition) judgeWhole(b *batch, call circuit.Call, err error, whole bool) func() {
	part, leader := b.parts[0], b.leader()
	p.troubleOf(leader).err = err
	wait, throttled := errorpolicy.WaitOf(err)
	named := p.g.circuit.Names(err)
	if whole && named && !throttled {
		for _, e := range part[1:] { // it is no message's fault, so each has failed
			if p.g.tellBreaker(call, e, err) != circuit.Counts {
				break
			}
		}
	}
	// Any other error is worth a split even while the breaker is open: a good
	// half will close it.
	if !named && !throttled {
		p.g.tellBreaker(call, leader, err)
	} else if p.excuse(leader, call, err) {
		return func() {
			p.restOrEscalate(b, err, 0, func() {
				b.resting = true
				leader.Value.trouble.standAside()
			})
		}
	}
	p.g.report.emit(&Event{Kind: BatchFailed, Message: leader.Value.msg, Err: err, ctx: leader.Value.trouble.ctx})
	if whole {
		return func() {
			b.retries++
			pause := cmp.Or(wait, pace.Delay(b.retries))
			p.restOrEscalate(b, err, pause, func() { p.proceed(b, pause) })
		}
	}
	return func() {
		if b.err = nil; wait > 0 { // retention may come before the halves run
			b.err = err
		}
		half := (len(part) + 1) / 2
		b.parts = slices.Replace(b.parts, 0, 1, part[:half:half], part[half:])
		p.proceed(b, wait)
	}
}
