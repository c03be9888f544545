package amqp

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/pace"
	"github.com/mulligan/mulligan/internal/queue"
)

// saveTime is how long a new quorum queue or stream takes to be safe from a crash of its
// node. RabbitMQ confirms writes to it at once, but records the queue itself in a table
// that it saves after half a second without a change, which takes up to two such periods.
const saveTime = 1500 * time.Millisecond

// briefly runs work on a connection of its own, and through passing failures for
// as long as a start may take. It returns once the queues that work created are on disk.
func (b *Broker) briefly(ctx context.Context, work func(*conn) error) error {
	return b.brieflyWith(ctx, func(_ context.Context, c *conn) error { return work(c) })
}

// brieflyWith is briefly for work that waits.
func (b *Broker) brieflyWith(ctx context.Context, work func(context.Context, *conn) error) error {
	unsaved := false // a node that died in the wait makes the queue anew when it is back
	err := queue.Start(ctx, func(ctx context.Context) error {
		c, err := b.dial(ctx)
		if err != nil {
			return err
		}
		defer c.hangUp()
		defer c.during(ctx)()
		c.unsaved = unsaved
		if err = work(ctx, c); err == nil {
			err = c.awaitSaved(ctx)
		}
		if unsaved = c.unsaved; err != nil && ctx.Err() != nil {
			return fmt.Errorf("the broker did not answer: %w; the last request was cut off: %s", context.Cause(ctx), err.Error())
		}
		return err
	})
	return named(err)
}

// create declares a queue that does not exist.
func (c *conn) create(name string, args amqp091.Table) error {
	c.unsaved = true
	return c.declare(name, args)
}

// awaitSaved returns once the queues that were created are on disk.
func (c *conn) awaitSaved(ctx context.Context) (err error) {
	if c.unsaved {
		err = c.outlastSave(ctx)
		c.unsaved = err != nil
	}
	return err
}

// outlastSave waits for saveTime, and makes sure that the node has lived through it.
func (c *conn) outlastSave(ctx context.Context) error {
	if !pace.Sleep(ctx, saveTime) {
		return context.Cause(ctx)
	}
	return c.ask(func(*amqp091.Channel) error { return nil })
}

func named(err error) error {
	if err != nil {
		return fmt.Errorf("%s: %w", system, err)
	}
	return nil
}

// ask runs a request on a channel of its own, because a refusal closes that.
func (c *conn) ask(request func(*amqp091.Channel) error) error {
	ch, err := c.Channel()
	if err != nil {
		return err
	}
	defer ch.Close()
	return request(ch)
}

// absent tells a name that does not exist from a queue whose node is down, which
// has the same code.
func absent(err error) bool {
	return code(err) == amqp091.NotFound && strings.Contains(err.Error(), "NOT_FOUND - no ")
}

// ready returns how many messages wait in a queue, or an error that matches
// [broker.ErrNoTopic].
func (c *conn) ready(name string) (count int, err error) {
	if name != "" && len(name) <= maxName {
		err = c.ask(func(ch *amqp091.Channel) error {
			q, err := ch.QueueDeclarePassive(name, true, false, false, false, nil)
			count = q.Messages
			return err
		})
		if !absent(err) {
			return count, judge(err)
		}
	}
	return 0, queue.Final(fmt.Errorf("queue %q: %w", name, broker.ErrNoTopic))
}

// hasQueue takes it on trust that a queue exists which this user may not look at.
func (c *conn) hasQueue(name string) (bool, error) {
	_, err := c.ready(name)
	if isNoTopic(err) {
		return false, nil
	}
	if code(err) == amqp091.AccessRefused {
		return true, nil
	}
	return err == nil, err
}

func (c *conn) hasExchange(name string) (bool, error) {
	err := c.ask(func(ch *amqp091.Channel) error {
		return ch.ExchangeDeclarePassive(name, amqp091.ExchangeDirect, true, false, false, false, nil)
	})
	if absent(err) || code(err) == amqp091.AccessRefused {
		return !absent(err), nil
	}
	return err == nil, err
}

func (c *conn) declare(name string, args amqp091.Table) error {
	if name == "" || len(name) > maxName {
		return queue.Final(fmt.Errorf("the name of queue %q must have 1 to %d bytes", name, maxName))
	}
	if err := c.ask(func(ch *amqp091.Channel) error {
		_, err := ch.QueueDeclare(name, true, false, false, false, args)
		return err
	}); err != nil {
		return judge(fmt.Errorf("declare queue %q: %w", name, err))
	}
	return nil
}

// HasTopic implements [broker.Broker]. Of a topic with a target, it tells whether
// the exchange exists.
func (b *Broker) HasTopic(ctx context.Context, topic string) (has bool, err error) {
	err = b.briefly(ctx, func(c *conn) (err error) {
		if r, routed := b.cfg.Targets[topic]; routed {
			has, err = c.hasExchange(r.Exchange)
		} else {
			has, err = c.hasQueue(topic)
		}
		return err
	})
	return has, err
}

func isNoTopic(err error) bool { return errors.Is(err, broker.ErrNoTopic) }
