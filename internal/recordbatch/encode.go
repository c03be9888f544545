package recordbatch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math"
	"time"

	"github.com/segmentio/kafka-go/compress"

	"github.com/mulligan/mulligan/broker"
)

// RecordOverhead is the most that a batch adds to each body.
const RecordOverhead = 12

// AppendBody appends the part of m's record that does not depend on its place
// in a batch: key, value and headers.
func AppendBody(dst []byte, m *broker.Message) []byte {
	dst = appendField(appendField(dst, m.Key), m.Value)
	dst = binary.AppendVarint(dst, int64(len(m.Headers)))
	for _, h := range m.Headers {
		dst = append(binary.AppendVarint(dst, int64(len(h.Key))), h.Key...)
		dst = appendField(dst, h.Value)
	}
	return dst
}

func appendField(dst, b []byte) []byte {
	if b == nil {
		return binary.AppendVarint(dst, -1)
	}
	return append(binary.AppendVarint(dst, int64(len(b))), b...)
}

// Append appends a batch of one or more bodies, all stamped now.
func Append(dst []byte, bodies [][]byte, now time.Time, codec compress.Compression) ([]byte, error) {
	start := len(dst)
	dst = append(dst, make([]byte, headerSize)...)
	for i, body := range bodies {
		var prefix [RecordOverhead]byte // attributes and time delta, both 0, then the offset delta
		n := 2 + binary.PutVarint(prefix[2:], int64(i))
		dst = binary.AppendVarint(dst, int64(n+len(body)))
		dst = append(append(dst, prefix[:n]...), body...)
	}
	if codec != compress.None {
		buf := scratch.Get().(*bytes.Buffer)
		defer scratch.Put(buf)
		buf.Reset()
		w := codec.Codec().NewWriter(buf)
		_, err := w.Write(dst[start+headerSize:])
		if err = errors.Join(err, w.Close()); err != nil {
			return nil, err
		}
		dst = append(dst[:start+headerSize], buf.Bytes()...)
	}

	batch := dst[start:]
	be.PutUint32(batch[atLength:], uint32(len(batch)-atLeaderEpoch))
	be.PutUint32(batch[atLeaderEpoch:], math.MaxUint32)
	batch[atMagic] = 2
	be.PutUint16(batch[atAttributes:], uint16(codec))
	be.PutUint32(batch[atLastDelta:], uint32(len(bodies)-1))
	be.PutUint64(batch[atFirstTimestamp:], uint64(now.UnixMilli()))
	be.PutUint64(batch[atMaxTimestamp:], uint64(now.UnixMilli()))
	for i := atProducerID; i < atCount; i++ {
		batch[i] = 0xff // no producer id, epoch or sequence
	}
	be.PutUint32(batch[atCount:], uint32(len(bodies)))
	be.PutUint32(batch[atCRC:], crc32.Checksum(batch[atAttributes:], castagnoli))
	return dst, nil
}
