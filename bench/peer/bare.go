package peer

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Bare is a read of a whole topic with franz-go, outside any group, that looks at
// no record. With To it is also an asynchronous copy, with acks=all.
type Bare struct {
	Brokers   []string
	Topic, To string
	Records   int64

	// Tuned has larger fetches and buffers, pooled records and no idempotence.
	Tuned bool
}

// Run returns once every record is read, and every copy confirmed.
func (b Bare) Run(ctx context.Context) error {
	opts := []kgo.Opt{
		kgo.SeedBrokers(b.Brokers...), kgo.ConsumeTopics(b.Topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
	}
	if b.Tuned {
		opts = append(opts, kgo.FetchMaxPartitionBytes(4<<20), kgo.WithPools(new(recordPool)),
			kgo.DisableIdempotentWrite(), kgo.ProducerLinger(5*time.Millisecond), kgo.MaxBufferedRecords(50_000))
	}
	client, err := kgo.NewClient(opts...)
	if err != nil {
		return err
	}
	defer client.Close()

	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	confirmed := func(_ *kgo.Record, err error) {
		if err != nil {
			fail(err)
		}
	}
	for left := b.Records; left > 0 && ctx.Err() == nil; {
		fetches := client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			fail(err)
		}
		for r := range fetches.RecordsAll() {
			if left--; b.To == "" {
				r.Recycle()
			} else {
				client.Produce(ctx, &kgo.Record{Topic: b.To, Key: r.Key, Value: r.Value, Headers: r.Headers}, confirmed)
			}
		}
	}
	_ = client.Flush(ctx) // it fails only with ctx
	return context.Cause(ctx)
}
