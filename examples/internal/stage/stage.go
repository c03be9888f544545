// Package stage runs the examples' consumers on the memory broker.
package stage

import (
	"context"
	"log"
	"log/slog"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/memory"
	"github.com/mulligan/mulligan/consumer"
)

// Group and Topic are those of every example.
const (
	Group = "billing"
	Topic = "orders"
)

// Must ends the example on an error.
func Must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// Orders returns a broker with an order for each key and value.
func Orders(keysAndValues ...string) *memory.Broker {
	b := memory.New()
	for i := 0; i < len(keysAndValues); i += 2 {
		b.Append(Topic, broker.Message{Key: []byte(keysAndValues[i]), Value: []byte(keysAndValues[i+1])})
	}
	return b
}

// Consumer returns a quiet consumer of the orders.
func Consumer(b *memory.Broker, cfg consumer.Config) *consumer.Consumer {
	cfg.Group, cfg.Topics = Group, []string{Topic}
	cfg.Logger, cfg.CommitInterval = slog.New(slog.DiscardHandler), 10*time.Millisecond
	return Must(consumer.New(b, cfg))
}

// RunUntil runs c until done, or until it ends by itself.
func RunUntil(c *consumer.Consumer, done func() bool) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	result := make(chan error)
	go func() { result <- c.Run(ctx) }()
	for !done() {
		select {
		case err := <-result:
			return err
		case <-time.After(5 * time.Millisecond):
		}
	}
	cancel()
	return <-result
}

// Settle runs c until every message in the topics is committed.
func Settle(b *memory.Broker, c *consumer.Consumer, moreTopics ...string) error {
	return RunUntil(c, func() bool {
		lag := b.Lag(Group, Topic)
		for _, topic := range moreTopics {
			lag += b.Lag(Group, topic)
		}
		return lag == 0
	})
}
