package kafka

import (
	"errors"
	"math"
	"time"

	"github.com/segmentio/kafka-go/protocol/fetch"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/recordbatch"
)

const (
	// maxResponseBytes bounds one response, but for a first batch that is larger.
	maxResponseBytes = 32 << 20

	// maxGuessBytes bounds what is asked for a batch of unknown size. A larger one
	// is worth a request of its own.
	maxGuessBytes = 2 << 20
)

var errUnanswered = errors.New("the fetch response leaves the partition out")

type partitionID struct {
	topic     string
	partition int
}

// fetch makes one request for reads, and passes each on: to its consumer, back
// to a queue, or to repair. It calls answered when the wait is over.
func (f *fetcher) fetch(addr string, reads []*read, wait time.Duration, answered func()) {
	req := &fetch.Request{
		ReplicaID:      -1,
		MaxWaitTime:    milliseconds(wait),
		MinBytes:       1,
		MaxBytes:       maxResponseBytes,
		IsolationLevel: readCommitted,
		SessionEpoch:   -1,
	}
	open := make(map[partitionID]*read, len(reads))
	for _, r := range reads {
		c := f.claims[r.claim]
		open[partitionID{c.Topic, c.Partition}] = r
		// The order is kept: the broker serves an oversized batch only to the
		// first partition, and reads that got nothing have come to the front.
		if len(req.Topics) == 0 || req.Topics[len(req.Topics)-1].Topic != c.Topic {
			req.Topics = append(req.Topics, fetch.RequestTopic{Topic: c.Topic})
		}
		t := &req.Topics[len(req.Topics)-1]
		t.Partitions = append(t.Partitions, fetch.RequestPartition{
			Partition:          int32(c.Partition),
			CurrentLeaderEpoch: -1,
			FetchOffset:        r.offset,
			LogStartOffset:     -1,
			PartitionMaxBytes:  r.wireBytes(),
		})
	}

	var empty []*read
	err := f.conns.use(f.live, addr, wait+requestTimeout, func(c *conn) error {
		version, size, err := c.send(req)
		answered()
		if err != nil {
			return err
		}
		return readFetchResponse(c.r, version, size, min(f.cfg.MaxBatchBytes, math.MaxInt32-maxResponseBytes)+maxResponseBytes, func(p fetchedPartition) {
			id := partitionID{p.Topic, p.Partition}
			if r := open[id]; r != nil {
				delete(open, id)
				if !f.receive(r, p) {
					empty = append(empty, r)
				}
			}
		})
	})
	answered()
	f.requeueFirst(addr, empty)
	if err == nil {
		err = errUnanswered
	}
	for _, r := range open {
		f.repair(r, err)
	}
}

// wireBytes is how much to ask the broker for: what expands to maxBytes, and no
// less than a batch.
func (r *read) wireBytes() int32 {
	if r.maxBytes == 0 {
		return 1
	}
	n := max(int(float64(r.maxBytes)/r.expansion), r.largest)
	if r.largest > 0 {
		n -= n % r.largest // the broker would send a part of the next batch, to be dropped
	}
	return int32(min(n, maxResponseBytes))
}

// receive passes on a read that has news or has failed. Otherwise it returns
// false.
func (f *fetcher) receive(r *read, p fetchedPartition) bool {
	if f.live.Err() != nil {
		return true // the rest of a response may be costly to expand, and nobody waits for it
	}
	if errors.Is(p.err, errOversized) {
		p.err = final("record batch at %s/%d/%d: %w", p.Topic, p.Partition, r.offset, p.err)
	}
	if p.err != nil {
		f.repair(r, p.err)
		return true
	}
	if r.maxBytes == 0 {
		p.Records = nil
	}
	p.Topic, p.Offset = f.claims[r.claim].Topic, r.offset
	d, err := recordbatch.Decode(p.Fetched, recordbatch.Limits{Batch: f.cfg.MaxBatchBytes, Total: 2 * r.maxBytes, Cancel: f.live.Done()})
	if err != nil {
		if errors.Is(err, recordbatch.ErrChecksum) {
			f.repair(r, err)
		} else {
			f.fail(err) // at once, or the next partition's batch would be expanded too
		}
		return true
	}

	news := d.Next > r.offset || r.end < 0 || r.owed || r.offset >= p.end && time.Since(r.asked) >= quietAnswer
	r.end, r.failures, r.badCRCs, r.owed = max(p.end, d.Next), 0, 0, false
	if d.Largest > 0 {
		r.largest = d.Largest
	} else if r.maxBytes > 0 && r.offset < p.end {
		// Kafka sends nothing of a batch that does not fit, but to the first partition.
		// Waiting for that place would take a request, of all partitions, for each batch.
		r.largest = max(r.largest, min(2*int(r.wireBytes()), maxGuessBytes))
	}
	if !news {
		return false
	}
	batch := broker.Fetched{From: r.offset, Next: d.Next, End: r.end, Bytes: d.Bytes, StoredBytes: d.Wire}
	if d.Cursor != nil {
		batch.Messages, r.expansion = d.Cursor, 1+float64(d.Expanded)/float64(d.Wire)
	}
	r.deliver(batch)
	return true
}

// requeueFirst puts reads that got nothing ahead of those that did.
func (f *fetcher) requeueFirst(addr string, reads []*read) {
	if len(reads) == 0 {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	q := f.leaders[addr]
	q.waiting = append(reads, q.waiting...)
	q.wakeAll()
}
