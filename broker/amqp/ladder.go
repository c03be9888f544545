package amqp

import (
	"fmt"
	"strconv"
	"strings"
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

// prepareLadder declares the rungs that d's waits can reach.
func (b *Broker) prepareLadder(c *conn, d broker.Destination) error {
	if !d.Retry {
		return nil
	}
	longest := highestRung
	if d.Wait > 0 { // else it is unknown
		longest = rungFor(d.Wait, highestRung)
	}
	for rung := lowestRung; rung <= longest; rung *= rungFactor {
		name := rungName(d.Topic, rung)
		err := c.declare(name, amqp091.Table{
			amqp091.QueueTypeArg:        amqp091.QueueTypeQuorum,
			amqp091.QueueMessageTTLArg:  rung.Milliseconds(),
			"x-dead-letter-exchange":    "",
			"x-dead-letter-routing-key": d.Topic,
			// Without these two, a message may be lost on its way to the retry queue.
			"x-dead-letter-strategy": "at-least-once",
			amqp091.QueueOverflowArg: amqp091.QueueOverflowRejectPublish,
		})
		if code(err) == amqp091.AccessRefused {
			if _, missing := c.ready(name); missing == nil { // someone with the right has made it
				continue
			}
		}
		if err != nil {
			return fmt.Errorf("RetryAfter needs wait queues for %q: %w", d.Topic, err)
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.longest[d.Topic] = max(b.longest[d.Topic], longest)
	return nil
}

// parking returns the rung where m is to wait, or "" if it belongs in its topic.
func (b *Broker) parking(m *broker.Message) string {
	if !moveheader.MayBeAddressed(m) || !m.Moved() {
		return ""
	}
	b.mu.Lock()
	longest := b.longest[m.Topic]
	b.mu.Unlock()
	if rung := rungFor(time.Until(moveheader.AddressOf(m).Due), longest); rung > 0 {
		return rungName(m.Topic, rung)
	}
	return ""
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
