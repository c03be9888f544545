// Package identity tells which message is which, and counts the attempts at one.
package identity

import (
	"fmt"
	"strconv"

	"github.com/mulligan/mulligan/broker"
)

// Of returns a string that stays the same for a message across retries, moves,
// redrives and restarts: a handler's idempotency key.
//
// On a broker with a log it is "topic/partition/offset@time" of the message's
// origin, with its timestamp in Unix milliseconds, which keeps a topic made anew
// from repeating the identities of the old one. An id header is not used there,
// because handlers copy headers onto new messages.
//
// On other brokers it is the id that the producer gave: the x-message-id header, or
// else the consumer's MessageIDHeader. A message with no id gets one when it is
// delivered, which no other message has, and keeps it through retries and moves. If
// the broker delivers it again before its first move, it gets another: nothing tells a
// redelivery from a second message with the same bytes. The result is never empty.
func Of(m broker.Message) string { return FromHeader(m, broker.HeaderMessageID) }

// FromHeader is [Of] for messages whose id header has another name.
func FromHeader(m broker.Message, header string) string {
	var buf [96]byte
	return string(Append(buf[:0], m, header))
}

// Append appends what [FromHeader] returns to dst.
func Append(dst []byte, m broker.Message, header string) []byte {
	origin := m.Origin()
	if origin.Partition == broker.NoPartition {
		return appendID(dst, &m, header)
	}
	dst = append(dst, origin.Topic...)
	dst = strconv.AppendInt(append(dst, '/'), int64(origin.Partition), 10)
	dst = strconv.AppendInt(append(dst, '/'), origin.Offset, 10)
	if t := m.OriginTime(); !t.IsZero() {
		dst = strconv.AppendInt(append(dst, '@'), t.UnixMilli(), 10)
	}
	return dst
}

func appendID(dst []byte, m *broker.Message, header string) []byte {
	naming := m.Naming()
	for _, key := range [...]string{header, naming.Header} {
		if id, _ := m.Headers.Lookup(key); len(id) > 0 && key != "" {
			return append(dst, id...)
		}
	}
	if dst = append(dst, naming.Prefix...); naming.Prefix == "" { // it was built by hand
		dst = fmt.Appendf(dst, "%s/%016x@%d", m.Topic, m.Checksum(), m.Time.UnixMicro())
	}
	return strconv.AppendInt(append(dst, '-'), m.Offset, 10)
}
