package recordbatch

import (
	"bytes"
	"hash/crc32"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/segmentio/kafka-go/compress"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/mulligan/mulligan/broker"
)

var (
	codecs = []compress.Compression{compress.None, compress.Gzip, compress.Snappy, compress.Lz4, compress.Zstd}
	roomy  = Limits{Batch: 1 << 20, Total: 1 << 20}
	now    = time.UnixMilli(1_700_000_000_000)
)

func encode(t testing.TB, codec compress.Compression, messages ...broker.Message) []byte {
	var b Builder
	b.Add(&broker.Message{Value: []byte("sliced off")})
	for _, m := range messages {
		b.Add(&m)
	}
	batch, err := b.Slice(1, b.Len()).Seal(now, codec)
	require.NoError(t, err)
	return batch
}

// foreign is a batch as franz-go encodes it, with a record for each offset delta.
func foreign(b kmsg.RecordBatch, key []byte, deltas ...int32) []byte {
	for _, delta := range deltas {
		r := kmsg.Record{OffsetDelta: delta, TimestampDelta64: int64(delta), Key: key}
		r.Length = int32(len(r.AppendTo(nil)) - 1)
		b.Records, b.LastOffsetDelta = r.AppendTo(b.Records), max(b.LastOffsetDelta, delta)
	}
	b.Magic, b.NumRecords = 2, int32(len(deltas))
	return seal(b.AppendTo(nil))
}

func seal(batch []byte) []byte {
	be.PutUint32(batch[atLength:], uint32(len(batch)-atLeaderEpoch))
	be.PutUint32(batch[atCRC:], crc32.Checksum(batch[atAttributes:], castagnoli))
	return batch
}

func drain(d Decoded) (all []broker.Message, err error) {
	for ok := d.Cursor != nil; ok; {
		var m broker.Message
		if ok, err = d.Cursor.Next(&m); ok {
			all = append(all, m)
		}
	}
	return all, err
}

func decode(t *testing.T, f Fetched, limits Limits) (messages []broker.Message, offsets []int64, next int64) {
	d, err := Decode(f, limits)
	require.NoError(t, err)
	messages, err = drain(d)
	require.NoError(t, err)
	for _, m := range messages {
		offsets = append(offsets, m.Offset)
	}
	return messages, offsets, d.Next
}

func TestWhatIsEncodedIsDecodedByUsAndByFranzGo(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	field := func() []byte {
		if n := []int{-1, 0, 1, 63, 64, 9000}[random.IntN(6)]; n >= 0 {
			return bytes.Repeat([]byte{byte(random.Uint32())}, n)
		}
		return nil
	}
	for round := range 50 {
		sent := make([]broker.Message, 1+random.IntN(70))
		for i := range sent {
			sent[i] = broker.Message{Offset: int64(i), Time: now, Key: field(), Value: field()}
			for range random.IntN(3) {
				sent[i].Headers = append(sent[i].Headers, broker.Header{Key: string(field()), Value: field()})
			}
		}
		wire := encode(t, codecs[round%len(codecs)], sent...)
		got, _, _ := decode(t, Fetched{Records: wire}, roomy)
		require.Equal(t, sent, got)

		var batch kmsg.RecordBatch
		require.NoError(t, batch.ReadFrom(wire))
		theirs, err := kfake.BatchRecords(batch)
		require.NoError(t, err)
		require.Len(t, theirs, len(sent))
		for i, r := range theirs {
			require.Equal(t, sent[i].Value, r.Value)
		}
	}
}

func TestCompactedAndEmptyBatchesAreSteppedOver(t *testing.T) {
	log := slices.Concat(
		foreign(kmsg.RecordBatch{FirstOffset: 0, LastOffsetDelta: 9}, nil, 1, 4),
		foreign(kmsg.RecordBatch{FirstOffset: 10, LastOffsetDelta: 4}, nil),
		foreign(kmsg.RecordBatch{FirstOffset: 20, LastOffsetDelta: 4}, nil),
	)
	_, offsets, next := decode(t, Fetched{Offset: 2, Records: log}, roomy)
	assert.Equal(t, []int64{4}, offsets)
	assert.EqualValues(t, 25, next)
}

