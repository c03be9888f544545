// Package peer has the consumers that are compared. All give the same
// guarantees, as far as their client library allows.
package peer

import (
	"context"
	"slices"
	"time"

	"github.com/mulligan/mulligan/bench/trial"
	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/kafka"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/errorpolicy"
)

// notice is the value of a notification.
var notice = []byte(`{"event":"order.refused"}`)

// Mulligan runs with default settings, but for what the task asks.
func Mulligan(ctx context.Context, t *trial.Trial) error {
	secure, err := t.TLS()
	if err != nil {
		return err
	}
	b, err := kafka.New(kafka.Config{Brokers: t.Brokers, TLS: secure})
	if err != nil {
		return err
	}
	defer b.Close()

	cfg := consumer.Config{
		Group:            t.Group,
		Topics:           []string{t.Topic},
		OnError:          chain(t),
		Order:            [...]consumer.Order{consumer.ByPartition, consumer.ByKey, consumer.Unordered}[t.Order],
		Concurrency:      t.Concurrency,
		ExecutionTimeout: t.Timeout,
		MaxBufferedBytes: t.Memory,
	}
	setHandler(&cfg, t)
	return runMulligan(ctx, b, t, cfg)
}

func runMulligan(ctx context.Context, b broker.Broker, t *trial.Trial, cfg consumer.Config) error {
	c, err := consumer.New(b, cfg)
	if err != nil {
		return err
	}

	// An Observer would add to the cost of every message, so Status tells when
	// the last is settled. Until then a shutdown could leave it to the next owner.
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	go func() {
		defer stop()
		<-t.Called
		for slices.ContainsFunc(c.Status().Partitions, unsettled) {
			time.Sleep(time.Millisecond)
		}
		if t.Moves() && t.Bad > 0 {
			t.Confirm(t.Bad)
		}
		<-ctx.Done()
	}()
	return c.Run(running)
}

func unsettled(p consumer.PartitionStatus) bool {
	return p.Running+p.Waiting+p.Queued+len(p.Oldest) > 0
}

func setHandler(cfg *consumer.Config, t *trial.Trial) {
	switch {
	case t.Batch:
		cfg.Batch.Handler = func(_ context.Context, batch []broker.Message) error {
			var failures consumer.Failures
			for i := range batch {
				if err := t.Handle(batch[i].Partition, batch[i].Value, 0); err != nil {
					failures.Add(batch[i], err)
				}
			}
			return failures.OthersDone()
		}
	case t.JSON:
		cfg.Handler = consumer.JSON(func(_ context.Context, m broker.Message, _ trial.Document) error {
			return t.Handle(m.Partition, m.Value, 0)
		})
	case t.Policy == trial.RetryOnce || t.Policy == trial.RetryTopic:
		cfg.Handler = func(_ context.Context, m broker.Message) error { return t.Handle(m.Partition, m.Value, m.Attempt()) }
	default:
		cfg.Handler = func(_ context.Context, m broker.Message) error { return t.Handle(m.Partition, m.Value, 0) }
	}
}

func chain(t *trial.Trial) errorpolicy.ErrorPolicyChain {
	wait := errorpolicy.Fixed(t.Wait)
	retry, move := errorpolicy.Retry().Backoff(wait), errorpolicy.MoveMessage(t.Moved)
	switch t.Policy {
	case trial.Skip:
		return errorpolicy.Chain(errorpolicy.Skip())
	case trial.RetryTopic:
		return errorpolicy.Chain(move.MaxFailedAttempts(1).RetryAfter(wait))
	case trial.RetryOnce, trial.Stuck:
		return errorpolicy.Chain(retry)
	case trial.Publish:
		move = move.Publish(t.Notices, func(_ context.Context, f errorpolicy.Failure) (*broker.Message, error) {
			return &broker.Message{Key: f.Message.Key, Value: notice}, nil
		})
	}
	return errorpolicy.Chain(retry.MaxFailedAttempts(trial.Tries-1), move)
}
