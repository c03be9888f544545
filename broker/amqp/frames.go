package amqp

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"io"
	"slices"
	"sync/atomic"

	amqp091 "github.com/rabbitmq/amqp091-go"
)

// HeaderUnread holds the headers that were too many or too large to read, as the
// entries of an AMQP table.
const HeaderUnread = "x-unread-headers"

const (
	headerFrame, bodyFrame, frameEnd = 2, 3, 0xCE

	frameHead  = 7 // type, channel and size
	bodySizeAt = frameHead + 4
	flagsAt    = bodySizeAt + 8
	leastFrame = 4096

	hasContentType, hasContentEncoding, hasTable = 0x80, 0x40, 0x20
)

// wireSpilled says how many bytes of the body are [HeaderUnread]. No publisher can
// know its name.
var wireSpilled = rand.Text()

// frames is what the client reads. The client hangs up on headers that the broker
// has accepted, which would end every connection at the same message, until the
// delivery limit dropped it and all that were prefetched behind it. So such headers
// are made readable on the way, with none of their bytes left out.
type frames struct {
	in    *bufio.Reader
	limit atomic.Int64 // of a frame's size, or 0

	passing int64        // bytes left of a frame that needs no look
	mended  bytes.Buffer // else the frame
}

func (f *frames) Read(p []byte) (int, error) {
	if f.passing == 0 && f.mended.Len() == 0 {
		if err := f.next(); err != nil {
			return 0, err
		}
	}
	if f.passing == 0 {
		return f.mended.Read(p)
	}
	n, err := f.in.Read(p[:min(int64(len(p)), f.passing)])
	f.passing -= int64(n)
	return n, err
}

func (f *frames) next() error {
	head, err := f.in.Peek(frameHead)
	if err != nil {
		return err
	}
	size := frameHead + int64(binary.BigEndian.Uint32(head[3:])) + 1
	if head[0] != headerFrame || size <= flagsAt+2 {
		f.passing = size
		return nil
	}
	if size <= int64(f.in.Size()) { // as nearly all are, and then it is mended in place
		frame, err := f.in.Peek(int(size))
		if err != nil {
			return err
		}
		f.mended.Write(mend(frame, int(f.limit.Load())))
		_, err = f.in.Discard(len(frame))
		return err
	}
	var frame bytes.Buffer
	if _, err := io.CopyN(&frame, f.in, size); err != nil {
		return err
	}
	f.mended.Write(mend(frame.Bytes(), int(f.limit.Load())))
	return nil
}

// mend returns a header frame as one that the client can read, and perhaps body
// frames after it. It may change frame.
func mend(frame []byte, limit int) []byte {
	flags, at := frame[flagsAt], flagsAt+2
	for _, text := range []byte{hasContentType, hasContentEncoding} {
		if flags&text != 0 && at < len(frame) {
			at += 1 + int(frame[at])
		}
	}
	if flags&hasTable == 0 || at >= len(frame) {
		return frame
	}
	table, ok := sized(frame[at:])
	if !ok {
		return frame
	}
	rest, count := table, 0
	for entry := range entries(table) {
		// A table or an array is laid out as bytes are, so only its type changes. Some
		// room is left for what keep adds.
		levels, elements := maxDepth-2, maxElements-2*brokerHeaders
		if key := entry.key(); string(key) == wireKept || string(key) == wireOrder {
			levels, elements = maxDepth, maxElements
		}
		if value := entry.value(); !readable(value, levels, elements) {
			value[0] = 'x'
		}
		rest, count = rest[len(entry):], count+1
	}
	if limit == 0 {
		limit = len(frame) + leastFrame
	}
	if len(rest) == 0 && count <= maxElements && len(frame) <= limit {
		return frame
	}
	return spill(frame[:at], table, frame[at+4+len(table):], limit)
}

// spill moves the entries that do not fit to the start of the body, where unspill
// finds them.
func spill(before, table, after []byte, limit int) []byte {
	var kept, spilled []byte
	rest, count, room := table, 0, limit-len(before)-len(after)-64 // less the entry below
	for entry := range entries(table) {
		fits := count < maxElements/2 && len(kept)+len(entry) <= room-256
		if transient(string(entry.key())) && len(entry) < 64 { // the broker's counts are needed
			fits = count < maxElements-1 && len(kept)+len(entry) <= room
		}
		if rest = rest[len(entry):]; fits {
			kept, count = append(kept, entry...), count+1
		} else {
			spilled = append(spilled, entry...)
		}
	}
	spilled = append(spilled, rest...)
	kept = append(append(kept, byte(len(wireSpilled))), wireSpilled...)
	kept = binary.BigEndian.AppendUint32(append(kept, 'i'), uint32(len(spilled)))

	out := slices.Concat(before, binary.BigEndian.AppendUint32(nil, uint32(len(kept))), kept, after)
	binary.BigEndian.PutUint32(out[3:], uint32(len(out)-frameHead-1))
	binary.BigEndian.PutUint64(out[bodySizeAt:], binary.BigEndian.Uint64(out[bodySizeAt:])+uint64(len(spilled)))
	for part := range slices.Chunk(spilled, leastFrame-frameHead-1) {
		out = binary.BigEndian.AppendUint32(append(out, bodyFrame, before[1], before[2]), uint32(len(part)))
		out = append(append(out, part...), frameEnd)
	}
	return out
}

func unspill(d *amqp091.Delivery) {
	if n, ok := d.Headers[wireSpilled].(uint32); ok {
		delete(d.Headers, wireSpilled)
		d.Headers[HeaderUnread] = append(textOf(d.Headers[HeaderUnread]), d.Body[:n]...)
		d.Body = d.Body[n:]
	}
}
