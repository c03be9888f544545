package simulation

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/errorpolicy/breaker"
	"github.com/mulligan/mulligan/internal/history"
	"github.com/mulligan/mulligan/internal/history/record"
)

// config puts the plan in the engine's terms.
func (p *process) config() consumer.Config {
	cfg := consumer.Config{
		Group: group, Order: consumer.Order(p.Order), Concurrency: p.Concurrency, CrashGuard: p.CrashGuard, RateLimit: p.Rate,
		ExecutionTimeout: p.Timeout, DrainTimeout: p.Drain, CommitInterval: p.Commits, LedgerBytes: p.Ledger, MaxBufferedBytes: p.Buffer,
		Logger: slog.New(slog.DiscardHandler), Observer: p.observe,
	}
	if p.Logged {
		cfg.Logger = slog.New(slog.NewTextHandler(io.Discard, nil))
	}
	if p.Watched {
		cfg.Telemetry = func(*consumer.Consumer, broker.Broker, consumer.Config) (consumer.Monitor, error) {
			return monitor{}, nil
		}
	}
	if p.Breaker {
		var err error
		cfg.Breaker, err = breaker.New(breaker.Config{Errors: matchers(history.A | history.C), Threshold: 3, Backoff: errorpolicy.Fixed(300 * ms), Patience: 3 * time.Second})
		p.check(err)
	}
	other := p.rec.Via(via, &link{p.other, p})
	for i, r := range p.Routes {
		route := consumer.Route{Topics: r.Topics, Batch: p.batches[i]}
		if route.Batch.MaxMessages == 0 {
			route.Handler = p.rec.Handler(i, p.handle)
		} else {
			route.Batch.Handler, route.Batch.RetryWhole = p.rec.BatchHandler(i, p.handleBatch), matchers(r.RetryWhole)
			if p.BadFilters > 0 {
				route.Batch.RetryWhole = append(route.Batch.RetryWhole, p.rec.PanickingMatcher(func() bool { return p.strikes(p.BadFilters, "matchers that panicked") }))
			}
		}
		var policies []errorpolicy.Policy
		for _, s := range r.Chain {
			policies = append(policies, p.policy(s, other))
		}
		route.OnError = errorpolicy.Chain(policies...)
		cfg.Routes = append(cfg.Routes, route)
	}
	return cfg
}

func describe(cfg consumer.Config) string {
	var b strings.Builder
	for _, r := range cfg.Routes {
		fmt.Fprintf(&b, "\n%v", r.Topics)
		if x := r.Batch; x.Handler != nil {
			fmt.Fprintf(&b, " in batches of %d, %d bytes or %v; unique keys %t, retried whole on %v", x.MaxMessages, x.MaxBytes, x.MaxWait, x.UniqueKeys, x.RetryWhole)
		}
		fmt.Fprintf(&b, "\n%v", r.OnError)
	}
	return b.String()
}

func matchers(classes history.Class) (all []errorpolicy.Matcher) {
	for class := history.A; class <= history.Crashed; class <<= 1 {
		switch classes & class {
		case 0:
		case history.Late:
			all = append(all, errorpolicy.Is(context.DeadlineExceeded))
		case history.Crashed:
			all = append(all, errorpolicy.Is(consumer.ErrCrashed))
		case history.Goexit:
			all = append(all, errorpolicy.Where("goexit", func(err error) bool {
				escaped, ok := errors.AsType[*errorpolicy.PanicError](err)
				return ok && escaped.Value == nil
			}))
		default:
			all = append(all, errorpolicy.Is(class))
		}
	}
	return all
}

func (p *process) policy(s history.Step, other broker.Broker) errorpolicy.Policy {
	backoff := [...]errorpolicy.Backoff{errorpolicy.Fixed(s.Wait), errorpolicy.Linear(s.Wait, s.MaxWait), errorpolicy.Seeded(errorpolicy.Exponential(s.Wait, s.MaxWait), p.seed)}[s.Backoff]
	switch s.Action {
	case history.Retry:
		retry := errorpolicy.Retry().Backoff(backoff)
		if s.Limit > 0 {
			retry = retry.MaxFailedAttempts(s.Limit)
		}
		if s.Within > 0 {
			retry = retry.Within(s.Within)
		}
		return refine(p, retry, s, other)
	case history.Move, history.MoveToRetry:
		topic, away := strings.CutPrefix(s.Topic, via+":")
		move := errorpolicy.MoveMessage(topic)
		if away {
			move = move.Via(other)
		}
		if s.Limit > 0 {
			move = move.MaxFailedAttempts(s.Limit)
		}
		if s.Action == history.MoveToRetry {
			move = move.RetryAfter(backoff).OutOfOrder()
		}
		if p.BadHooks > 0 || p.Killers > 0 {
			move = move.Transform(p.transform)
		}
		return refine(p, move, s, other)
	case history.Skip:
		return refine(p, errorpolicy.Skip(), s, other)
	case history.Hold:
		return refine(p, errorpolicy.Stop().HoldLane(), s, other)
	default:
		return refine(p, errorpolicy.Stop(), s, other)
	}
}

type refinable[P any] interface {
	ApplyTo(...errorpolicy.Matcher) P
	Exclude(...errorpolicy.Matcher) P
	ApplyWhen(func(errorpolicy.Failure) bool) P
	Publish(string, errorpolicy.PublishFunc) P
	Via(broker.Broker) P
}

// refine adds what all policies have.
func refine[P refinable[P]](p *process, policy P, s history.Step, other broker.Broker) P {
	if s.ApplyTo != 0 {
		policy = policy.ApplyTo(matchers(s.ApplyTo)...)
	}
	if s.FromAttempt > 0 || p.BadFilters > 0 {
		policy = policy.ApplyWhen(p.filter(s.FromAttempt))
	}
	for _, topic := range s.Publish {
		topic, away := strings.CutPrefix(topic, via+":")
		if policy = policy.Publish(topic, record.Notification); away {
			policy = policy.Via(other)
		}
	}
	if len(s.Publish) > 0 && (p.BadHooks > 0 || p.Killers > 0) {
		policy = policy.Publish("N", p.badHook)
	}
	return policy.Exclude(matchers(s.Exclude)...)
}

// monitor makes the engine take the paths that it has for telemetry.
type monitor struct{}

type watchedCall struct{ ctx context.Context }

func (monitor) Begin(ctx context.Context, _ *broker.Message) consumer.Call { return watchedCall{ctx} }
func (monitor) Observe(consumer.Event)                                     {}
func (monitor) LogAttrs(context.Context) []slog.Attr                       { return nil }
func (monitor) Close()                                                     {}

func (monitor) BeginBatch(ctx context.Context, _ []broker.Message, _ []context.Context) consumer.Call {
	return watchedCall{ctx}
}

func (monitor) Carry(context.Context, *broker.Message, string) broker.Headers {
	return broker.Headers{{Key: "traceparent", Value: []byte("00")}}
}

func (c watchedCall) Context() context.Context                                  { return c.ctx }
func (watchedCall) End(error)                                                   {}
func (watchedCall) Keep(ctx context.Context, _ *broker.Message) context.Context { return ctx }
