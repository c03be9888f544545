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
	"github.com/mulligan/mulligan/internal/recordbatch"
)

const (
	// A block is full at blockBytes. batchBytes is under Kafka's default limit.
	blockBytes = 512 << 10
	batchBytes = 1_000_000

	// maxRequestBytes is the default size past which a broker hangs up unasked.
	maxRequestBytes = 100<<20 - 1<<10

	// Small batches of one partition are spaced by a few times what the last one
	// took, within these bounds, so that a slow cluster gets fewer and larger ones.
	// A write to an idle partition goes at once.
	minLinger = 10 * time.Millisecond
	maxLinger = 100 * time.Millisecond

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
	filled   chan struct{} // ends a linger

	// Owned by the flushing goroutine.
	limit int       // of a batch; lowered when the topic refuses one
	due   time.Time // of the next small batch
}

// block is queued records, and their receipts.
type block struct {
	*recordbatch.Builder
	receipts []broker.Receipt
}

var blocks = sync.Pool{New: func() any { return &block{Builder: new(recordbatch.Builder)} }}

// add needs the writer's mutex.
func (q *queue) add(m *broker.Message, r broker.Receipt) {
	if n := len(q.blocks); n == 0 || q.blocks[n-1].Size() >= blockBytes {
		b := blocks.Get().(*block)
		// One that follows a full block will fill too.
		b.Reset(min(n, 1) * (blockBytes + blockBytes/8))
		q.blocks = append(q.blocks, b)
	}
	b := q.blocks[len(q.blocks)-1]
	b.Add(m)
	b.receipts = append(b.receipts, r)
	if !q.flushing {
		q.flushing = true
		q.tasks.Go(q.flush)
	} else if b.Size() >= blockBytes {
		select {
		case q.filled <- struct{}{}:
		default:
		}
	}
}

func (q *queue) flush() {
	for b := q.next(); b != nil; b = q.next() {
		start := time.Now()
		q.send(*b)
		q.due = start.Add(min(max(3*time.Since(start), minLinger), maxLinger))
		if b.Size() <= 2*blockBytes {
			clear(b.receipts)
			b.receipts = b.receipts[:0]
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
	if wait := time.Until(q.due); wait > 0 && q.blocks[0].Size() < blockBytes {
		q.mu.Unlock()
		select {
		case <-time.After(wait):
		case <-q.filled:
		}
		q.mu.Lock()
	}
	b := q.blocks[0]
	q.blocks[0], q.blocks = nil, q.blocks[1:]
	return b
}

// send settles the records of b. A refused batch is halved until the records at
// fault stand alone.
func (q *queue) send(b block) {
	alone := b.Len() == 1
	var err error
	if alone || b.Size() <= q.limit {
		err = q.produce(b.Builder, q.cfg.Compression)
	}
	switch {
	case alone && errors.Is(err, broker.ErrTooLarge):
		err = q.squeeze(b.Builder, b.receipts[0])
	case !alone && errors.Is(err, broker.ErrTooLarge):
		q.limit = b.Size() - b.Size()/4
		fallthrough
	case !alone && (b.Size() > q.limit || errors.Is(err, broker.ErrInvalidMessage)):
		half := b.Len() / 2
		q.send(block{b.Slice(0, half), b.receipts[:half]})
		q.send(block{b.Slice(half, b.Len()), b.receipts[half:]})
		return
	}
	for _, r := range b.receipts {
		r.Done(err)
	}
}

// squeeze writes a record that was too large: compressed, since it may have
// fitted its source only so, and then in each smaller form that r offers.
func (q *queue) squeeze(b *recordbatch.Builder, r broker.Receipt) (err error) {
	for {
		// Every consumer reads gzip; zstd has the larger window.
		for _, codec := range []compress.Compression{compress.Gzip, compress.Zstd, compress.None} {
			if err = q.produce(b, codec); !errors.Is(err, broker.ErrTooLarge) && !hasCode(err, kafkago.UnsupportedCompressionType) {
				return err
			}
		}
		smaller, ok := r.Shrink(b.First(q.topic))
		if !ok {
			return err
		}
		b = new(recordbatch.Builder) // smaller points into the old one
		b.Add(&smaller)
	}
}

// produce writes one batch, through any passing failure.
func (q *queue) produce(b *recordbatch.Builder, codec compress.Compression) error {
	if b.Weight() > int64(q.cfg.MaxBatchBytes) { // it would stop whoever reads it with these settings
		return fmt.Errorf("write to topic %q: %w (see MaxBatchBytes, which is %d)", q.topic, broker.ErrTooLarge, q.cfg.MaxBatchBytes)
	}
	corrupt := 0
	err := q.persist(q.topic, func() error {
		batch, err := b.Seal(time.Now(), codec) // for each try, so that the time is that of the write
		switch {
		case err != nil:
			return finalError{err}
		case len(batch) > maxRequestBytes:
			return kafkago.MessageSizeTooLarge
		}
		// A batch that was damaged on its way gets CORRUPT_MESSAGE. Brokers that predate
		// INVALID_RECORD also give that to a record which they will never take.
		if err = q.request(batch); hasCode(err, kafkago.InvalidMessage) {
			corrupt++
		}
		if corrupt == checksumTries || hasCode(err, kafkago.InvalidRecord, kafkago.InvalidTimestamp) {
			return final("%w: %w", broker.ErrInvalidMessage, err)
		}
		return err
	})
	if hasCode(err, kafkago.MessageSizeTooLarge, kafkago.RecordListTooLarge) {
		return fmt.Errorf("%w (see the topic's max.message.bytes): %w", broker.ErrTooLarge, err)
	}
	return err
}

func (q *queue) request(batch []byte) error {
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
	req := &rawproduce.Request{
		Acks:    int16(kafkago.RequireAll),
		Timeout: milliseconds(replicateTimeout),
		Topics: []rawproduce.RequestTopic{{
			Topic: q.topic,
			Partitions: []rawproduce.RequestPartition{{
				Partition: int32(partition),
				// The length alone. The batch ends the request, and follows uncopied.
				RecordSet: protocol.RawRecordSet{Reader: bytes.NewReader(binary.BigEndian.AppendUint32(nil, uint32(len(batch))))},
			}},
		}},
	}
	var res *produce.Response
	if err := q.conns.use(q.open, leader, requestTimeout, func(c *conn) (err error) {
		res, err = roundTrip[*produce.Response](c, req, batch...)
		return err
	}); err != nil {
		return err
	}
	if len(res.Topics) != 1 || len(res.Topics[0].Partitions) != 1 {
		return errNotKafka
	}
	p := res.Topics[0].Partitions[0]
	return codeError(p.ErrorCode, p.ErrorMessage)
}
