package broker

import (
	"encoding/binary"
	"encoding/hex"
	"hash/crc32"
	"math"
	"strconv"
	"time"

	"github.com/mulligan/mulligan/internal/shortheader"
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
	_, moved := m.history()
	return moved
}

// history reports whether m is a moved copy. short is nil unless it has the short
// header in place of the move headers.
func (m *Message) history() (short *shortheader.Fields, moved bool) {
	if to, ok := m.Headers.Lookup(HeaderMovedTo); ok && string(to) == m.Topic && (m.checked || m.checksumMatches()) {
		return nil, true
	}
	if value, ok := m.Headers.Lookup(HeaderMovedShort); ok {
		if fields, ok := shortheader.Parse(value, m.Topic, m.Checksum()); ok {
			return &fields, true
		}
	}
	return nil, false
}

func (m *Message) checksumMatches() bool {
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
	origin, _, _ := m.origin()
	return origin
}

// OriginTime returns the message's timestamp at its origin.
func (m Message) OriginTime() time.Time {
	// A missing or damaged time is the zero time, the same on every hop.
	switch _, short, moved := m.origin(); {
	case !moved:
		return m.Time
	case short != nil:
		return short.Time()
	}
	t, _ := time.Parse(time.RFC3339Nano, m.Headers.Get(HeaderSourceTimestamp))
	return t
}

func (m *Message) origin() (origin Position, short *shortheader.Fields, moved bool) {
	if short, moved = m.history(); short != nil {
		origin, moved = parsePosition(short.Topic, short.Partition, short.Offset)
	} else if moved {
		origin, moved = parsePosition(m.Headers.Get(HeaderSourceTopic), m.Headers.Get(HeaderSourcePartition), m.Headers.Get(HeaderSourceOffset))
	}
	if !moved {
		return m.Position(), nil, false
	}
	return origin, short, true
}

func parsePosition(topic, partition, offset string) (Position, bool) {
	p, errPartition := strconv.ParseInt(partition, 10, 32)
	o, errOffset := strconv.ParseInt(offset, 10, 64)
	return Position{topic, int(p), o}, topic != "" && errPartition == nil && errOffset == nil && p >= NoPartition && o >= 0
}

// Attempt returns the number of this attempt at the message, from 1, with the
// failures of earlier hops included.
func (m Message) Attempt() int {
	if m.attempt > 0 {
		return int(m.attempt)
	}
	short, moved := m.history()
	if !moved {
		return 1
	}
	count := m.Headers.Get(HeaderFailedAttempts)
	if short != nil {
		count = short.Attempts
	}
	failed, err := strconv.ParseUint(count, 10, 30)
	if err != nil {
		return 1
	}
	return int(failed) + 1
}

// WithAttempt returns m as its nth attempt. A moved copy then keeps its origin
// even if a handler writes to its key or value. An n of 0 undoes both.
func (m Message) WithAttempt(n int) Message {
	m.attempt, m.checked = int32(min(n, math.MaxInt32)), n > 0 && (m.checked || m.checksumMatches())
	return m
}
