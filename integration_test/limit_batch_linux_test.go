package integration_test

import (
	"bytes"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/segmentio/kafka-go/compress"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const defaultBatchLimit = 32 << 20

func compressed(t *testing.T, codec kgo.CompressionCodecType, records []byte) []byte {
	t.Helper()
	var buf bytes.Buffer
	w := compress.Compression(codec).Codec().NewWriter(&buf)
	_, err := w.Write(records)
	require.NoError(t, err)
	require.NoError(t, w.Close())
	return buf.Bytes()
}

// zstdBatch has count copies of record.
func zstdBatch(t *testing.T, count int, record kmsg.Record) []byte {
	t.Helper()
	return sealBatch(kgo.CodecZstd, count, compressed(t, kgo.CodecZstd, encodeRecords(count, record)))
}

// assertRefused checks that a consumer and the command both end at offset.
func (s *scene) assertRefused(topic, offset string) {
	s.t.Helper()
	const most = 200e6
	began := time.Now()
	for _, o := range []outcome{
		s.measure("consumer", most, "./worker", "-brokers", strings.Join(s.kafka.Brokers, ","), "-group", s.group, "-topic", topic, "-journal", os.DevNull),
		s.measureDLQ(most, topic, "summary"),
	} {
		assert.Error(s.t, o.err)
		assert.Regexp(s.t, "record batch at "+regexp.QuoteMeta(topic)+`/\d+/`+offset+": it expands past 33554432 bytes", o.remarks)
	}
	assert.Less(s.t, time.Since(began), 20*time.Second)
}

func TestLimitABatchThatExpandsTooFarIsRefusedInEveryCodec(t *testing.T) {
	slow(t)
	count := sized(40, 128) // MiB; Kafka itself must expand raw snappy whole
	records := encodeRecords(count, kmsg.Record{Value: make([]byte, 1<<20)})
	for name, tc := range map[string]struct {
		codec kgo.CompressionCodecType
		data  func() []byte
	}{
		"gzip":          {kgo.CodecGzip, nil},
		"snappy xerial": {kgo.CodecSnappy, nil},
		"snappy raw":    {kgo.CodecSnappy, func() []byte { return snappy.Encode(nil, records) }},
		"lz4":           {kgo.CodecLz4, nil},
		"zstd":          {kgo.CodecZstd, nil},
		"zstd wide": {kgo.CodecZstd, func() []byte {
			var buf bytes.Buffer
			w, _ := zstd.NewWriter(&buf, zstd.WithWindowSize(128<<20), zstd.WithEncoderLevel(zstd.SpeedFastest))
			_, _ = w.Write(records)
			_ = w.Close()
			return buf.Bytes()
		}},
	} {
		if !*fullSize && name != "gzip" && name != "zstd" {
			continue // package recordbatch tries every codec, with no broker
		}
		t.Run(name, func(t *testing.T) {
			if tc.data == nil {
				tc.data = func() []byte { return compressed(t, tc.codec, records) }
			}
			s := newSoloScene(t)
			orders := s.roomyTopic("orders", 1)
			s.send(orders, "m0", "m1")
			s.produceBatch(orders, sealBatch(tc.codec, count, tc.data()))

			s.assertRefused(orders, "2")

			assert.LessOrEqual(t, s.committed(orders), int64(2))
			if !*fullSize {
				raised := s.measureDLQ(600e6, orders, "summary", "--max-batch-bytes", "50000000")
				assert.NoError(t, raised.err, raised.remarks)
			}
		})
	}
}

func TestLimitManyHeavyBatchesCostNoMoreThanOne(t *testing.T) {
	slow(t)
	for name, batch := range map[string][]byte{
		"bytes":   zstdBatch(t, sized(40, 512), kmsg.Record{Value: make([]byte, 1<<20)}),
		"headers": zstdBatch(t, 1, kmsg.Record{Headers: make([]kmsg.Header, sized(1e6, 15e6))}),
	} {
		t.Run(name, func(t *testing.T) {
			s := newSoloScene(t).onEmbedded(12)
			orders := s.roomyTopic("orders", sized(100, 1000))
			s.produceBatch(orders, batch)
			s.assertRefused(orders, "0")
		})
	}
}

func TestLimitBatchesJustUnderItAreReadInBoundedMemory(t *testing.T) {
	slow(t)
	const most, room = 500e6, defaultBatchLimit - 1<<10
	for name, tc := range map[string]struct {
		partitions, count int
		record            kmsg.Record
	}{
		"bytes":   {sized(24, 200), 1, kmsg.Record{Value: slices.Repeat([]byte("m"), room)}},
		"headers": {sized(24, 200), 1, kmsg.Record{Headers: make([]kmsg.Header, room/42)}},
		"records": {1, sized(100_000, room/10), kmsg.Record{}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSoloScene(t).onEmbedded(12)
			orders := s.roomyTopic("orders", tc.partitions)
			s.produceBatch(orders, zstdBatch(t, tc.count, tc.record))

			p, began := s.spawn(orders, "-order", "key"), time.Now()
			s.awaitNoLag(orders)
			s.reportOn(p, "consumer", began, most)
			assert.Len(t, p.handled(), tc.partitions*tc.count)
			p.kill()

			assert.Equal(t, tc.partitions*tc.count, s.summarized(most, orders))
		})
	}
}
