package amqp

import (
	"context"
	"fmt"
	"slices"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/queue"
)

// plan is what a start has learned, and a subscription goes by.
type plan struct {
	limits     map[string]deliveryLimit // of the queues that are read
	waitQueues []*waitQueue
}

// prepare makes sure that every queue and exchange of req exists, and that none is
// known to drop messages. It takes no message from a queue that is read.
func (b *Broker) prepare(ctx context.Context, req broker.Request) (p *plan, err error) {
	queues := req.Reads()
	for _, d := range req.Destinations {
		if _, routed := b.cfg.Targets[d.Topic]; !routed && !slices.Contains(queues, d.Topic) {
			queues = append(queues, d.Topic)
		}
	}
	err = b.brieflyWith(ctx, func(ctx context.Context, c *conn) error {
		p = &plan{limits: make(map[string]deliveryLimit)}
		if err := b.prepareQueues(c, queues); err != nil {
			return err
		}
		for _, name := range req.Reads() {
			limit, warning, err := b.readLimit(c, name)
			if err != nil {
				return err
			}
			p.limits[name] = limit
			warnUnsafe(firstNotify(req.Notify), name, warning)
		}
		for _, d := range req.Destinations {
			if err := b.prepareDestination(c, d, p, firstNotify(req.Notify, d.Notify)); err != nil {
				return err
			}
		}
		return b.enableWaitQueues(ctx, c, p.waitQueues)
	})
	return p, err
}

// firstNotify returns the first that is set, or else one that does nothing.
func firstNotify(choices ...func(broker.Notice)) func(broker.Notice) {
	for _, notify := range choices {
		if notify != nil {
			return notify
		}
	}
	return func(broker.Notice) {}
}

func warnUnsafe(notify func(broker.Notice), topic string, warning error) {
	if warning != nil {
		notify(broker.Notice{Kind: broker.UnsafeTopic, Topic: topic, Err: named(warning)})
	}
}

func (b *Broker) prepareDestination(c *conn, d broker.Destination, p *plan, notify func(broker.Notice)) error {
	if r, routed := b.cfg.Targets[d.Topic]; routed {
		if has, err := c.hasExchange(r.Exchange); err != nil {
			return err
		} else if !has {
			return queue.Final(fmt.Errorf("exchange %q, in the target of %q, does not exist; create and bind it", r.Exchange, d.Topic))
		}
	}
	warning, err := b.checkDestination(c, d)
	if warnUnsafe(notify, d.Topic, warning); err != nil || !d.Retry {
		return err
	}
	waitQueues, err := b.prepareWaitQueues(c, d, notify)
	if err != nil {
		return fmt.Errorf("RetryAfter needs wait queues for %q: %w", d.Topic, err)
	}
	p.waitQueues = append(p.waitQueues, waitQueues...)
	return nil
}

func (b *Broker) prepareQueues(c *conn, names []string) error {
	var missing []string
	for _, name := range names {
		has, err := c.hasQueue(name)
		switch {
		case err != nil || has:
		case b.cfg.CreateTopics:
			err = c.create(name, amqp091.Table{amqp091.QueueTypeArg: amqp091.QueueTypeQuorum, argDeliveryLimit: int32(noLimit)})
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
