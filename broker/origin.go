package broker

import (
	"encoding/binary"
	"encoding/hex"
	"hash/crc32"
	"math"
	"strconv"
	"time"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Checksum returns the number that [HeaderMovedChecksum] holds in hexadecimal:
// the CRC-32C of the key in the upper half, and that of the value in the lower.
func (m Message) Checksum() uint64 {
	return uint64(crc32.Checksum(m.Key, castagnoli))<<32 | uint64(crc32.Checksum(m.Value, castagnoli))
}

// Moved reports whether m is a copy that a move wrote to this topic with this
// key and value. Only then do its move headers count: handlers copy headers
// onto new messages, and those have no history.
func (m Message) Moved() bool {
	to, ok := m.Headers.Lookup(HeaderMovedTo)
	if !ok || string(to) != m.Topic {
		return false
	}
	var sum [8]byte
	digits, _ := m.Headers.Lookup(HeaderMovedChecksum)
	if len(digits) != hex.EncodedLen(len(sum)) {
		return false
	}
	_, err := hex.Decode(sum[:], digits)
	return err == nil && binary.BigEndian.Uint64(sum[:]) == m.Checksum()
}

// Origin returns where the message first stood, before any move.
func (m Message) Origin() Position {
	origin, _ := m.origin()
	return origin
}

// OriginTime returns the message's timestamp at its origin.
func (m Message) OriginTime() time.Time {
	if _, moved := m.origin(); !moved {
		return m.Time
	}
	// A missing or damaged time is the zero time, the same on every hop.
	t, _ := time.Parse(time.RFC3339Nano, m.Headers.Get(HeaderSourceTimestamp))
	return t
}

func (m Message) origin() (origin Position, moved bool) {
	if m.Moved() {
		topic := m.Headers.Get(HeaderSourceTopic)
		partition, errPartition := strconv.ParseInt(m.Headers.Get(HeaderSourcePartition), 10, 32)
		offset, errOffset := strconv.ParseInt(m.Headers.Get(HeaderSourceOffset), 10, 64)
		if topic != "" && errPartition == nil && errOffset == nil && partition >= NoPartition && offset >= 0 {
			return Position{topic, int(partition), offset}, true
		}
	}
	return m.Position(), false
}

// Attempt returns the number of this attempt at the message, from 1, with the
// failures of earlier hops included.
func (m Message) Attempt() int {
	if m.attempt > 0 {
		return int(m.attempt)
	}
	if m.Moved() {
		if failed, err := strconv.ParseUint(m.Headers.Get(HeaderFailedAttempts), 10, 30); err == nil {
			return int(failed) + 1
		}
	}
	return 1
}

// WithAttempt returns m as its nth attempt.
func (m Message) WithAttempt(n int) Message {
	m.attempt = int32(min(n, math.MaxInt32))
	return m
}
