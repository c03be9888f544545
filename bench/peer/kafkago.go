package peer

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/segmentio/kafka-go"

	"github.com/mulligan/mulligan/bench/trial"
	"github.com/mulligan/mulligan/broker"
)

// KafkaGo is one loop over a kafka-go Reader, with a long queue and rare commits.
func KafkaGo(ctx context.Context, t *trial.Trial) error {
	r := kafka.NewReader(kafka.ReaderConfig{
		Brokers: t.Brokers, GroupID: t.Group, Topic: t.Topic, IsolationLevel: kafka.ReadCommitted,
		QueueCapacity: 10_000, MaxBytes: 10 << 20, MaxWait: 250 * time.Millisecond,
	})
	defer r.Close()
	w := &kafka.Writer{
		Addr: kafka.TCP(t.Brokers...), Topic: t.Moved, Balancer: kafka.Murmur2Balancer{},
		RequiredAcks: kafka.RequireAll, BatchSize: 1,
	}
	defer w.Close()

	writing, done := context.WithoutCancel(ctx), map[int]kafka.Message{}
	commit := func() error { return r.CommitMessages(writing, slices.Collect(maps.Values(done))...) }
	for n := 1; ; n++ {
		m, err := r.FetchMessage(ctx)
		if err != nil && ctx.Err() != nil {
			return commit()
		} else if err != nil {
			return err
		}
		for range trial.Tries {
			if err = t.Handle(m.Partition, m.Value, 0); err == nil {
				break
			}
		}
		if err != nil {
			headers := append(slices.Clip(m.Headers), kafka.Header{Key: broker.HeaderFailureReason, Value: []byte(err.Error())})
			if err := w.WriteMessages(writing, kafka.Message{Key: m.Key, Value: m.Value, Headers: headers}); err != nil {
				return err
			}
			t.Confirm(1)
		}
		done[m.Partition] = m
		if n%500_000 == 0 {
			if err := commit(); err != nil {
				return err
			}
		}
	}
}
