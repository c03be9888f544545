package integration_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/segmentio/kafka-go/compress"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/mulligan/mulligan/errorpolicy"
)

var codecs = map[string]struct {
	ours   compress.Compression
	theirs kgo.CompressionCodec
}{
	"none":   {compress.None, kgo.NoCompression()},
	"gzip":   {compress.Gzip, kgo.GzipCompression()},
	"snappy": {compress.Snappy, kgo.SnappyCompression()},
	"lz4":    {compress.Lz4, kgo.Lz4Compression()},
	"zstd":   {compress.Zstd, kgo.ZstdCompression()},
}

func TestEveryCodecIsReadAndWritten(t *testing.T) {
	t.Parallel()
	for name, codec := range codecs {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.kafka.Compression = codec.ours
			orders, dead := s.topic("orders", 1), s.topic("dead", 1)
			records := numbered(0, 300, 1)
			for _, r := range records {
				r.Value = append(r.Value, strings.Repeat(" padding", 100)...)
			}
			s.produceWith(s.newClient(kgo.ProducerBatchCompression(codec.theirs)), orders, records...)
			s.commit(orders, 7) // inside a batch

			s.start(orders, s.failing(), errorpolicy.MoveMessage(dead))
			s.awaitNoLag(orders)

			letters := s.read(dead)
			require.Equal(t, values(records[7:]), values(letters))
			assert.EqualValues(t, codec.ours, s.read(orders)[7].Attrs.CompressionType())
			assert.EqualValues(t, codec.ours, letters[0].Attrs.CompressionType())
		})
	}
}

// A broker that recompresses writes each codec as the Java client frames it.
func TestBatchesThatTheBrokerCompressedAreRead(t *testing.T) {
	t.Parallel()
	needs(t, cluster.embedded == nil, "real Kafka")
	for _, name := range []string{"gzip", "snappy", "lz4", "zstd"} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			orders := s.topic("orders", 1, "compression.type="+name)
			records := numbered(0, 20_000, 1)
			s.produce(orders, records...)
			h := s.succeeding()

			s.start(orders, h)
			s.awaitNoLag(orders)

			assert.EqualValues(t, codecs[name].ours, s.read(orders)[0].Attrs.CompressionType())
			assert.Equal(t, values(records), h.seen())
		})
	}
}

// transactor is a producer of transactions to one topic.
type transactor struct {
	s      *scene
	topic  string
	client *kgo.Client
}

func (s *scene) transactor(id, topic string) transactor {
	return transactor{s, topic, s.newClient(kgo.TransactionalID(s.name(id)))}
}

func (x transactor) begin(values ...string) transactor {
	x.s.t.Helper()
	require.NoError(x.s.t, x.client.BeginTransaction())
	x.s.produceWith(x.client, x.topic, each(values, func(v string) *kgo.Record { return kgo.KeyStringRecord(v, v) })...)
	return x
}

// end also waits for the marker, which Kafka writes after it has answered.
func (x transactor) end(how kgo.TransactionEndTry) {
	x.s.t.Helper()
	before := x.s.ends(x.topic)[0]
	require.NoError(x.s.t, x.client.EndTransaction(x.s.ctx(), how))
	await(x.s.t, func() error { return unless(x.s.ends(x.topic)[0] > before, "no marker is written") })
}

func TestOnlyCommittedTransactionsAreHandled(t *testing.T) {
	s := newScene(t)
	orders := s.topic("orders", 1)
	a, b := s.transactor("a", orders), s.transactor("b", orders)
	a.begin("aborted 1", "aborted 2")
	b.begin("committed 1")
	s.send(orders, "plain")
	a.end(kgo.TryAbort)
	b.end(kgo.TryCommit)
	a.begin("committed 2").end(kgo.TryCommit)
	stable := s.ends(orders)[0]
	b.begin("committed last")
	s.send(orders, "behind an open transaction")
	h := s.succeeding()

	m := s.start(orders, h)
	s.awaitCommit(orders, stable)
	assert.Equal(t, []string{"committed 1", "plain", "committed 2"}, h.seen())

	b.end(kgo.TryCommit)
	a.begin("aborted last").end(kgo.TryAbort)
	s.awaitNoLag(orders)
	m.stop()

	assert.Len(t, h.seen(), 5)
	assert.Equal(t, values(s.read(orders)), h.seen())
}

func TestACompactedTopicIsReadAcrossItsGaps(t *testing.T) {
	if cluster.embedded == nil {
		scripted(t, "PORT") // for its eager log cleaner
	}
	s := newScene(t)
	settings := []string{"cleanup.policy=compact", "segment.ms=100"}
	if cluster.embedded == nil {
		settings = append(settings, "min.cleanable.dirty.ratio=0")
	}
	orders := s.topic("orders", 1, settings...)
	keyed := func(client *kgo.Client, keys ...string) {
		s.produceWith(client, orders, each(keys, func(key string) *kgo.Record { return kgo.KeyStringRecord(key, key) })...)
	}
	// The cleaner keeps each producer's last batch even when it has emptied it.
	for range 3 {
		keyed(s.newClient(), "a", "b")
	}
	keyed(s.client, "a", "kept", "b", "kept too", "c") // loses its head, middle and tail
	s.transactor("x", orders).begin("aborted").end(kgo.TryAbort)
	keyed(s.newClient(), "a", "b")
	keyed(s.client, "a", "b", "c")
	fillers := 0
	await(t, func() error {
		fillers++
		keyed(s.client, fmt.Sprint("filler ", fillers)) // only a closed segment is cleaned
		if cluster.embedded != nil {
			cluster.embedded.Compact()
		}
		left := len(s.read(orders)) - fillers
		return unless(left == 5, "%d records are left", left)
	})
	h := s.succeeding()

	m := s.start(orders, h)
	s.awaitNoLag(orders)
	m.stop()

	want := each(s.read(orders), func(r *kgo.Record) string { return fmt.Sprintf("%d %s", r.Offset, r.Value) })
	assert.Equal(t, want, each(h.calls(), func(c call) string { return fmt.Sprintf("%d %s", c.Offset, c.Value) }))
}

func TestATopicMadeAnewWhileTheConsumerIsDownIsReadWhole(t *testing.T) {
	t.Parallel()
	for name, commitSurvives := range map[string]bool{"the commit goes with it": false, "the commit survives": true} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			orders := s.topic("orders", 1)
			s.produce(orders, numbered(0, 10, 1)...)
			m := s.start(orders, s.succeeding())
			s.awaitCommit(orders, 10)
			m.stop()

			s.deleteTopic(orders)
			s.topic("orders", 1)
			s.send(orders, "new 0", "new 1", "new 2")
			if commitSurvives {
				s.commit(orders, 10)
			}
			h := s.succeeding()
			s.start(orders, h)
			s.awaitCommit(orders, 3)

			assert.Equal(t, []string{"new 0", "new 1", "new 2"}, h.seen())
		})
	}
}

func TestATopicMadeAnewUnderARunningConsumerIsReadWhole(t *testing.T) {
	s := newScene(t)
	orders := s.topic("orders", 1)
	s.produce(orders, numbered(0, 10, 1)...)
	h := s.succeeding()
	m := s.start(orders, h)
	s.awaitCommit(orders, 10)

	s.deleteTopic(orders)
	s.topic("orders", 1)
	s.send(orders, "new 0", "new 1", "new 2")
	s.awaitCommit(orders, 3)
	m.stop()

	assert.Equal(t, []string{"new 0", "new 1", "new 2"}, h.seen()[10:])
}
