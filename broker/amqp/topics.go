package amqp

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/queue"
)

// briefly runs work on a connection of its own, and through passing failures for
// as long as a start may take.
func (b *Broker) briefly(ctx context.Context, work func(*conn) error) error {
	err := queue.Start(ctx, func(ctx context.Context) error {
		c, err := b.dial(ctx)
		if err != nil {
			return err
		}
		defer c.hangUp()
		defer c.during(ctx)()
		if err = work(c); err != nil && ctx.Err() != nil {
			return fmt.Errorf("the broker did not answer: %w", context.Cause(ctx))
		}
		return err
	})
	return named(err)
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

// prepare makes sure that every queue and exchange of req exists.
func (b *Broker) prepare(ctx context.Context, req broker.Request) error {
	queues := req.Reads()
	for _, d := range req.Destinations {
		if _, routed := b.cfg.Targets[d.Topic]; !routed && !slices.Contains(queues, d.Topic) {
			queues = append(queues, d.Topic)
		}
	}
	return b.briefly(ctx, func(c *conn) error {
		if err := b.prepareQueues(c, queues); err != nil {
			return err
		}
		for _, d := range req.Destinations {
			if r, routed := b.cfg.Targets[d.Topic]; routed {
				if has, err := c.hasExchange(r.Exchange); err != nil {
					return err
				} else if !has {
					return queue.Final(fmt.Errorf("exchange %q, in the target of %q, does not exist; create and bind it", r.Exchange, d.Topic))
				}
			}
			if err := b.prepareLadder(c, d); err != nil {
				return err
			}
		}
		return nil
	})
}

func (b *Broker) prepareQueues(c *conn, names []string) error {
	var missing []string
	for _, name := range names {
		has, err := c.hasQueue(name)
		switch {
		case err != nil || has:
		case b.cfg.CreateTopics:
			err = c.declare(name, amqp091.Table{amqp091.QueueTypeArg: amqp091.QueueTypeQuorum, "x-delivery-limit": noLimit})
		default:
			missing = append(missing, name)
		}
		if err != nil {
			return err
		}
	}
	if len(missing) > 0 {
		return queue.Final(fmt.Errorf("queues %q do not exist; create them, or set CreateTopics", missing))
	}
	return nil
}

// noLimit is a delivery limit that is never reached. Only RabbitMQ 4 has -1 for that.
const noLimit = int32(math.MaxInt32)

func isNoTopic(err error) bool { return errors.Is(err, broker.ErrNoTopic) }
