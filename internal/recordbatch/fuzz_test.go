package recordbatch

import (
	"bytes"
	"testing"

	"github.com/klauspost/compress/snappy"
	"github.com/segmentio/kafka-go/compress"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/mulligan/mulligan/broker"
)

var sample = []broker.Message{
	{Key: []byte("k"), Headers: broker.Headers{{Key: "h"}, {Key: "", Value: []byte{}}}},
	{Value: bytes.Repeat([]byte("value"), 40)},
}

// Whatever we deliver, franz-go reads alike, and it encodes back to the same.
func FuzzRecordsAgreeWithFranzGo(f *testing.F) {
	f.Add(encode(f, compress.None, sample...)[headerSize:], uint8(len(sample)))
	f.Add([]byte("\x18\x00a\x00\x00\x7f\x02k\xff\xde\xff\xff "), uint8(1)) // lengths below -1
	f.Fuzz(func(t *testing.T, records []byte, count uint8) {
		d, err := Decode(Fetched{Records: framed(compress.None, int32(count), records)}, roomy)
		ours, errDrain := drain(d)
		if err != nil || errDrain != nil || count == 0 {
			return
		}
		require.Len(t, ours, int(count), "no record is passed over")
		headers := 0
		for i, m := range ours {
			length, at := varint(records, 0)
			var theirs kmsg.Record
			require.NoError(t, theirs.ReadFrom(records[:at+int(length)]))
			records, headers = records[at+int(length):], headers+len(m.Headers)
			want := broker.Message{Offset: int64(theirs.OffsetDelta), Key: theirs.Key, Value: theirs.Value, Time: m.Time}
			for _, h := range theirs.Headers {
				want.Headers = append(want.Headers, broker.Header(h))
			}
			require.Equal(t, want, m)
			ours[i].Time = now
		}
		require.GreaterOrEqual(t, d.Bytes, headers*headerBytes)
		again, _, _ := decode(t, Fetched{Records: encode(t, compress.None, ours...)}, roomy)
		require.Equal(t, ours, again)
	})
}

func FuzzCodecsAgreeWithFranzGoInBoundedMemory(f *testing.F) {
	for _, codec := range codecs[1:] {
		f.Add(uint8(codec-1), encode(f, codec, sample...)[headerSize:])
	}
	f.Add(uint8(compress.Snappy-1), snappy.Encode(nil, sample[1].Value))
	f.Add(uint8(compress.Zstd-1), zstdFrame([]byte{0, gibWindow}, 20))
	franz := kgo.DefaultDecompressor()
	f.Fuzz(func(t *testing.T, which uint8, data []byte) {
		codec := compress.Compression(1 + which%4)
		var ours []byte
		var err error
		// The most that a codec takes for itself is lz4's two blocks of 8 MiB.
		require.Less(t, allocated(func() { ours, err = expand(codec, data, roomy) }), 24<<20)
		if err != nil {
			return
		}
		require.LessOrEqual(t, len(ours), roomy.Batch)
		if theirs, err := franz.Decompress(data, kgo.CompressionCodecType(codec)); err == nil {
			require.True(t, bytes.Equal(theirs, ours))
		}
	})
}
