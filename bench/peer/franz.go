package peer

import (
	"context"
	"hash/maphash"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/mulligan/mulligan/bench/trial"
)

// FranzLoop is the usual franz-go consumer: a goroutine for each partition,
// which waits for each dead letter to be confirmed.
func FranzLoop(ctx context.Context, t *trial.Trial) error {
	return (&franz{Trial: t}).run(ctx, kgo.ProducerLinger(0))
}

// FranzBest does not wait for dead letters, and gives them Mulligan's headers.
// Under ByKey it spreads keys over Concurrency lanes.
func FranzBest(ctx context.Context, t *trial.Trial) error {
	f := &franz{Trial: t, async: true, laneOf: map[string]int{}}
	if t.Order == trial.ByKey {
		f.lanes = make([]chan share, t.Concurrency)
	}
	return f.run(ctx, kgo.ProducerLinger(5*time.Millisecond), kgo.MaxBufferedRecords(50_000))
}

const fetchBytes = 32 << 20

type franz struct {
	*trial.Trial
	async bool
	lanes []chan share

	client   *kgo.Client
	notifier *kgo.Client // a promise of client would deadlock on its own full buffer
	fail     context.CancelCauseFunc
	skips    skipLog
	records  recordPool
	laneOf   map[string]int
}

// recordPool reuses the Records, and not the bytes that a handler may keep.
type recordPool struct{ sync.Pool }

func (p *recordPool) GetRecords(n int) []kgo.Record {
	if s, ok := p.Get().(*[]kgo.Record); ok && cap(*s) >= n {
		return (*s)[:n]
	}
	return make([]kgo.Record, n, n+n/16)
}

func (p *recordPool) PutRecords(s []kgo.Record) { p.Put(&s) }

// A chunk is what one poll gave of one partition. It is marked for commit once
// it, and every chunk before it, has nothing pending.
type chunk struct {
	records []*kgo.Record
	last    kgo.Record
	pending sync.WaitGroup
}

// A share is the part of a chunk that goes to one goroutine.
type share struct {
	records []*kgo.Record
	*chunk
}

type topicPartition struct {
	topic     string
	partition int32
}

type franzPartition struct {
	work   chan share
	chunks chan *chunk
}

func (f *franz) run(ctx context.Context, opts ...kgo.Opt) error {
	secure, err := f.TLS()
	if err != nil {
		return err
	}
	opts = append(opts, kgo.SeedBrokers(f.Brokers...), kgo.DialTLSConfig(secure), kgo.ProducerBatchCompression(kgo.NoCompression()),
		kgo.DisableIdempotentWrite()) // Mulligan's writes are not idempotent either
	if f.Policy == trial.Publish {
		if f.notifier, err = kgo.NewClient(opts...); err != nil {
			return err
		}
		defer f.notifier.Close()
	}
	topics := []string{f.Topic}
	if f.Policy == trial.RetryTopic {
		topics = append(topics, f.Moved)
		opts = append(opts, kgo.FetchMaxWait(50*time.Millisecond))
	}
	f.client, err = kgo.NewClient(append(opts,
		kgo.ConsumerGroup(f.Group), kgo.ConsumeTopics(topics...),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.AutoCommitMarks(), kgo.AutoCommitInterval(time.Second),
		kgo.WithPools(&f.records),
		kgo.FetchMaxBytes(1<<20), // until the clock starts: see poll
	)...)
	if err != nil {
		return err
	}
	defer f.client.Close()

	polling, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	f.fail = fail
	f.poll(polling)
	if ctx.Err() == nil {
		return context.Cause(polling)
	}
	return f.client.CommitMarkedOffsets(context.WithoutCancel(ctx))
}

// poll returns once ctx has ended and all that it read is marked.
func (f *franz) poll(ctx context.Context) {
	var running sync.WaitGroup
	for i := range f.lanes {
		f.lanes[i] = make(chan share, 64)
		go f.work(f.lanes[i])
	}
	partitions, seed := map[topicPartition]franzPartition{}, maphash.MakeSeed()
	for ctx.Err() == nil {
		fetches := f.client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			f.fail(err)
		}
		// Large fetches are faster, but the first is decoded before the clock starts.
		f.client.UpdateFetchMaxBytes(fetchBytes, int32(max(1<<20, fetchBytes/f.Partitions)))
		fetches.EachPartition(func(fetched kgo.FetchTopicPartition) {
			if len(fetched.Records) == 0 {
				return
			}
			id := topicPartition{fetched.Topic, fetched.Partition}
			p, ok := partitions[id]
			if !ok {
				p = franzPartition{make(chan share, 2), make(chan *chunk, 4096)}
				partitions[id] = p
				go f.work(p.work)
				running.Go(func() { f.mark(p.chunks) })
			}
			p.chunks <- f.deal(fetched.Records, p.work, seed)
		})
	}
	for _, p := range partitions {
		close(p.chunks)
	}
	running.Wait()
}

// deal hands records to their partition's goroutine or, a slice each, to lanes.
func (f *franz) deal(records []*kgo.Record, partition chan<- share, seed maphash.Seed) *chunk {
	last := records[len(records)-1]
	c := &chunk{records: records, last: kgo.Record{Topic: last.Topic, Partition: last.Partition, Offset: last.Offset, LeaderEpoch: last.LeaderEpoch}}
	if f.lanes == nil {
		c.pending.Add(1)
		partition <- share{records, c}
		return c
	}
	byLane := make([][]*kgo.Record, len(f.lanes))
	for _, r := range records {
		i := f.lane(r.Key, seed)
		if byLane[i] == nil {
			byLane[i] = make([]*kgo.Record, 0, 1+2*len(records)/len(f.lanes))
		}
		byLane[i] = append(byLane[i], r)
	}
	for i, some := range byLane {
		if some != nil {
			c.pending.Add(1)
			f.lanes[i] <- share{some, c}
		}
	}
	return c
}

// lane hashes a key. For a slow handler, the fullest lane decides the rate, so
// keys are then dealt to the lanes in turn.
func (f *franz) lane(key []byte, seed maphash.Seed) int {
	if f.Sleep == 0 {
		return int(maphash.Bytes(seed, key) % uint64(len(f.lanes)))
	}
	i, ok := f.laneOf[string(key)]
	if !ok {
		i = len(f.laneOf) % len(f.lanes)
		f.laneOf[string(key)] = i
	}
	return i
}

func (f *franz) work(shares <-chan share) {
	for s := range shares {
		for _, r := range s.records {
			f.handle(r, s.chunk)
		}
		s.pending.Done()
	}
}

func (f *franz) mark(chunks <-chan *chunk) {
	for c := range chunks {
		c.pending.Wait()
		f.client.MarkCommitRecords(&c.last)
		for _, r := range c.records {
			r.Recycle()
		}
	}
}
