// Package amqp connects Mulligan to RabbitMQ, over AMQP 0-9-1.
//
//	b, err := amqp.New(amqp.Config{URLs: []string{"amqp://localhost"}})
//	defer b.Close()
//
// A topic is a classic or a quorum queue, which its consumers share whatever their
// group. A message is acknowledged once it is settled, and only on the channel
// that delivered it. Each write is persistent, mandatory and confirmed. A set-up that
// is known to drop messages is refused at start.
//
// It speaks through rabbitmq/amqp091-go, with that library's recovery off: it
// would send an old delivery's tag on a new channel.
package amqp

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/queue"
)

const system = "rabbitmq"

// Broker is a virtual host of a RabbitMQ cluster. It is safe for concurrent use.
type Broker struct {
	cfg   Config
	nodes []node
	turn  atomic.Int64 // the node to try first

	open  context.Context
	close context.CancelFunc

	likeStream sync.Map // the routes where a write has failed as it would at a stream

	ladders *ladders
}

var _ broker.Broker = (*Broker)(nil)

// New checks cfg. It connects to nothing until the broker is used.
func New(cfg Config) (*Broker, error) {
	cfg = cfg.withDefaults()
	nodes, err := cfg.nodes()
	if err = errors.Join(err, cfg.check()); err != nil {
		return nil, fmt.Errorf("amqp.Config: %w", err)
	}
	b := &Broker{cfg: cfg, nodes: nodes, ladders: newLadders()}
	b.open, b.close = context.WithCancel(context.Background())
	return b, nil
}

// Close closes every connection. A consumer that is still running returns an
// error, so let Run return first.
func (b *Broker) Close() error {
	b.close()
	return nil
}

// System implements [broker.Broker].
func (b *Broker) System() string { return system }

// DrainLimit implements [broker.Broker].
func (b *Broker) DrainLimit() time.Duration { return 0 }

// Prepare implements [broker.Broker]. Like Subscribe, it refuses a destination of moves
// that would drop them; see [Config.AllowLossyQueues].
func (b *Broker) Prepare(ctx context.Context, destinations []broker.Destination) error {
	_, err := b.prepare(ctx, broker.Request{Destinations: destinations})
	return err
}

// Subscribe implements [broker.Broker].
func (b *Broker) Subscribe(ctx context.Context, req broker.Request) (broker.Subscription, error) {
	plan, err := b.prepare(ctx, req)
	if err != nil {
		return nil, err
	}
	stop := keepAlive{b, plan.waitQueues, firstNotify(req.Notify)}.start()
	sub, err := queue.Subscribe(ctx, req, queue.Protocol[uint64]{
		System: system,
		Window: b.cfg.Prefetch,
		Connect: func(ctx context.Context, in *queue.Inbox[uint64]) (queue.Link[uint64], error) {
			return b.link(ctx, req, plan.limits, in)
		},
	})
	if err != nil {
		stop()
		return nil, err
	}
	return subscription{sub, stop}, nil
}

// NewWriter implements [broker.Broker].
func (b *Broker) NewWriter(notify func(broker.Notice)) broker.Writer {
	return queue.NewWriter(system, func(ctx context.Context, topic string) (queue.Publisher, error) {
		return b.publisher(ctx, func(err error) {
			if notify != nil {
				notify(broker.Notice{Kind: broker.WriteFailed, Topic: topic, Err: fmt.Errorf("%s: write to %q: %w", system, topic, err)})
			}
		})
	}, notify)
}
