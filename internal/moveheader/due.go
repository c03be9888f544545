package moveheader

import (
	"time"

	"github.com/mulligan/mulligan/broker"
)

// A retry copy's times are by its writer's clock, which may differ from the
// reader's. The time from its failure to its due time does not depend on that.

// LimitWait returns how long the retry copy m is to wait, if it is first read now
// and its due time is left away. That is never longer than the wait that its
// writer chose. ahead is how far the writer's clock is at least ahead of ours.
func LimitWait(m *broker.Message, due time.Time, left time.Duration) (wait, ahead time.Duration) {
	failed := timeOf(m, broker.HeaderFailureTime)
	if chosen := max(0, due.Sub(failed)); !failed.IsZero() && left > chosen {
		return chosen, left - chosen
	}
	return left, 0
}

// WithDue returns the retry copy m with its times on our clock, on which it is
// due at this time.
func WithDue(m broker.Message, due time.Time) broker.Message {
	shift := due.Sub(AddressOf(&m).Due)
	if shift.Abs() < time.Millisecond {
		return m
	}
	for _, key := range []string{broker.HeaderFailureTime, broker.HeaderRetryAt} {
		if t := timeOf(&m, key); !t.IsZero() {
			m.Headers = m.Headers.With(key, t.Add(shift).UTC().AppendFormat(nil, time.RFC3339Nano))
		}
	}
	return m
}
