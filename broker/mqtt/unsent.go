package mqtt

import (
	"errors"
	"slices"
	"sync/atomic"

	"github.com/mulligan/mulligan/internal/pace"
)

var errUnsent = errors.New("the broker may have left messages unsent, and sends those only on a new connection")

// unsentWatch looks for signs that a connection has missed messages which its session
// still holds. Mosquitto discards a packet if max_queued_messages others wait for the
// socket, and sends that message again only on the next connection.
type unsentWatch struct {
	burst int // so many redeliveries may have lost their end; zero for no limit

	// after is how many deliveries came before the first that may be missing, or zero.
	after atomic.Int64

	redeliveries int  // owned by the reader
	skipped      bool // owned by the reader
}

// see takes the nth delivery, and whether the broker skipped packet ids before it.
func (u *unsentWatch) see(n int64, redelivered, skipped bool) {
	switch {
	case u.skipped:
	case redelivered:
		if u.redeliveries++; u.burst > 0 && u.redeliveries >= u.burst {
			u.after.Store(n)
		}
	case skipped:
		u.skipped = true
		u.after.Store(n - 1)
	default:
		u.after.Store(0)
	}
}

// awaitsUnsent reports whether the next message in the session's order may be an unsent one.
func (f *feed) awaitsUnsent() bool {
	after := f.unsent.after.Load()
	return after > 0 && f.acked.Load() >= after
}

// reconnectForUnsent ends the link when a feed awaits unsent messages. It waits for a pause
// in the sources, because a session with a long queue drops what is published while it has
// no connection.
func (m *member) reconnectForUnsent(l link) error {
	ctx, sources := l[0].inbox.Context(), l[:len(m.req.Topics)]
	for !slices.ContainsFunc(l, (*feed).awaitsUnsent) {
		if !pace.Sleep(ctx, drainPeriod) {
			return nil
		}
	}
	for {
		_, acked := sources.counts()
		if !pace.Sleep(ctx, quietTime) {
			return nil
		}
		if received, _ := sources.counts(); received == acked {
			return errUnsent
		}
	}
}
