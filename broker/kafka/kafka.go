// Package kafka connects Mulligan to Apache Kafka.
//
//	b, err := kafka.New(kafka.Config{Brokers: []string{"localhost:9092"}})
//	defer b.Close()
//
// It reads only committed records, checks every CRC, commits only under the
// generation that fetched, and has each write confirmed by all in-sync replicas.
//
// It speaks through segmentio/kafka-go's protocol, SASL, compression and
// balancer packages. It uses neither that library's Reader, which commits
// partitions that it no longer owns and delivers aborted records, nor its
// Writer, which can reorder batches and fails a bad record's neighbours.
package kafka

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/mulligan/mulligan/broker"
)

// startTimeout is how long Subscribe keeps trying a cluster that is not there.
const startTimeout = 10 * time.Second

// Broker is a Kafka cluster. It is safe for concurrent use.
type Broker struct {
	cfg     Config
	conns   *pool
	cluster *cluster
}

var _ broker.Broker = (*Broker)(nil)

// New checks cfg. It connects to nothing until the broker is used.
func New(cfg Config) (*Broker, error) {
	cfg, err := cfg.resolve()
	if err != nil {
		return nil, fmt.Errorf("kafka.Config: %w", err)
	}
	conns := newPool(cfg)
	return &Broker{cfg, conns, newCluster(conns, cfg.Brokers)}, nil
}

// Close closes every connection. A consumer that is still running returns an
// error, so let Run return first.
func (b *Broker) Close() error {
	b.conns.close()
	return nil
}

// System implements [broker.Broker].
func (b *Broker) System() string { return "kafka" }

// DrainLimit implements [broker.Broker].
func (b *Broker) DrainLimit() time.Duration {
	return min(b.cfg.SessionTimeout, b.cfg.RebalanceTimeout)
}

// Prepare implements [broker.Broker].
func (b *Broker) Prepare(ctx context.Context, destinations []broker.Destination) error {
	notify := func(n broker.Notice) {
		for _, d := range destinations {
			if d.Topic == n.Topic && d.Notify != nil {
				d.Notify(n)
			}
		}
	}
	_, err := b.Subscribe(ctx, broker.Request{Destinations: destinations, Notify: notify}) // which joins nothing yet
	return err
}

// Subscribe implements [broker.Broker].
func (b *Broker) Subscribe(ctx context.Context, req broker.Request) (broker.Subscription, error) {
	s := &subscription{Broker: b, req: req, topics: req.Reads(), known: make(map[string]int)}
	slices.Sort(s.topics)
	err := briefly(ctx, func(ctx context.Context) (err error) {
		if err = b.cluster.checkAdvertised(ctx); err == nil {
			s.settings, err = b.prepareTopics(ctx, req)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	s.reportUnsafeTopics()
	for _, topic := range req.Topics {
		s.known[topic] = b.cluster.partitions(topic)
	}
	return s, nil
}
