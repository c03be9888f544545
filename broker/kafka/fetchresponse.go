package kafka

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"

	"github.com/mulligan/mulligan/internal/recordbatch"
)

var (
	errBadResponse = errors.New("the fetch response is malformed")
	errOversized   = errors.New("it is too large to fetch; raise MaxBatchBytes if that is meant")
)

type fetchedPartition struct {
	recordbatch.Fetched
	end int64 // the last stable offset
	err error
}

// readFetchResponse reads a response of version 4 to 11 and size bytes, and
// yields each partition as it arrives. Each gets a buffer of its own, so that a
// blocked partition does not keep the others' records in memory.
func readFetchResponse(r *bufio.Reader, version int16, size, maxRecords int, yield func(fetchedPartition)) error {
	w := &wire{r: r, left: size}
	w.skip(4 + 4 + 4) // size, correlation id, throttle time
	if version >= 7 {
		if err := codeError(w.int16(), ""); err != nil {
			return err
		}
		w.skip(4) // session id
	}
	for topics := w.int32(); topics > 0 && w.err == nil; topics-- {
		topic := string(w.bytes(int(w.int16())))
		for partitions := w.int32(); partitions > 0 && w.err == nil; partitions-- {
			p := fetchedPartition{Fetched: recordbatch.Fetched{Topic: topic, Partition: int(w.int32())}}
			p.err = codeError(w.int16(), "")
			highWatermark := w.int64()
			if p.end = w.int64(); p.end < 0 {
				p.end = highWatermark
			}
			if version >= 5 {
				w.skip(8) // log start offset
			}
			for aborted := w.int32(); aborted > 0 && w.err == nil; aborted-- {
				p.Aborted = append(p.Aborted, recordbatch.Aborted{ProducerID: w.int64(), FirstOffset: w.int64()})
			}
			if version >= 11 {
				w.skip(4) // preferred replica
			}
			if n := int(w.int32()); n > maxRecords {
				p.err = errOversized
				w.skip(n)
			} else {
				p.Records = w.bytes(n)
			}
			if w.err == nil {
				yield(p)
			}
		}
	}
	w.skip(w.left)
	return w.err
}

// wire reads from a frame, and reads zeros after its first error.
type wire struct {
	r    *bufio.Reader
	left int
	err  error
	buf  [8]byte
}

func (w *wire) has(n int) bool {
	if w.err == nil && n > w.left {
		w.err = errBadResponse
	}
	w.left -= n
	return w.err == nil
}

func (w *wire) skip(n int) {
	if w.has(n) {
		_, w.err = w.r.Discard(n)
	}
}

func (w *wire) bytes(n int) []byte {
	if n <= 0 || !w.has(n) {
		return nil
	}
	b := recordbatch.Uncleared(n)
	_, w.err = io.ReadFull(w.r, b)
	return b
}

func (w *wire) fixed(n int) []byte {
	clear(w.buf[:])
	if w.has(n) {
		_, w.err = io.ReadFull(w.r, w.buf[:n])
	}
	return w.buf[:n]
}

func (w *wire) int16() int16 { return int16(binary.BigEndian.Uint16(w.fixed(2))) }
func (w *wire) int32() int32 { return int32(binary.BigEndian.Uint32(w.fixed(4))) }
func (w *wire) int64() int64 { return int64(binary.BigEndian.Uint64(w.fixed(8))) }
