package amqp

import (
	"strconv"
	"strings"
	"sync"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/moveheader"
)

// A copy that is not due waits on a ladder of queues with no consumer. Each rung
// keeps all its messages equally long, so none is held up by the one before it,
// and then hands them to the retry queue. There the copy is parked again for what
// is left, until that is less than the lowest rung.
const (
	lowestRung  = time.Second
	rungFactor  = 4
	highestRung = 65536 * time.Second

	// overshoot lets a wait of exactly one rung take that rung.
	overshoot = 100 * time.Millisecond

	rungInfix = ".wait."
)

func rungName(retry string, rung time.Duration) string {
	return retry + rungInfix + strconv.Itoa(int(rung.Seconds())) + "s"
}

// isRung reports whether a queue is on the ladder of a retry queue.
func isRung(name, retry string) bool { return strings.HasPrefix(name, retry+rungInfix) }

// rungFor returns the highest rung, up to longest, that fits a wait, or 0.
func rungFor(wait, longest time.Duration) (fits time.Duration) {
	for rung := lowestRung; rung <= longest && rung-overshoot <= wait; rung *= rungFactor {
		fits = rung
	}
	return fits
}

// ladders is the wait queues that copies may be sent to. It is safe for concurrent use.
type ladders struct {
	mu      sync.Mutex
	longest map[string]time.Duration // rung that is declared, by retry queue
	missing map[string]bool          // by the name of the rung
}

func newLadders() *ladders {
	return &ladders{longest: make(map[string]time.Duration), missing: make(map[string]bool)}
}

func (l *ladders) extend(retry string, longest time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.longest[retry] = max(l.longest[retry], longest)
}

// setMissing reports whether that is a change.
func (l *ladders) setMissing(name string, missing bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	changed := l.missing[name] != missing
	l.missing[name] = missing
	return changed
}

func (l *ladders) isMissing(name string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.missing[name]
}

// choose returns the name of the highest rung that fits a wait, or "".
func (l *ladders) choose(retry string, wait time.Duration) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	for rung := rungFor(wait, l.longest[retry]); rung >= lowestRung; rung /= rungFactor {
		if name := rungName(retry, rung); !l.missing[name] {
			return name
		}
	}
	return ""
}

// parking returns the rung where m is to wait, or "" if it belongs in its topic.
func (b *Broker) parking(m *broker.Message) string {
	if !moveheader.MayBeAddressed(m) || !m.Moved() {
		return ""
	}
	return b.ladders.choose(m.Topic, time.Until(moveheader.AddressOf(m).Due))
}

// limitWait puts the times of a retry copy on our clock, in m and in the delivery
// that it came from, if they would have it wait longer than its writer chose. It
// returns an error that tells of a large difference between the clocks.
func limitWait(m *broker.Message, d *amqp091.Delivery) (skew error) {
	if _, retries := m.Headers.Lookup(broker.HeaderRetryAt); !retries || !m.Moved() {
		return nil
	}
	now := time.Now()
	wait, skew := moveheader.Wait(m, moveheader.AddressOf(m).Due, now, time.Time{})
	*m = moveheader.WithDue(*m, now.Add(wait), now)
	for _, key := range []string{broker.HeaderFailureTime, broker.HeaderRetryAt} {
		if value, ok := m.Headers.Lookup(key); ok {
			d.Headers[key] = string(value)
		}
	}
	return skew
}

// readdress gives m to group if it is a copy for another. The engine would pass
// over it, and in a queue nobody else would then see it. The engine still runs it
// only on the route that moved it.
func readdress(m *broker.Message, group string) {
	moveheader.Expand(m, broker.HeaderMessageID)
	if moveheader.MayBeAddressed(m) && m.Headers.Get(broker.HeaderRetryGroup) != group && m.Moved() {
		m.Headers = m.Headers.With(broker.HeaderRetryGroup, []byte(group))
	}
}
