// Package recordbatch reads and writes Kafka's record batches (magic 2).
//
// kafka-go's own decoders deliver aborted records, lose the end of a compacted
// batch, or turn empty values into tombstones, and all of them copy each record.
package recordbatch

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"slices"

	"github.com/segmentio/kafka-go/compress"
)

// Where each field stands in a batch's header.
const (
	atLength         = 8
	atLeaderEpoch    = 12
	atMagic          = 16
	atCRC            = 17
	atAttributes     = 21
	atLastDelta      = 23
	atFirstTimestamp = 27
	atMaxTimestamp   = 35
	atProducerID     = 43
	atCount          = 57
	headerSize       = 61
)

const (
	codecMask     = 0x07
	logAppendTime = 0x08
	transactional = 0x10
	control       = 0x20
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	be         = binary.BigEndian
)

// ErrChecksum is the one decoding error that fetching again may cure.
var ErrChecksum = errors.New("its CRC does not match")

// Aborted is a transaction that a fetch response lists as aborted.
type Aborted struct{ ProducerID, FirstOffset int64 }

// Fetched is one partition's part of a fetch response.
type Fetched struct {
	Topic     string
	Partition int
	Offset    int64 // that was asked for
	Records   []byte
	Aborted   []Aborted
}

// Limits bound the memory that decoding takes.
type Limits struct {
	Batch int // the weight of one batch; a heavier one is an error
	Total int // once this much is expanded, the rest is left for the next fetch

	Cancel <-chan struct{} // ends the wait for a turn to expand
}

// Decoded is what a consumer that reads committed records sees in a [Fetched].
type Decoded struct {
	Cursor *Cursor // nil if there are no messages
	Next   int64   // past every whole batch that was read, with or without messages
	Bytes  int     // retained by the messages

	// The bytes read, those that come of expanding them and of decoding their
	// headers, and those of the largest batch.
	Wire, Expanded, Largest int
}

// Decode checks and expands the whole batches of f, whose Records it keeps. A
// bad batch is an error only if it is the first, so that those before it are
// delivered.
func Decode(f Fetched, limits Limits) (Decoded, error) {
	d := Decoded{Next: f.Offset}
	cursor := &Cursor{topic: f.Topic, partition: f.Partition, from: f.Offset}
	txns := newTransactions(f.Aborted)
	shared := false

	for rest := f.Records; len(rest) > atMagic && d.Expanded <= limits.Total; {
		size := atLeaderEpoch + int(be.Uint32(rest[atLength:]))
		d.Largest = max(d.Largest, size)
		if size > len(rest) {
			break // the broker cut the last batch short
		}
		batch := rest[:size]
		r, err := open(batch, &txns, limits)
		if err != nil {
			if d.Next > f.Offset {
				break
			}
			if errors.Is(err, errTooLarge) {
				err = fmt.Errorf("it expands past %d bytes; raise MaxBatchBytes if that is meant", limits.Batch)
			}
			return Decoded{}, fmt.Errorf("record batch at %s/%d/%d: %w", f.Topic, f.Partition, int64(be.Uint64(rest)), err)
		}
		if r.count > 0 && r.last >= f.Offset {
			cursor.add(r)
			d.Expanded += r.headers * headerBytes
			if batch[atAttributes+1]&codecMask != 0 {
				d.Expanded += cap(r.data)
			} else {
				shared = true
			}
		}
		d.Next, d.Wire, rest = max(d.Next, r.last+1), d.Wire+size, rest[size:]
	}

	if cursor.left > 0 {
		d.Cursor, d.Bytes = cursor, d.Expanded+cursor.overhead()
		if shared {
			d.Bytes += cap(f.Records)
		}
	}
	return d, nil
}

// open checks one batch. The run is empty if consumers do not see its records.
func open(batch []byte, txns *transactions, limits Limits) (run, error) {
	if len(batch) > atMagic && batch[atMagic] != 2 {
		return run{}, fmt.Errorf("it has message format %d; only format 2 (Kafka 0.11 and later) is read", batch[atMagic])
	}
	if len(batch) < headerSize || crc32.Checksum(batch[atAttributes:], castagnoli) != be.Uint32(batch[atCRC:]) {
		return run{}, ErrChecksum
	}
	attributes := be.Uint16(batch[atAttributes:])
	r := run{
		data:  batch[headerSize:],
		base:  int64(be.Uint64(batch)),
		time:  int64(be.Uint64(batch[atFirstTimestamp:])),
		count: int32(be.Uint32(batch[atCount:])),
	}
	r.last = r.base + int64(int32(be.Uint32(batch[atLastDelta:])))
	if r.base < 0 || r.last < r.base-1 || r.last == math.MaxInt64 || r.count < 0 {
		return run{}, errMalformed
	}
	if attributes&logAppendTime != 0 {
		r.time, r.sameTime = int64(be.Uint64(batch[atMaxTimestamp:])), true
	}

	producer := int64(be.Uint64(batch[atProducerID:]))
	if aborted := attributes&transactional != 0 && txns.aborted(producer, r.last); aborted || attributes&control != 0 {
		if attributes&control != 0 && isAbortMarker(r.data) {
			delete(txns.open, producer)
		}
		return run{last: r.last}, nil
	}
	if r.count == 0 {
		return run{last: r.last}, nil
	}
	if codec := compress.Compression(attributes & codecMask); codec != compress.None {
		var err error
		if r.data, err = expand(codec, r.data, limits); err != nil {
			return run{}, err
		}
	}
	if !r.survey() {
		return run{}, errMalformed
	}
	if weight(len(r.data), r.headers) > int64(limits.Batch) {
		return run{}, errTooLarge
	}
	return r, nil
}

// isAbortMarker reads the key of a control batch's record: a version, and a
// type that is 0 for an abort.
func isAbortMarker(records []byte) bool {
	_, at := varint(records, 0) // length
	_, at = varint(records, at+1)
	_, at = varint(records, at)
	key, _ := field(records, at)
	return len(key) >= 4 && bytes.Equal(key[2:4], []byte{0, 0})
}

// transactions follows which producers are inside an aborted transaction.
type transactions struct {
	ahead []Aborted
	open  map[int64]bool
}

func newTransactions(aborted []Aborted) transactions {
	if len(aborted) == 0 {
		return transactions{}
	}
	slices.SortFunc(aborted, func(a, b Aborted) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	return transactions{aborted, make(map[int64]bool)}
}

func (t *transactions) aborted(producer, lastOffset int64) bool {
	for len(t.ahead) > 0 && t.ahead[0].FirstOffset <= lastOffset {
		t.open[t.ahead[0].ProducerID] = true
		t.ahead = t.ahead[1:]
	}
	return t.open[producer]
}
