package simulation

import (
	"context"
	"runtime"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/internal/pace"
)

// overdue is long enough for a hook to be reported as running past ExecutionTimeout.
const overdue = 2 * time.Second

// filter declines the failures before an attempt, unless it panics or kills.
func (p *process) filter(fromAttempt int) func(errorpolicy.Failure) bool {
	return p.rec.Filter(func(f errorpolicy.Failure) bool {
		switch n := p.natureOf(f.Message); {
		case n.kills == inFilter:
			p.kill("crashes by a filter")
		case n.breaks == inFilter || p.strikes(2*p.BadFilters, "filters that panicked once"):
			panic(errOneMessage)
		}
		return f.Attempts >= fromAttempt
	})
}

// badHook fails, or publishes nothing.
func (p *process) badHook(ctx context.Context, f errorpolicy.Failure) (*broker.Message, error) {
	return nil, p.rec.Hook(f, func() error {
		if !p.Gentle && p.strikes(8*p.BadHooks, "slow hooks") && !pace.Sleep(ctx, overdue) {
			return ctx.Err()
		}
		return p.misbehave(f.Message, inHook, p.BadHooks)
	})
}

func (p *process) transform(f errorpolicy.Failure, m broker.Message) (broker.Message, error) {
	m.Value = append(m.Value, " again"...)
	return m, p.rec.Hook(f, func() error {
		if !p.Gentle && p.strikes(8*p.BadHooks, "slow Transforms") {
			p.ignoreCancellation(overdue)
		}
		return p.misbehave(f.Message, inTransform, 4*p.BadHooks)
	})
}

// misbehave fails a hook or a Transform if that is m's nature, and else one time in n.
func (p *process) misbehave(m broker.Message, where place, n int) error {
	nature := p.natureOf(m)
	switch {
	case nature.kills == where:
		p.kill("crashes by a hook or Transform")
		return nil
	case nature.breaks != where && !p.strikes(n, "hooks and Transforms that failed once"):
		return nil
	case p.strikes(6, "hooks and Transforms that panicked"):
		panic(errOneMessage)
	case p.strikes(12, "hooks and Transforms that ended their goroutine"):
		runtime.Goexit()
	case p.strikes(6, "hooks and Transforms that gave up"):
		return errorpolicy.Unrecoverable(errOneMessage)
	}
	return errPassing
}
