package kafka

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"time"

	kafkago "github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/compress"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/produce"
	"github.com/segmentio/kafka-go/protocol/rawproduce"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/pace"
	"github.com/mulligan/mulligan/internal/recordbatch"
)

const (
	// batchBytes is under Kafka's default limit for a batch.
	batchBytes = 512 << 10

	// maxRequestBytes is the default size past which a broker hangs up unasked.
	maxRequestBytes = 100<<20 - 1<<10

	// linger is the least time between two small batches of one partition. A
	// write to an idle partition goes at once.
	linger = 10 * time.Millisecond

	// replicateTimeout is how long the leader waits for its followers.
	replicateTimeout = 15 * time.Second
)

// queue writes to one partition. It has one request in flight, and settles that
// before the next, which keeps the order.
type queue struct {
	*writer
	topic     string
	partition int

	// Guarded by the writer's mutex.
	blocks   []*block
	flushing bool

	// Owned by the flushing goroutine.
	limit int // of a batch; lowered when the topic refuses one
	sent  time.Time
}

// block is up to a batch's worth of queued records.
type block struct {
	data     []byte
	ends     []int
	receipts []broker.Receipt

	bodies [][]byte // of data, cut when the block is sent
	wire   []byte
}

var blocks = sync.Pool{New: func() any { return new(block) }}

// add needs the writer's mutex.
func (q *queue) add(m *broker.Message, r broker.Receipt) {
	if len(q.blocks) == 0 || q.blocks[len(q.blocks)-1].size() >= batchBytes/2 {
		q.blocks = append(q.blocks, blocks.Get().(*block))
	}
	b := q.blocks[len(q.blocks)-1]
	b.data = recordbatch.AppendBody(b.data, m)
	b.ends, b.receipts = append(b.ends, len(b.data)), append(b.receipts, r)
	if !q.flushing {
		q.flushing = true
		q.tasks.Go(q.flush)
	}
}

func (b *block) size() int { return len(b.data) + len(b.ends)*recordbatch.RecordOverhead }

func (q *queue) flush() {
	for {
		b := q.next()
		if b == nil {
			return
		}
		start := 0
		for _, end := range b.ends {
			b.bodies, start = append(b.bodies, b.data[start:end]), end
		}
		q.sent = time.Now()
		q.send(b, 0, len(b.bodies))

		if cap(b.data) <= 2*batchBytes {
			clear(b.receipts)
			clear(b.bodies)
			*b = block{b.data[:0], b.ends[:0], b.receipts[:0], b.bodies[:0], b.wire[:0]}
			blocks.Put(b)
		}
	}
}

// next takes the oldest block, or ends the flush if there is none.
func (q *queue) next() *block {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.blocks) == 0 {
		q.flushing = false
		return nil
	}
	if len(q.blocks) == 1 {
		q.mu.Unlock()
		pace.Sleep(q.open, linger-time.Since(q.sent))
		q.mu.Lock()
	}
	b := q.blocks[0]
	q.blocks[0], q.blocks = nil, q.blocks[1:]
	return b
}

// send settles the records of b in [from, to). A refused batch is halved until
// the records at fault stand alone.
func (q *queue) send(b *block, from, to int) {
	size := 0
	for _, body := range b.bodies[from:to] {
		size += len(body) + recordbatch.RecordOverhead
	}
	alone := to-from == 1
	var err error
	if alone || size <= q.limit {
		err = q.produce(b, b.bodies[from:to], q.cfg.Compression)
	}
	switch {
	case alone && errors.Is(err, broker.ErrTooLarge):
		err = q.squeeze(b, b.bodies[from], b.receipts[from])
	case !alone && errors.Is(err, broker.ErrTooLarge):
		q.limit = size / 2
		fallthrough
	case !alone && (size > q.limit || hasCode(err, kafkago.InvalidRecord, kafkago.InvalidTimestamp)):
		q.send(b, from, (from+to)/2)
		q.send(b, (from+to)/2, to)
		return
	}
	for _, r := range b.receipts[from:to] {
		r.Done(err)
	}
}

// squeeze writes a record that was too large: compressed, since it may have
// fitted its source only so, and then in each smaller form that r offers.
func (q *queue) squeeze(b *block, body []byte, r broker.Receipt) (err error) {
	for {
		// Every consumer reads gzip; zstd has the larger window.
		for _, codec := range []compress.Compression{compress.Gzip, compress.Zstd, compress.None} {
			if err = q.produce(b, [][]byte{body}, codec); !errors.Is(err, broker.ErrTooLarge) && !hasCode(err, kafkago.UnsupportedCompressionType) {
				return err
			}
		}
		smaller, ok := r.Shrink()
		if !ok {
			return err
		}
		body = recordbatch.AppendBody(nil, &smaller)
	}
}

// produce writes one batch, through any passing failure.
func (q *queue) produce(b *block, bodies [][]byte, codec compress.Compression) error {
	err := q.persist(q.topic, func() (err error) {
		// Built for each try, so that the timestamp is that of the write.
		if b.wire, err = recordbatch.Append(append(b.wire[:0], 0, 0, 0, 0), bodies, time.Now(), codec); err != nil {
			return finalError{err}
		}
		if len(b.wire) > maxRequestBytes {
			return kafkago.MessageSizeTooLarge
		}
		binary.BigEndian.PutUint32(b.wire, uint32(len(b.wire)-4))
		return q.request(b.wire)
	})
	if hasCode(err, kafkago.MessageSizeTooLarge, kafkago.RecordListTooLarge) {
		return fmt.Errorf("%w (see the topic's max.message.bytes): %w", broker.ErrTooLarge, err)
	}
	return err
}

func (q *queue) request(records []byte) error {
	partition := q.partition
	if n := q.cluster.partitions(q.topic); n > 0 {
		partition %= n // the topic may have been made anew with fewer
	}
	leader, err := q.cluster.leader(q.topic, partition)
	if err != nil {
		return err
	}
	slots := q.slotsOf(leader)
	select {
	case slots <- struct{}{}:
		defer func() { <-slots }()
	case <-q.open.Done():
		return errWriterClosed
	}
	res, err := call[*produce.Response](q.open, q.conns, leader, &rawproduce.Request{
		Acks:    int16(kafkago.RequireAll),
		Timeout: milliseconds(replicateTimeout),
		Topics: []rawproduce.RequestTopic{{
			Topic:      q.topic,
			Partitions: []rawproduce.RequestPartition{{Partition: int32(partition), RecordSet: protocol.RawRecordSet{Reader: bytes.NewReader(records)}}},
		}},
	})
	if err != nil {
		return err
	}
	if len(res.Topics) != 1 || len(res.Topics[0].Partitions) != 1 {
		return errNotKafka
	}
	p := res.Topics[0].Partitions[0]
	return codeError(p.ErrorCode, p.ErrorMessage)
}
