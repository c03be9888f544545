package peer

import (
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"runtime"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/mulligan/mulligan/bench/trial"
)

// BarePool calls the handler from Concurrency goroutines, with no broker and no order.
func BarePool(ctx context.Context, t *trial.Trial) error {
	value := trial.AppendValue(nil, 0, nil)
	var taken atomic.Int64
	for range t.Concurrency {
		go func() {
			for n := taken.Add(1); n <= t.Messages(); n = taken.Add(1) {
				_ = t.Handle(int(n%int64(t.Partitions)), value, 0) // none fails
			}
		}()
	}
	<-ctx.Done()
	return nil
}

// BareFetch fetches into new buffers, checks CRCs and slices out the values,
// with no group and no policy. It reads uncompressed batches only.
func BareFetch(ctx context.Context, t *trial.Trial) error {
	readers := min(t.Partitions, 2*runtime.GOMAXPROCS(0))
	errs := make(chan error, readers)
	for first := range readers {
		go func() { errs <- fetchEvery(ctx, t, first, readers) }()
	}
	for range readers {
		if err := <-errs; err != nil {
			return err
		}
	}
	<-ctx.Done()
	return nil
}

// fetchEvery reads the partitions first, first+step, …, one after another.
func fetchEvery(ctx context.Context, t *trial.Trial, first, step int) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(t.Brokers...))
	if err != nil {
		return err
	}
	defer client.Close()
	topics, err := kadm.NewClient(client).ListTopics(ctx, t.Topic)
	if err != nil {
		return err
	}
	topic := topics[t.Topic]

	for p := first; p < t.Partitions; p += step {
		wanted := kmsg.NewFetchRequestTopicPartition()
		wanted.Partition, wanted.FetchOffset, wanted.PartitionMaxBytes = int32(p), t.From, 8<<20
		for wanted.FetchOffset < t.To {
			req := kmsg.NewPtrFetchRequest()
			req.IsolationLevel = 1
			req.Topics = []kmsg.FetchRequestTopic{{Topic: t.Topic, TopicID: topic.ID, Partitions: []kmsg.FetchRequestTopicPartition{wanted}}}
			resp, err := req.RequestWith(ctx, client.Broker(int(topic.Partitions[int32(p)].Leader)))
			if err == nil {
				err = kerr.ErrorForCode(resp.ErrorCode)
			}
			if err != nil {
				return err
			}
			if wanted.FetchOffset, err = slice(t, resp.Topics[0].Partitions[0], wanted.FetchOffset); err != nil {
				return err
			}
		}
	}
	return nil
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// slice handles the records from offset next on, and returns the offset after them.
func slice(t *trial.Trial, fetched kmsg.FetchResponseTopicPartition, next int64) (int64, error) {
	const lengthAt, lengthEnd, crcAt, crcEnd, recordsAt = 8, 12, 17, 21, 61
	for rest := fetched.RecordBatches; len(rest) >= recordsAt; {
		size := lengthEnd + int(binary.BigEndian.Uint32(rest[lengthAt:]))
		if size > len(rest) {
			break
		}
		if crc32.Checksum(rest[crcEnd:size], castagnoli) != binary.BigEndian.Uint32(rest[crcAt:]) {
			return next, errors.New("a batch fails its CRC")
		}
		offset := int64(binary.BigEndian.Uint64(rest))
		for records := rest[recordsAt:size]; len(records) > 0; offset++ {
			var record []byte
			record, records = cut(records)
			_, timestamp := binary.Varint(record[1:])
			_, delta := binary.Varint(record[1+timestamp:])
			_, record = cut(record[1+timestamp+delta:]) // the key
			if value, _ := cut(record); offset >= next {
				_ = t.Handle(int(fetched.Partition), value, 0) // none fails
				next = offset + 1
			}
		}
		rest = rest[size:]
	}
	return next, kerr.ErrorForCode(fetched.ErrorCode)
}

// cut takes a field that begins with its length.
func cut(b []byte) (field, rest []byte) {
	size, n := binary.Varint(b)
	return b[n:][:size], b[n+int(size):]
}
