package recordbatch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math"
	"math/bits"
	"time"

	"github.com/segmentio/kafka-go/compress"

	"github.com/mulligan/mulligan/broker"
)

// Builder encodes messages straight into a batch. The zero value is empty.
type Builder struct {
	data   []byte // the header's room, then the records
	bodies []span // of each record: the key, value and headers
}

type span struct{ from, to, headers int }

// Len returns the number of records.
func (b *Builder) Len() int { return len(b.bodies) }

// Size returns the bytes of the batch, uncompressed.
func (b *Builder) Size() int { return len(b.data) }

// Weight returns what a reader holds against [Limits].Batch.
func (b *Builder) Weight() int64 {
	headers := 0
	for _, body := range b.bodies {
		headers += body.headers
	}
	return weight(len(b.data)-headerSize, headers)
}

// Reset empties b, with room for size bytes.
func (b *Builder) Reset(size int) {
	if cap(b.data) < size {
		b.data = Uncleared(size)
	}
	b.data, b.bodies = b.data[:0], b.bodies[:0]
}

// Add appends a record with m's key, value and headers.
func (b *Builder) Add(m *broker.Message) {
	size := fieldSize(len(m.Key)) + fieldSize(len(m.Value)) + varintSize(len(m.Headers))
	for i := range m.Headers {
		size += fieldSize(len(m.Headers[i].Key)) + fieldSize(len(m.Headers[i].Value))
	}
	data := appendField(appendField(b.begin(size, len(m.Headers)), m.Key), m.Value)
	data = appendVarint(data, len(m.Headers))
	for i := range m.Headers {
		h := &m.Headers[i]
		data = appendField(append(appendVarint(data, len(h.Key)), h.Key...), h.Value)
	}
	b.data = data
}

// First returns the first record, which points into b.
func (b *Builder) First(topic string) broker.Message {
	var m broker.Message
	(&Cursor{topic: topic, left: 1}).read(&run{data: b.data[headerSize:], time: -1}, &m)
	return m
}

// Slice returns a batch of b's records in [from, to).
func (b *Builder) Slice(from, to int) *Builder {
	part := new(Builder)
	for _, body := range b.bodies[from:to] {
		part.data = append(part.begin(body.to-body.from, body.headers), b.data[body.from:body.to]...)
	}
	return part
}

// begin returns the data with the start of a record whose body has size bytes.
func (b *Builder) begin(size, headers int) []byte {
	data, delta := b.data, len(b.bodies)
	if delta == 0 {
		data = append(data, make([]byte, headerSize)...)
	}
	data = appendVarint(data, 2+varintSize(delta)+size)
	data = appendVarint(append(data, 0, 0), delta) // after the attributes and the time delta
	b.bodies = append(b.bodies, span{len(data), len(data) + size, headers})
	return data
}

// varintSize is that of a length n, and also of the -1 that stands for nil.
func varintSize(n int) int { return (bits.Len(uint(n)<<1|1) + 6) / 7 }

func fieldSize(n int) int { return varintSize(n) + n }

func appendVarint(dst []byte, n int) []byte {
	if uint(n) < 64 {
		return append(dst, byte(n<<1))
	}
	return binary.AppendVarint(dst, int64(n))
}

func appendField(dst, b []byte) []byte {
	if b == nil {
		return append(dst, 1) // -1
	}
	return append(appendVarint(dst, len(b)), b...)
}

// Seal returns the batch of b's one or more records, all stamped now. It is
// valid until b is next used.
func (b *Builder) Seal(now time.Time, codec compress.Compression) ([]byte, error) {
	batch := b.data
	if codec != compress.None {
		buf := bytes.NewBuffer(make([]byte, headerSize, headerSize+len(batch)/2))
		w := codec.Codec().NewWriter(buf)
		_, err := w.Write(batch[headerSize:])
		if err = errors.Join(err, w.Close()); err != nil {
			return nil, err
		}
		batch = buf.Bytes()
	}
	be.PutUint32(batch[atLength:], uint32(len(batch)-atLeaderEpoch))
	be.PutUint32(batch[atLeaderEpoch:], math.MaxUint32)
	batch[atMagic] = 2
	be.PutUint16(batch[atAttributes:], uint16(codec))
	be.PutUint32(batch[atLastDelta:], uint32(b.Len()-1))
	be.PutUint64(batch[atFirstTimestamp:], uint64(now.UnixMilli()))
	be.PutUint64(batch[atMaxTimestamp:], uint64(now.UnixMilli()))
	for i := atProducerID; i < atCount; i++ {
		batch[i] = 0xff // no producer id, epoch or sequence
	}
	be.PutUint32(batch[atCount:], uint32(b.Len()))
	be.PutUint32(batch[atCRC:], crc32.Checksum(batch[atAttributes:], castagnoli))
	return batch, nil
}
