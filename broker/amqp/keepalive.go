package amqp

import (
	"context"
	"sync"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/pace"
)

// touchInterval is how often a consumer uses each of its wait queues.
const touchInterval = time.Second

// keepAlive uses a subscription's wait queues, so that no "expires" policy deletes them.
// It has a connection of its own, because RabbitMQ can close one that reads a queue
// with no leader, and that would give back the consumer's messages.
type keepAlive struct {
	b      *Broker
	queues []*waitQueue
	notify func(broker.Notice)
}

// start returns a function that ends the work and waits for that.
func (k keepAlive) start() (stop func()) {
	ctx, cancel := context.WithCancel(k.b.open)
	var running sync.WaitGroup
	if len(k.queues) > 0 {
		running.Go(func() {
			for ; ctx.Err() == nil; pace.Sleep(ctx, touchInterval) {
				if c, err := k.b.dial(ctx); err == nil { // the consumer's link reports a broker that is away
					k.runOn(ctx, c)
				}
			}
		})
	}
	return func() {
		cancel()
		running.Wait()
	}
}

// runOn returns when ctx or the connection ends.
func (k keepAlive) runOn(ctx context.Context, c *conn) {
	hangUp := sync.OnceFunc(c.hangUp)
	defer hangUp()
	defer context.AfterFunc(ctx, hangUp)()
	var all sync.WaitGroup
	for _, w := range k.queues {
		all.Go(func() {
			for ; ctx.Err() == nil && !c.IsClosed(); pace.Sleep(ctx, touchInterval) {
				if absent(c.ask(func(ch *amqp091.Channel) error { return k.use(ctx, c, ch, w) })) {
					k.replace(c, w)
				}
			}
		})
	}
	all.Wait()
}

// use touches w until that fails. If w was missing, it gets copies again once it is on disk.
func (k keepAlive) use(ctx context.Context, c *conn, ch *amqp091.Channel, w *waitQueue) error {
	for ; ctx.Err() == nil; pace.Sleep(ctx, touchInterval) {
		if err := w.touch(ch); err != nil {
			return err
		}
		if k.b.ladders.isMissing(w.name()) && c.outlastSave(ctx) == nil {
			k.b.ladders.setMissing(w.name(), false)
		}
	}
	return nil
}

// replace reports a wait queue that is gone, once, and makes it again.
func (k keepAlive) replace(c *conn, w *waitQueue) {
	if k.b.ladders.setMissing(w.name(), true) {
		k.notify(w.lost("while this consumer ran"))
	}
	w.copies = 0
	_ = c.declare(w.name(), w.args()) // until it succeeds, copies wait in shorter queues or in the consumer
}

// subscription ends its keepAlive when it is closed.
type subscription struct {
	broker.Subscription
	stopKeepAlive func()
}

// Close implements [broker.Subscription].
func (s subscription) Close(ctx context.Context) error {
	defer s.stopKeepAlive()
	return s.Subscription.Close(ctx)
}
