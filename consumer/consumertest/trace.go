package consumertest

import (
	"fmt"
	"strings"
	"time"

	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/internal/secret"
)

// TimedEvent is an event, and when it happened.
type TimedEvent struct {
	consumer.Event
	At time.Duration // since the test began
}

// String is the event's line in a trace, with the credentials in URLs masked.
func (r TimedEvent) String() string {
	line := fmt.Sprintf("%9v %v", r.At.Round(time.Millisecond), r.Kind)
	if r.Message.Topic != "" {
		line += " " + r.Message.Position().String()
	}
	if r.Topic != "" {
		line += " to " + r.Topic
	}
	if r.Err != nil {
		line += fmt.Sprintf(" %q", secret.MaskURLs(fmt.Sprint(r.Err)))
	}
	if r.Kind == consumer.Failed {
		line += fmt.Sprintf(", attempt %d: %s", r.Attempts, r.Decision.Explain())
		if r.Decision.Wait > 0 {
			line += fmt.Sprintf("; wait %v", r.Decision.Wait.Round(time.Millisecond))
		}
	}
	return line
}

func (k *Kit) record(ev consumer.Event) {
	k.mu.Lock()
	k.records = append(k.records, TimedEvent{ev, time.Since(k.start)})
	k.mu.Unlock()
	if ev.Kind == consumer.Committed {
		select {
		case k.news <- struct{}{}:
		default:
		}
	}
}

// Trace returns the events so far, a line each. Of a long run it shows the
// beginning and the end.
func (k *Kit) Trace() string {
	const shown = 25
	records := k.Events()
	var b strings.Builder
	for i, r := range records {
		if i < shown || i >= len(records)-shown {
			fmt.Fprintln(&b, r)
		} else if i == shown {
			fmt.Fprintf(&b, "%9s %d more\n", "…", len(records)-2*shown)
		}
	}
	return b.String()
}
