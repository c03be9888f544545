package amqp

import (
	"context"
	"errors"
	"fmt"

	amqp091 "github.com/rabbitmq/amqp091-go"
)

var errBlocked = errors.New("the broker holds back all writes")

// proveWrite finds out whether the broker takes this user's writes to queues. It
// publishes in a transaction and rolls that back, so nothing is stored or routed. It
// waits out a memory or disk alarm until ctx ends.
func (b *Broker) proveWrite(ctx context.Context) error {
	c, err := b.dial(ctx)
	if err != nil {
		return err
	}
	defer c.hangUp()
	defer c.during(ctx)()
	blocks := c.NotifyBlocked(make(chan amqp091.Blocking, 16))
	err = c.ask(func(ch *amqp091.Channel) error {
		closed := ch.NotifyClose(make(chan *amqp091.Error, 1))
		if err := ch.Tx(); err != nil {
			return err
		}
		// An alarm stops the broker from reading at a body, so this needs one.
		if ch.Publish("", "", false, false, amqp091.Publishing{Body: []byte{0}}) != nil || ch.TxRollback() != nil {
			return reasonOf(closed)
		}
		return nil
	})
	if err != nil && len(blocks) > 0 {
		return fmt.Errorf("%w: %s", errBlocked, (<-blocks).Reason)
	}
	return err
}
