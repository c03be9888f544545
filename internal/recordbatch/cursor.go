package recordbatch

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"time"
	"unsafe"

	"github.com/mulligan/mulligan/broker"
)

var errMalformed = errors.New("it is malformed")

// run is the unread records of one batch.
type run struct {
	data       []byte
	base, last int64
	time       int64
	count      int32
	headers    int // of all its records
	sameTime   bool
}

// headerBytes is what a decoded header takes. On the wire it may take 2.
const headerBytes = int(unsafe.Sizeof(broker.Header{}))

// weight is the memory that records of this size take once they are decoded.
func weight(size, headers int) int64 { return int64(size) + int64(headers)*int64(headerBytes) }

// survey counts r's headers, and reports whether it has just the records that it
// claims, in order. One beyond its count, or at an offset that has passed, would
// never be delivered.
func (r *run) survey() bool {
	data, previous := r.data, int64(-1)
	for range r.count {
		length, at := varint(data, 0)
		if length < 0 || length > int64(len(data)-at) {
			return false
		}
		record := data[at : at+int(length)]
		data = data[at+int(length):]
		_, at = varint(record, 1)
		delta, at := varint(record, at)
		_, at = field(record, at)
		_, at = field(record, at)
		count, at := varint(record, at)
		if count < 0 || count > int64(len(record)-at)/2 || delta <= previous {
			return false
		}
		r.headers, previous = r.headers+int(count), delta
	}
	return len(data) == 0
}

// slabHeaders is how many headers one allocation serves.
const slabHeaders = 512

// Cursor is a [broker.Cursor] whose messages point into the fetched bytes. It
// never reuses memory, since a handler may keep a message.
type Cursor struct {
	topic     string
	partition int
	from      int64 // a batch may begin before the offset that was asked for
	runs      []run
	left      int // records
	headers   int // of those records
	slab      []broker.Header
}

func (c *Cursor) add(r run) {
	c.runs = append(c.runs, r)
	c.left += int(r.count)
	c.headers += r.headers
}

// overhead is the memory beyond the records and their headers.
func (c *Cursor) overhead() int {
	return int(unsafe.Sizeof(*c)) + cap(c.runs)*int(unsafe.Sizeof(run{}))
}

// Next implements [broker.Cursor].
func (c *Cursor) Next(m *broker.Message) (bool, error) {
	for len(c.runs) > 0 {
		r := &c.runs[0]
		ok := c.read(r, m)
		if !ok {
			c.runs = nil
			return false, fmt.Errorf("record batch at %s/%d/%d: %w", c.topic, c.partition, r.base, errMalformed)
		}
		c.left--
		if r.count--; r.count == 0 {
			c.runs = c.runs[1:]
		}
		if m.Offset >= c.from {
			c.from = m.Offset + 1
			return true, nil
		}
	}
	return false, nil
}

func (c *Cursor) read(r *run, m *broker.Message) bool {
	length, at := varint(r.data, 0)
	if length < 0 || length > int64(len(r.data)-at) {
		return false
	}
	record := r.data[at : at+int(length)]
	r.data = r.data[at+int(length):]

	timeDelta, at := varint(record, 1) // after the unused attributes
	offsetDelta, at := varint(record, at)
	key, at := field(record, at)
	value, at := field(record, at)
	count, at := varint(record, at)
	if count < 0 || count > int64(len(record)-at)/2 || at > len(record) || offsetDelta < 0 || offsetDelta > r.last-r.base {
		return false
	}

	var headers broker.Headers
	if n := int(count); n > 0 {
		if n > len(c.slab) {
			c.slab = make([]broker.Header, max(n, min(c.headers, slabHeaders)))
		}
		c.headers -= n
		headers, c.slab = c.slab[:n:n], c.slab[n:]
		for i := range headers {
			var name []byte
			name, at = field(record, at)
			// Safe, because nothing writes to fetched bytes.
			headers[i].Key = unsafe.String(unsafe.SliceData(name), len(name))
			headers[i].Value, at = field(record, at)
		}
	}

	m.Topic, m.Partition, m.Offset = c.topic, c.partition, r.base+offsetDelta
	m.Key, m.Value, m.Headers, m.Time = key, value, headers, time.Time{}
	if r.sameTime {
		timeDelta = 0
	}
	if ms := r.time + timeDelta; ms >= 0 {
		m.Time = time.UnixMilli(ms)
	}
	return at <= len(record)
}

// overrun is the index that varint and field return on bad input. It is past
// any buffer, so it passes through later calls and is checked once.
const overrun = math.MaxInt32

func varint(b []byte, at int) (value int64, next int) {
	if at >= len(b) {
		return 0, overrun
	}
	u := uint64(b[at])
	switch {
	case u < 0x80:
		at++
	case at+1 < len(b) && b[at+1] < 0x80:
		u = u&0x7f | uint64(b[at+1])<<7
		at += 2
	default:
		var n int
		if u, n = binary.Uvarint(b[at:]); n <= 0 || n > binary.MaxVarintLen32 && b[at+n-1] == 0 { // padded past any length's size
			return 0, overrun
		}
		at += n
	}
	return int64(u>>1) ^ -int64(u&1), at
}

// field reads bytes with a length before them. A length of -1 is nil.
func field(b []byte, at int) (value []byte, next int) {
	n, at := varint(b, at)
	if n == -1 {
		return nil, at
	}
	if n < 0 || n > int64(len(b)-at) {
		return nil, overrun
	}
	end := at + int(n)
	return b[at:end:end], end
}
