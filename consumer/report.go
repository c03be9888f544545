package consumer

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/internal/escape"
	"github.com/mulligan/mulligan/internal/moveheader"
	"github.com/mulligan/mulligan/internal/secret"
)

// Like lines beyond floodLines in one floodWindow are counted, not logged.
const (
	floodLines  = 20
	floodWindow = 10 * time.Second
)

var decisionLines = [...]string{
	errorpolicy.ActionStop:  "message failed; stopping",
	errorpolicy.ActionRetry: "message failed; retrying",
	errorpolicy.ActionMove:  "message failed; moving it",
	errorpolicy.ActionSkip:  "message failed; skipping it",
	errorpolicy.ActionHold:  "message failed; holding its lane",
}

// reporter gives events to the monitor, the observer and the log. No lock is
// held meanwhile, so an observer may call the consumer.
type reporter struct {
	ctx      context.Context
	log      *slog.Logger
	observer func(Event)
	monitor  Monitor // nil with no Telemetry
	stop     func(error)
	redact   func(error) string

	floods [eventKinds][len(decisionLines)]flood

	mu     sync.Mutex
	timer  *time.Timer // ends the window
	closed bool
}

type flood struct {
	lines atomic.Int64
	_     [56]byte // a cache line each
}

func newReporter(ctx context.Context, cfg *Config) *reporter {
	return &reporter{ctx: context.WithoutCancel(ctx), log: cfg.Logger.With("group", cfg.Group), observer: cfg.Observer, redact: cfg.Redact}
}

var noticeEvents = [...]EventKind{
	broker.Unavailable:  BrokerUnavailable,
	broker.WriteFailed:  WriteFailed,
	broker.OffsetReset:  OffsetReset,
	broker.Unprotected:  Unprotected,
	broker.UnsafeTopic:  UnsafeTopic,
	broker.ClockSkew:    ClockSkew,
	broker.MessagesLost: MessagesLost,
	broker.Retired:      Retired,
}

func (r *reporter) notice(n broker.Notice) {
	r.emit(&Event{Kind: noticeEvents[n.Kind], Topic: n.Topic, Err: n.Err, Count: n.Count})
}

// observed reports whether every event has a reader.
func (r *reporter) observed() bool { return r.observer != nil || r.monitor != nil }

// wants reports whether anyone would see an event of this kind.
func (r *reporter) wants(kind EventKind) bool {
	return r.observed() || r.log.Enabled(r.ctx, kinds[kind].level)
}

// onlyCounts counts an event that is part of a flood, and reports whether that
// is all there is to do, which saves building it.
func (r *reporter) onlyCounts(kind EventKind, action errorpolicy.Action) bool {
	lines := &r.floods[kind][action].lines
	if r.observed() || lines.Load() <= floodLines {
		return false
	}
	if lines.Add(1) == 1 { // the window has just ended
		r.openWindow()
	}
	return true
}

func (r *reporter) emit(ev *Event) {
	r.observe(ev)
	var action errorpolicy.Action
	if ev.Kind == Failed {
		action = ev.Decision.Action
	}
	line, level := describe(ev.Kind, action)
	if line == "" || !r.log.Enabled(r.ctx, level) {
		return
	}
	switch n := r.floods[ev.Kind][action].lines.Add(1); {
	case n == 1:
		r.openWindow()
		fallthrough
	case n <= floodLines:
		ctx, attrs := r.ctx, r.attrs(ev)
		if r.monitor != nil && ev.ctx != nil {
			ctx = context.WithoutCancel(ev.ctx)
			r.shield("Telemetry", func() { attrs = append(attrs, r.monitor.LogAttrs(ctx)...) })
		}
		r.log.LogAttrs(ctx, level, line, attrs...)
	}
}

func (r *reporter) observe(ev *Event) {
	if ev.Kind != Handled && r.observed() { // the engine is done with a handled message
		ev = ev.clone()
	}
	if r.monitor != nil {
		r.shield("Telemetry", func() { r.monitor.Observe(*ev) })
	}
	if r.observer != nil {
		r.shield("Observer", func() { r.observer(*ev) })
	}
}

// causeOf describes the error of a message, through Redact unless it is our own.
func (r *reporter) causeOf(err error) moveheader.Cause {
	if _, own := errors.AsType[ownError](err); own {
		return moveheader.CauseOf(err, nil)
	}
	return moveheader.CauseOf(err, r.redact)
}

// shield keeps a fault in the code behind this field of Config from costing a
// message.
func (r *reporter) shield(field string, f func()) {
	escape.Catch(f, func(err *errorpolicy.PanicError) {
		r.log.ErrorContext(r.ctx, "observer failed", "field", field, "error", secret.MaskURLs(err.Error()), "stack", string(err.Stack))
		if err.Value == nil { // its goroutine is lost, in the middle of something
			r.stop(fmt.Errorf("the %s failed: %w", field, err))
		}
	})
}

func describe(kind EventKind, action errorpolicy.Action) (line string, level slog.Level) {
	switch {
	case kind != Failed:
		return kinds[kind].line, kinds[kind].level
	case action == errorpolicy.ActionStop || action == errorpolicy.ActionHold:
		return decisionLines[action], slog.LevelError
	}
	return decisionLines[action], kinds[kind].level
}

func (r *reporter) attrs(ev *Event) []slog.Attr {
	var attrs []slog.Attr
	if m := &ev.Message; kinds[ev.Kind].scope != ofConsumer {
		attrs = append(attrs, slog.String("topic", m.Topic), slog.Int("partition", m.Partition), slog.Int64("offset", m.Offset))
		if ev.Topic != "" {
			attrs = append(attrs, slog.String("to", ev.Topic))
		}
	} else if ev.Topic != "" {
		attrs = append(attrs, slog.String("topic", ev.Topic))
	}
	if ev.Attempts > 0 {
		attrs = append(attrs, slog.Int("attempts", ev.Attempts))
	}
	if ev.Count > 0 {
		attrs = append(attrs, slog.Int("count", ev.Count))
	}
	if d := ev.Decision; d.Step != nil {
		attrs = append(attrs, slog.String("policy", d.String()))
		if d.Wait > 0 {
			attrs = append(attrs, slog.Duration("wait", d.Wait))
		}
		if d.Action == errorpolicy.ActionStop {
			attrs = append(attrs, slog.String("why", d.Explain()))
		}
	}
	switch {
	case ev.Err == nil:
	case kinds[ev.Kind].scope != ofMessage:
		attrs = append(attrs, slog.String("error", secret.MaskURLs(ev.Err.Error())))
	default:
		cause := r.causeOf(ev.Err)
		attrs = append(attrs, slog.String("error", cause.Reason))
		if cause.Stack != "" {
			attrs = append(attrs, slog.String("stack", cause.Stack))
		}
	}
	return attrs
}

func (r *reporter) openWindow() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.timer == nil && !r.closed {
		r.timer = time.AfterFunc(floodWindow, func() { r.sumUp(false) })
	}
}

// sumUp ends the window, and logs how many lines it left out.
func (r *reporter) sumUp(last bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.timer != nil {
		r.timer.Stop()
	}
	r.timer, r.closed = nil, r.closed || last
	for kind := range r.floods {
		for action := range r.floods[kind] {
			if n := r.floods[kind][action].lines.Swap(0); n > floodLines {
				line, level := describe(EventKind(kind), errorpolicy.Action(action))
				r.log.LogAttrs(r.ctx, level, "more of the same", slog.String("line", line), slog.Int64("count", n-floodLines))
			}
		}
	}
}
