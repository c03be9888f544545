package amqp

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func withLength(b []byte) []byte {
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(b))), b...)
}

func headerFrameOf(table []byte) []byte {
	payload := slices.Concat([]byte{0, 60, 0, 0}, make([]byte, 8), []byte{hasContentType | hasTable, 0, 1, 't'}, withLength(table))
	return slices.Concat([]byte{headerFrame, 0, 1}, withLength(payload), []byte{frameEnd})
}

func readThrough(t *testing.T, wire []byte) []byte {
	f := &frames{in: bufio.NewReaderSize(bytes.NewReader(wire), 64)}
	f.limit.Store(leastFrame)
	out, err := io.ReadAll(f)
	require.NoError(t, err)
	return out
}

func TestOnlyTheTypeOfAnUnreadableHeaderChanges(t *testing.T) {
	for sent, want := range map[string]string{
		"\x01kS\x00\x00\x00\x01v": "\x01kS\x00\x00\x00\x01v",
		"\x01kA\x00\x00\x00\x01V": "\x01kA\x00\x00\x00\x01V",
		"\x01kA\x00\x00\x00\x01?": "\x01kx\x00\x00\x00\x01?",
		"\x01kL12345678":          "\x01kl12345678",
	} {
		heartbeat := []byte{8, 0, 0, 0, 0, 0, 0, frameEnd}
		assert.Equal(t, slices.Concat(heartbeat, headerFrameOf([]byte(want)), heartbeat),
			readThrough(t, slices.Concat(heartbeat, headerFrameOf([]byte(sent)), heartbeat)))
	}
}

func FuzzAnyTableIsMendedWithNoByteLeftOut(f *testing.F) {
	f.Add([]byte("\x01kF\x00\x00\x00\x03\x01kV\x01u?rest"))
	f.Add(bytes.Repeat([]byte("\x01kV"), 2000))
	f.Add(append([]byte("\x01kS"), withLength(make([]byte, 3*leastFrame))...))
	f.Fuzz(func(t *testing.T, table []byte) {
		out := readThrough(t, headerFrameOf(table))
		announced := int(binary.BigEndian.Uint64(out[bodySizeAt:]))
		kept, ok := sized(out[flagsAt+4:])
		require.True(t, ok)
		carried, left := 0, len(kept)
		for e := range entries(kept) {
			require.True(t, readable(e.value(), maxDepth, maxElements))
			if left -= len(e); string(e.key()) != wireSpilled {
				carried += len(e)
			}
		}
		require.Zero(t, left)
		require.Equal(t, len(table), carried+announced)
		for len(out) > 0 {
			payload, ok := sized(out[3:])
			require.True(t, ok)
			require.LessOrEqual(t, frameHead+len(payload)+1, leastFrame)
			if out[0] == bodyFrame {
				announced -= len(payload)
			}
			out = out[frameHead+len(payload)+1:]
		}
		require.Zero(t, announced)
	})
}
