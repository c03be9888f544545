package recordbatch

import (
	"bytes"
	"encoding/binary"
	"runtime"
	"slices"
	"testing"

	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/segmentio/kafka-go/compress"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/mulligan/mulligan/broker"
)

// framed returns a batch that claims count records in data.
func framed(codec compress.Compression, count int32, data []byte) []byte {
	b := kmsg.RecordBatch{Magic: 2, Attributes: int16(codec), NumRecords: count, LastOffsetDelta: count - 1, Records: data}
	return seal(b.AppendTo(nil))
}

func allocated(f func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

// zstdFrame returns a frame with this header, and these blocks of 128 KiB of zeros.
func zstdFrame(header []byte, blocks int) []byte {
	frame := slices.Concat([]byte("\x28\xb5\x2f\xfd"), header, bytes.Repeat([]byte{2, 0, 0x10, 0}, blocks))
	frame[len(frame)-4] |= 1 // the last
	return frame
}

const gibWindow = 20 << 3

func TestWhatAFrameClaimsCostsNoMemory(t *testing.T) {
	const xerial, past = "\x82SNAPPY\x00\x00\x00\x00\x01\x00\x00\x00\x01", "it expands past 1048576 bytes"
	block := snappy.Encode(nil, make([]byte, 32<<10))
	for name, tc := range map[string]struct {
		codec compress.Compression
		data  []byte
		want  string
	}{
		"zstd, 1 GiB in a window as large": {compress.Zstd, zstdFrame([]byte{0, gibWindow}, 8192), past},
		"zstd that claims 4 GiB":           {compress.Zstd, zstdFrame([]byte{0x80, gibWindow, 0xff, 0xff, 0xff, 0xff}, 1), past},
		"zstd that claims too little":      {compress.Zstd, zstdFrame([]byte{0x80, gibWindow, 9, 0, 0, 0}, 8192), "T/0/0: it "},
		"zstd, 1 GiB in small frames":      {compress.Zstd, bytes.Repeat(zstdFrame([]byte{0, gibWindow}, 1), 8192), past},
		"snappy that claims 2 GiB":         {compress.Snappy, binary.AppendUvarint(nil, 1<<31-1), past},
		"snappy that claims too little":    {compress.Snappy, append([]byte{9}, block[3:]...), "not valid snappy"},
		"xerial, 32 MiB in small blocks":   {compress.Snappy, append([]byte(xerial), bytes.Repeat(append(be.AppendUint32(nil, uint32(len(block))), block...), 1024)...), past},
		"xerial, millions of empty blocks": {compress.Snappy, append([]byte(xerial), make([]byte, 8<<20)...), "not valid snappy"},
		"gzip, 64 MiB in small members":    {compress.Gzip, bytes.Repeat(encode(t, compress.Gzip, broker.Message{Value: make([]byte, 64<<10)})[headerSize:], 1024), past},
	} {
		var err error
		batch := framed(tc.codec, 1, tc.data)
		used := allocated(func() { _, err = Decode(Fetched{Topic: "T", Records: batch}, roomy) })
		assert.ErrorContains(t, err, tc.want, name)
		assert.Less(t, used, 12<<20, name)
	}
}

func TestASmallBatchInAWideWindowIsRead(t *testing.T) {
	records := encode(t, compress.None, broker.Message{Value: make([]byte, 500_000)})[headerSize:]
	var wide bytes.Buffer
	w, err := zstd.NewWriter(&wide)
	require.NoError(t, err)
	_, err = w.Write(records)
	require.NoError(t, err)
	require.NoError(t, w.Close())
	wide.Bytes()[5] = gibWindow // as a stream at one of the highest levels says

	got, _, _ := decode(t, Fetched{Records: framed(compress.Zstd, 1, wide.Bytes())}, roomy)
	assert.Len(t, got[0].Value, 500_000)
}

func TestTheLimitIsExactAndIsWhatTheBuilderWeighs(t *testing.T) {
	for _, m := range []broker.Message{{Value: make([]byte, 1000)}, {Value: make([]byte, 3<<20)}, {Headers: make(broker.Headers, 10_000)}} {
		var b Builder
		b.Add(&m)
		limit := int(b.Weight())
		for _, codec := range codecs {
			batch := encode(t, codec, m)
			d, err := Decode(Fetched{Records: batch}, Limits{Batch: limit})
			require.NoError(t, err, "%v", codec)
			assert.GreaterOrEqual(t, d.Bytes, m.Size()+len(m.Headers)*headerBytes, "what a consumer is told that it retains")

			_, err = Decode(Fetched{Topic: "T", Records: batch}, Limits{Batch: limit - 1})
			assert.ErrorContains(t, err, "T/0/0: it expands past", "%v", codec)
		}
	}
}

func TestABatchWithMoreOrFewerRecordsThanItClaimsIsRefused(t *testing.T) {
	two := encode(t, compress.None, broker.Message{}, broker.Message{})[headerSize:]
	for _, count := range []int32{1, 3, 1<<31 - 1} {
		_, err := Decode(Fetched{Records: framed(compress.None, count, two)}, roomy)
		assert.ErrorIs(t, err, errMalformed, count)
	}
}

func TestABatchWhoseOffsetsDoNotRiseIsRefused(t *testing.T) {
	for _, deltas := range [][]int32{{0, 0}, {1, 0}} {
		_, err := Decode(Fetched{Records: foreign(kmsg.RecordBatch{}, nil, deltas...)}, roomy)
		assert.ErrorIs(t, err, errMalformed, deltas)
	}
}

func TestALargeBatchWaitsForItsTurnAndHoldsNoUsualOneUp(t *testing.T) {
	largeTurn <- struct{}{}
	defer func() { <-largeTurn }()
	gone := make(chan struct{})
	close(gone)

	_, err := Decode(Fetched{Records: encode(t, compress.Zstd, broker.Message{})}, Limits{Batch: 32 << 20})
	assert.NoError(t, err)
	_, err = Decode(Fetched{Records: encode(t, compress.Zstd, broker.Message{Value: make([]byte, 3<<20)})}, Limits{Batch: 32 << 20, Cancel: gone})
	assert.ErrorIs(t, err, errCancelled)
}