func TestAbortedRecordsAndMarkersAreHidden(t *testing.T) {
	data := func(offset, producer int64) []byte {
		return foreign(kmsg.RecordBatch{FirstOffset: offset, ProducerID: producer, Attributes: transactional}, nil, 0)
	}
	marker := func(offset, producer int64, commit byte) []byte {
		return foreign(kmsg.RecordBatch{FirstOffset: offset, ProducerID: producer, Attributes: transactional | control}, []byte{0, 0, 0, commit}, 0)
	}
	log := slices.Concat(data(0, 1), data(1, 2), marker(2, 1, 0), data(3, 1), marker(4, 2, 1), marker(5, 1, 1), data(6, 1), marker(7, 1, 0))
	_, offsets, next := decode(t, Fetched{Records: log, Aborted: []Aborted{{1, 6}, {1, 0}}}, roomy)
	assert.Equal(t, []int64{1, 3}, offsets)
	assert.EqualValues(t, 8, next)
}

func TestLogAppendTimeOverridesTheProducers(t *testing.T) {
	for attributes, want := range map[int16]int64{0: 1005, logAppendTime: 9000} {
		got, _, _ := decode(t, Fetched{Records: foreign(kmsg.RecordBatch{FirstTimestamp: 1000, MaxTimestamp: 9000, Attributes: attributes}, nil, 5)}, roomy)
		assert.Equal(t, want, got[0].Time.UnixMilli())
	}
}

func TestDecodingStopsBeforeACutOrDamagedBatch(t *testing.T) {
	good, second := foreign(kmsg.RecordBatch{}, nil, 0), foreign(kmsg.RecordBatch{FirstOffset: 1}, nil, 0)
	damaged := slices.Clone(second)
	damaged[len(damaged)-2]++
	for _, tail := range [][]byte{second[:5], second[:len(second)-1], damaged} {
		_, offsets, next := decode(t, Fetched{Records: slices.Concat(good, tail)}, roomy)
		assert.Equal(t, []int64{0}, offsets)
		assert.EqualValues(t, 1, next)
	}
	_, err := Decode(Fetched{Topic: "T", Offset: 1, Records: damaged}, roomy)
	assert.ErrorIs(t, err, ErrChecksum)
	assert.ErrorContains(t, err, "T/0/1")
}

func TestABatchThatExpandsTooFarIsRefusedCheaply(t *testing.T) {
	for _, codec := range codecs[1:] {
		bomb := encode(t, codec, broker.Message{Value: make([]byte, 96<<20)})
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := Decode(Fetched{Topic: "T", Records: bomb}, roomy)
		runtime.ReadMemStats(&after)
		assert.ErrorContains(t, err, "T/0/0: it expands past 1048576 bytes")
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(64<<20), "%v", codec)
	}
}

func TestExpandingStopsAtTheTotal(t *testing.T) {
	var log []byte
	for offset := range uint64(10) {
		batch := encode(t, compress.Zstd, broker.Message{Value: make([]byte, 1000)})
		be.PutUint64(batch, offset)
		log = append(log, batch...)
	}
	_, offsets, next := decode(t, Fetched{Records: log}, Limits{Batch: 1 << 20, Total: 2500})
	assert.Equal(t, []int64{0, 1, 2}, offsets)
	assert.EqualValues(t, 3, next)
}

func FuzzDecode(f *testing.F) {
	for _, codec := range codecs {
		f.Add(encode(f, codec, broker.Message{Key: []byte("k"), Headers: broker.Headers{{Key: "h"}}}, broker.Message{Value: []byte("v")}), true)
	}
	f.Fuzz(func(t *testing.T, data []byte, sealed bool) {
		if data = slices.Clone(data); sealed && len(data) >= headerSize {
			seal(data) // or the CRC would hide the parser from the fuzzer
		}
		d, _ := Decode(Fetched{Records: data}, roomy)
		messages, _ := drain(d)
		last := int64(-1)
		for _, m := range messages {
			require.True(t, last < m.Offset && m.Offset < d.Next)
			last = m.Offset
		}
	})
}
