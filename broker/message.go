package broker

import (
	"strconv"
	"time"
	"unsafe"
)

// NoPartition is the partition of a message whose broker keeps no log. Its
// offset orders it within one session and does not identify it.
const NoPartition = -1

// Message is one record. Its bytes are read-only, and stay valid for as long as
// they are kept. They share a buffer with the messages fetched alongside, so
// [Message.Clone] what you keep for long.
type Message struct {
	Topic     string
	Partition int
	Offset    int64

	// Key and Value are nil when absent, which differs from empty. A nil Value
	// is a tombstone.
	Key, Value []byte

	Headers Headers
	Time    time.Time

	// Redelivered is set by a broker with no offsets if it may have delivered the
	// message before. HiveMQ does not set it in a shared subscription.
	Redelivered bool

	checked bool // its move headers matched its key and value when an attempt began
	attempt int32
	native  Native
	naming  *Naming
}

// Naming is how a consumer identifies the messages of one claim, on a broker that keeps
// no log. Package identity reads it.
type Naming struct {
	Header string // that holds the producer's id
	Prefix string // of the id of a message with none; no other claim or session has it
}

// Naming returns the zero value for a message that did not come from such a consumer.
func (m Message) Naming() Naming {
	if m.naming == nil {
		return Naming{}
	}
	return *m.naming
}

// WithNaming returns m with n attached.
func (m Message) WithNaming(n *Naming) Message {
	m.naming = n
	return m
}

// Native is what one kind of broker knows of a message beyond its fields, such
// as the types of its headers. It goes with a moved copy, and is read-only.
type Native interface {
	// System is that of the brokers which understand it.
	System() string
}

// Native returns what the message's broker attached to it, or nil.
func (m Message) Native() Native { return m.native }

// WithNative returns m with n attached.
func (m Message) WithNative(n Native) Message {
	m.native = n
	return m
}

// Position is a place in a broker's log.
type Position struct {
	Topic     string
	Partition int
	Offset    int64
}

// String returns "topic/partition/offset".
func (p Position) String() string {
	return p.Topic + "/" + strconv.Itoa(p.Partition) + "/" + strconv.FormatInt(p.Offset, 10)
}

// Position returns where this record stands. For a moved copy, see also
// [Message.Origin].
func (m Message) Position() Position {
	return Position{m.Topic, m.Partition, m.Offset}
}

// Size returns the bytes in the key, the value and the headers.
func (m Message) Size() int {
	n := len(m.Key) + len(m.Value)
	for _, h := range m.Headers {
		n += len(h.Key) + len(h.Value)
	}
	return n
}

// Clone returns a copy that shares no memory with m and may be written to. Nil
// and empty stay distinct.
func (m Message) Clone() Message {
	buf := make([]byte, 0, m.Size())
	keep := func(b []byte) []byte {
		if b == nil {
			return nil
		}
		start := len(buf)
		buf = append(buf, b...)
		return buf[start:len(buf):len(buf)]
	}
	m.Key, m.Value = keep(m.Key), keep(m.Value)
	if m.Headers != nil {
		headers := make(Headers, len(m.Headers))
		for i, h := range m.Headers {
			// Nothing can write to the key: each slice of buf ends at its own part.
			buf = append(buf, h.Key...)
			key := buf[len(buf)-len(h.Key):]
			headers[i] = Header{unsafe.String(unsafe.SliceData(key), len(key)), keep(h.Value)}
		}
		m.Headers = headers
	}
	return m
}
