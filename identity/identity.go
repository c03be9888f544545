// Package identity tells which message is which, and counts the attempts at one.
package identity

import (
	"strconv"

	"github.com/mulligan/mulligan/broker"
)

// Of returns a string that stays the same for a message across retries, moves,
// redrives and restarts: a handler's idempotency key.
//
// On a broker with a log it is "topic/partition/offset@time" of the message's
// origin, with its timestamp in Unix milliseconds, which keeps a topic made anew
// from repeating the identities of the old one. An id header is not used there,
// because handlers copy headers onto new messages. On other brokers it is the
// x-message-id header, or "" if there is none.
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
		id, _ := m.Headers.Lookup(header)
		return append(dst, id...)
	}
	dst = append(dst, origin.Topic...)
	dst = strconv.AppendInt(append(dst, '/'), int64(origin.Partition), 10)
	dst = strconv.AppendInt(append(dst, '/'), origin.Offset, 10)
	if t := m.OriginTime(); !t.IsZero() {
		dst = strconv.AppendInt(append(dst, '@'), t.UnixMilli(), 10)
	}
	return dst
}
