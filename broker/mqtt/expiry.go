package mqtt

import (
	"time"

	"github.com/mulligan/mulligan/broker"
)

// HeaderExpiresAt is when a message that came with a Message Expiry Interval expires,
// in RFC 3339: the time of its delivery plus the seconds that were left. Copies keep
// the header. It sets no property on a write, so no copy expires at the broker.
const HeaderExpiresAt = "message-expires-at"

// ExpiresAt returns when m expires, and false if it never does. A message that has
// expired is still handled and retried; what to do with it is up to the handler.
func ExpiresAt(m broker.Message) (time.Time, bool) {
	at, err := time.Parse(time.RFC3339, m.Headers.Get(HeaderExpiresAt))
	return at, err == nil
}

// setExpiry keeps an earlier time that m has. A broker may give every message an
// interval, and a copy must not gain time by that.
func setExpiry(m *broker.Message, secondsLeft uint32) {
	at := time.Now().Add(time.Duration(secondsLeft) * time.Second)
	if earlier, ok := ExpiresAt(*m); !ok || at.Before(earlier) {
		m.Headers = m.Headers.With(HeaderExpiresAt, at.UTC().AppendFormat(nil, "2006-01-02T15:04:05.000Z"))
	}
}
