package integration_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/mulligan/mulligan/broker/kafka"
	"github.com/mulligan/mulligan/errorpolicy"
)

func TestARefusedMoveIsPacedAndHoldsTheCommit(t *testing.T) {
	s := newScene(t)
	orders, dead := s.topic("orders", 1), s.topic("dead", 1)
	s.send(orders, "m0")
	remote, network := s.proxied()
	network.set(linkNoWrites)
	h := s.failing()
	m := remote.start(orders, h, errorpolicy.MoveMessage(dead))
	m.log.await("write failed", dead)

	time.Sleep(10 * time.Second) // the fault's length
	s.assertCommit(orders, 0)
	assert.Greater(t, network.refusedWrites.Load(), int64(2))
	assert.Less(t, network.refusedWrites.Load(), int64(30))
	network.set(linkUp)
	s.awaitCommit(orders, 1)
	m.stop()

	assert.Len(t, h.calls(), 1)
	assert.Equal(t, []string{"m0"}, values(s.read(dead)))
}

func TestADeletedDestinationHoldsTheCommitAndIsNamed(t *testing.T) {
	s := newScene(t)
	orders, dead := s.topic("orders", 1), s.topic("dead", 1)
	h := s.failing("first", "m0")
	m := s.start(orders, h, errorpolicy.MoveMessage(dead))
	s.send(orders, "first")
	s.awaitCommit(orders, 1)

	s.deleteTopic(dead)
	s.send(orders, "m0", "m1")
	m.log.await("write failed", dead)
	h.awaitCalls(3)
	m.shutDown()
	_ = m.wait() // it may tell of the copy that it gave up

	s.assertCommit(orders, 1)
	s.awaitPartitions(dead, 0)
}

func TestAMoveGoesOnWhenItsDestinationIsMadeAnew(t *testing.T) {
	s := newScene(t)
	orders, dead := s.topic("orders", 1), s.topic("dead", 8)
	h := s.failing()
	m := s.start(orders, h, errorpolicy.MoveMessage(dead))
	s.send(orders, "first")
	s.awaitCommit(orders, 1)

	s.deleteTopic(dead)
	records := numbered(0, 20, 1)
	for _, r := range records {
		r.Key = r.Value
	}
	s.produce(orders, records...)
	m.log.await("write failed", dead)
	s.topic("dead", 1) // with fewer partitions than the copies were meant for
	s.awaitNoLag(orders)
	m.stop()

	assert.ElementsMatch(t, values(records), values(s.read(dead)))
	assert.Len(t, h.calls(), 21)
}

func TestMovesAreBatchedAndStayInOrder(t *testing.T) {
	s := newSoloScene(t)
	s.kafka = kafka.Config{Brokers: cluster.brokers}
	orders, dead := s.topic("orders", 1), s.topic("dead", 1)
	records := numbered(0, 200, 1)
	s.produce(orders, records...)
	s.send(dead, "first") // a new topic's first write waits for its replicas to find it
	h := s.failing()

	s.start(orders, h, errorpolicy.MoveMessage(dead))
	s.awaitCommit(orders, 200)

	took := time.Since(h.calls()[0].began)
	t.Log("from the first call to the last commit:", took)
	assert.Less(t, took, time.Second)
	assert.Equal(t, values(records), values(s.read(dead))[1:])
}

func TestKeysArePartitionedAsTheJavaClientDoes(t *testing.T) {
	const partitions = 7
	s := newScene(t)
	orders, dead := s.topic("orders", 1), s.topic("dead", partitions)
	records := numbered(0, 200, 1)
	for i, r := range records {
		r.Key = noise(i % 23) // every length of tail, and the empty key
	}
	s.produce(orders, records...)

	s.start(orders, s.failing(), errorpolicy.MoveMessage(dead))
	s.awaitNoLag(orders)

	java := kgo.StickyKeyPartitioner(nil).ForTopic(dead)
	letters := s.read(dead)
	require.Len(t, letters, len(records))
	for _, r := range letters {
		assert.Equal(t, java.Partition(r, partitions), int(r.Partition), "key %x", r.Key)
	}
}

func TestNullAndEmptyStayDistinct(t *testing.T) {
	s := newScene(t)
	orders, dead := s.topic("orders", 1), s.topic("dead", 1)
	kinds := [][]byte{nil, {}, {0}}
	var records []*kgo.Record
	for _, key := range kinds {
		for _, value := range kinds {
			for _, h := range kinds {
				records = append(records, &kgo.Record{Key: key, Value: value, Headers: []kgo.RecordHeader{{Key: "h", Value: h}}})
			}
		}
	}
	s.produce(orders, records...)
	h := s.failing()

	s.start(orders, h, errorpolicy.Retry().MaxFailedAttempts(1).Backoff(errorpolicy.Fixed(time.Millisecond)), errorpolicy.MoveMessage(dead))
	s.awaitNoLag(orders)

	show := func(parts ...[]byte) string { return fmt.Sprintf("%#v", parts) }
	showRecord := func(r *kgo.Record) string { return show(r.Key, r.Value, r.Headers[0].Value) }
	want := each(records, showRecord)
	assert.Equal(t, want, each(s.read(dead), showRecord))
	require.Len(t, h.calls(), 2*len(records))
	for _, c := range h.calls() {
		assert.Equal(t, want[c.Offset], show(c.Key, c.Value, c.Headers[0].Value))
	}
}

func TestAnOldRecordSurvivesTheRetentionOfItsDestination(t *testing.T) {
	if cluster.embedded == nil {
		scripted(t, "PORT") // for its frequent retention passes
	}
	s := newScene(t)
	const week = "retention.ms=604800000"
	orders, dead, witness := s.topic("orders", 1, "retention.ms=-1"), s.topic("dead", 1, week), s.topic("witness", 1, week)
	monthAgo := time.Now().AddDate(0, 0, -30).Truncate(time.Millisecond)
	s.produce(orders, &kgo.Record{Value: []byte("m0"), Timestamp: monthAgo})

	s.start(orders, s.failing(), errorpolicy.MoveMessage(dead))
	s.awaitCommit(orders, 1)

	// A record with the old time, written later, shows when a pass has run.
	s.produce(witness, &kgo.Record{Value: []byte("m0"), Timestamp: monthAgo})
	await(t, func() error {
		if cluster.embedded != nil {
			cluster.embedded.ApplyRetention()
		}
		starts, _ := s.admin.ListStartOffsets(s.ctx(), witness)
		return unless(starts[witness][0].Offset == 1, "no retention pass has run")
	})
	letter := s.only(dead)
	assert.WithinDuration(t, time.Now(), letter.Timestamp, time.Hour)
	assert.Equal(t, monthAgo.UTC().Format(time.RFC3339Nano), header(letter, "x-source-timestamp"))
}
