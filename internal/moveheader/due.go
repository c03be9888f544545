package moveheader

import (
	"fmt"
	"time"

	"github.com/mulligan/mulligan/broker"
)

// A retry copy's times are by its writer's clock, which may differ from the
// reader's. The time from its failure to its due time does not depend on that.

// The differences between clocks that are worth reporting. A clock that is behind
// looks the same as a slow write, so it gets more room.
const (
	skewAhead  = 5 * time.Second
	skewBehind = time.Minute
)

// Wait returns how long the retry copy m, whose header says due, is to wait if it is
// first read now. That is never longer than the wait that its writer chose. If m is known to have been
// written after notBefore, a clock that is far behind is allowed for too.
//
// skew is not nil if the writer's clock is far from ours.
func Wait(m *broker.Message, due, now, notBefore time.Time) (wait time.Duration, skew error) {
	const report = "the clock of the member that wrote %v is at least %v %s this member's; synchronise the clocks"
	wait = due.Sub(now)
	if behind := notBefore.Sub(m.Time); !m.Time.IsZero() && behind >= skewBehind {
		wait, skew = due.Add(behind).Sub(now), fmt.Errorf(report, m.Position(), behind.Round(time.Second), "behind")
	}
	if wait <= 0 {
		return wait, skew
	}
	failed := timeOf(m, broker.HeaderFailureTime)
	if chosen := max(0, due.Sub(failed)); !failed.IsZero() && wait > chosen {
		if skew == nil && wait-chosen >= skewAhead {
			skew = fmt.Errorf(report, m.Position(), (wait - chosen).Round(time.Second), "ahead of")
		}
		wait = chosen
	}
	return wait, skew
}

// WithDue returns the retry copy m with its times on our clock, on which it is due at
// this time. Its failure is no later than now, or [Wait] would shorten what is left.
func WithDue(m broker.Message, due, now time.Time) broker.Message {
	shift := due.Sub(AddressOf(&m).Due)
	if shift.Abs() < time.Millisecond {
		return m
	}
	set := func(key string, t time.Time) {
		m.Headers = m.Headers.With(key, t.UTC().AppendFormat(nil, time.RFC3339Nano))
	}
	if failed := timeOf(&m, broker.HeaderFailureTime); !failed.IsZero() {
		set(broker.HeaderFailureTime, failed.Add(min(shift, now.Sub(failed))))
	}
	set(broker.HeaderRetryAt, due)
	return m
}
