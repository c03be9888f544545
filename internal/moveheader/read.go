// Package moveheader writes and reads the headers of a moved copy, format 1.
// docs/headers.md describes them.
package moveheader

import (
	"strconv"
	"strings"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/identity"
)

// Address says whom a copy is for, and when.
type Address struct {
	Group string
	Route string    // a source topic of the route that moved it
	Due   time.Time // zero unless the move had RetryAfter
}

// MayBeAddressed reports whether m has an address, which counts if m.Moved().
func MayBeAddressed(m *broker.Message) bool {
	group, _ := m.Headers.Lookup(broker.HeaderRetryGroup)
	return len(group) > 0
}

// MayBeMoved reports whether m has move headers, full or short. It is quicker
// than m.Moved(), which says whether they count.
func MayBeMoved(m *broker.Message) bool {
	for i := range m.Headers {
		if key := m.Headers[i].Key; key == broker.HeaderMovedTo || key == broker.HeaderMovedShort {
			return true
		}
	}
	return false
}

// AddressOf returns the address in m's headers. A damaged due time is long past.
func AddressOf(m *broker.Message) Address {
	a := Address{Group: m.Headers.Get(broker.HeaderRetryGroup), Route: m.Headers.Get(broker.HeaderRetryRoute)}
	if a.Route == "" {
		a.Route = m.Headers.Get(broker.HeaderSourceTopic)
	}
	if a.Due = timeOf(m, broker.HeaderRetryAt); a.Due.IsZero() {
		if _, damaged := m.Headers.Lookup(broker.HeaderRetryAt); damaged {
			a.Due = time.Unix(0, 0)
		}
	}
	return a
}

// Attempts returns what earlier hops counted for m. counts must be zero, with
// one element for each step, and becomes Steps. It stays zero unless the chain
// with this fingerprint did the counting and every count parses.
func Attempts(m *broker.Message, fingerprint string, counts []int) identity.Attempts {
	a := identity.Attempts{Steps: counts}
	if !m.Moved() {
		return a
	}
	a.Failures = m.Attempt() - 1
	a.First = timeOf(m, broker.HeaderFirstFailureTime)

	list, ours := strings.CutPrefix(m.Headers.Get(broker.HeaderPolicyAttempts), fingerprint+":")
	if !ours || strings.Count(list, ",") != len(counts)-1 {
		return a
	}
	for i, text := range strings.Split(list, ",") {
		n, err := strconv.ParseUint(text, 10, 30)
		if err != nil {
			clear(counts)
			break
		}
		counts[i] = int(n)
	}
	return a
}

// timeOf returns the zero time for a header that is missing or damaged.
func timeOf(m *broker.Message, key string) time.Time {
	value, ok := m.Headers.Lookup(key)
	if !ok {
		return time.Time{}
	}
	var t time.Time
	if t.UnmarshalText(value) != nil {
		return time.Time{}
	}
	return t
}
