// Package record notes what one consumer does at its boundaries, for package
// history to check. Give the consumer [Recorder.Broker], [Recorder.Handler] or
// [Recorder.BatchHandler], [Recorder.Observe], and [Notification] as its hooks.
// A filter, hook or Transform that can fail goes through [Recorder.Filter] or
// [Recorder.Hook].
package record

import (
	"bytes"
	"hash/crc32"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/internal/history"
)

// Recorder serves one consumer, through all its runs.
type Recorder struct {
	log    *history.Log
	member string
	calls  atomic.Int64
	silent atomic.Bool

	mu      sync.Mutex
	tenures int
}

// New returns a recorder. No other in the history may have the member's name, not
// even that of the same program before a restart.
func New(log *history.Log, member string) *Recorder { return &Recorder{log: log, member: member} }

// Silence notes nothing more, as if the process had died.
func (r *Recorder) Silence() { r.silent.Store(true) }

// Note adds events of the member, such as history.Paused.
func (r *Recorder) Note(events ...history.Event) {
	if r.silent.Load() || len(events) == 0 {
		return
	}
	for i := range events {
		events[i].Member = r.member
	}
	r.log.Add(events...)
}

// ID returns the number that a message's value begins with, up to a space or the
// end, or -1.
func ID(m broker.Message) int {
	digits, _, _ := bytes.Cut(m.Value, []byte(" "))
	id, err := strconv.Atoi(string(digits))
	if err != nil {
		return -1
	}
	return id
}

// tag names a delivery. It rides on the message as its Native, and so comes back
// with each call, event and copy.
type tag struct {
	tenure, id   int
	offset       int64
	notification bool
	native       broker.Native // the broker's own
}

func (*tag) System() string { return "history" }

func tagOf(m broker.Message) *tag {
	if t, ok := m.Native().(*tag); ok {
		return t
	}
	return &tag{id: ID(m)}
}

func (t *tag) event(kind history.Kind) history.Event {
	return history.Event{Kind: kind, Tenure: t.tenure, Offset: t.offset, ID: t.id}
}

// Observe is the consumer's Observer.
func (r *Recorder) Observe(ev consumer.Event) {
	var kind history.Kind
	switch ev.Kind {
	case consumer.Failed:
		kind = history.Decided
		r.noteIfCondemned(ev.Message, ev.Err)
	case consumer.Excused:
		kind = history.Excused
	case consumer.Released:
		kind = history.Released
	case consumer.Escalated:
		kind = history.Escalated
	case consumer.WriteRefused:
		kind = history.BlockedByWrite
	case consumer.HookFailed:
		if kind = history.BlockedByHook; ChainCrashed(ev) {
			kind = history.ChainCrashed
		}
	default:
		return
	}
	noted := tagOf(ev.Message).event(kind)
	if ev.Decision.Step != nil {
		noted.Step = ev.Decision.Number
	}
	noted.Topic = ev.Topic
	r.Note(noted)
}

// recordOf reads the headers as docs/headers.md describes them.
func recordOf(m *broker.Message, group string) history.Record {
	var rec history.Record
	if m.Key != nil {
		rec.Key = 1<<63 | uint64(crc32.ChecksumIEEE(m.Key)) | uint64(len(m.Key))<<32
	}
	if short := m.Headers.Get(broker.HeaderMovedShort); short != "" && m.Moved() {
		const attemptsField = 6
		rec.Failures, _ = strconv.Atoi(strings.Split(short, ",")[attemptsField])
		rec.Counts = "dropped"
		return rec
	}
	if m.Headers.Get(broker.HeaderMovedTo) != m.Topic {
		return rec
	}
	rec.Failures, _ = strconv.Atoi(m.Headers.Get(broker.HeaderFailedAttempts))
	_, rec.Counts, _ = strings.Cut(m.Headers.Get(broker.HeaderPolicyAttempts), ":")
	if due, err := time.Parse(time.RFC3339Nano, m.Headers.Get(broker.HeaderRetryAt)); err == nil {
		rec.Due = due.UnixNano()
	}
	addressee := m.Headers.Get(broker.HeaderRetryGroup)
	rec.Foreign = group != "" && addressee != "" && addressee != group
	return rec
}

func text(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
