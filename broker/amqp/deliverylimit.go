package amqp

import (
	"context"
	"errors"
	"fmt"
	"math"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/mulligan/mulligan/internal/queue"
)

const (
	// noLimit is a delivery limit that is never reached. Only RabbitMQ 4 has -1 for that.
	noLimit = math.MaxInt32

	// assumedLimit stands for a limit that cannot be read. A message is then renewed
	// once it was given back three times. That saves it from a limit of 3 or more, and
	// keeps its place in order through a reconnect and a restart.
	assumedLimit = 4
)

// deliveryLimit is how often a queue takes a message back. Once more, and it drops
// the message. The end of a channel gives back all that is unacknowledged on it.
type deliveryLimit struct {
	count   int64
	assumed bool
}

var unlimited = deliveryLimit{count: noLimit}

func (l deliveryLimit) String() string {
	if l.assumed {
		return "a delivery limit that cannot be read (RabbitMQ's default is 20, and a policy may set less)"
	}
	return fmt.Sprintf("a delivery limit of %d", l.count)
}

// deliveryCount returns how often d was given back before.
func deliveryCount(d *amqp091.Delivery) int64 {
	if !d.Redelivered { // a publisher may have copied the header
		return 0
	}
	count, _ := d.Headers[wireDeliveryCount].(int64)
	return count
}

// near reports whether a message with this count has used three quarters of the
// limit. The rest is for the sessions that end before its renewal is confirmed.
func (l deliveryLimit) near(count int64) bool {
	return l != unlimited && count >= max(1, l.count-max(1, l.count/4))
}

// reached reports whether a message with this count is known to be dropped if it is given back.
func (l deliveryLimit) reached(count int64) bool { return !l.assumed && count >= l.count }

// readLimit returns the delivery limit to go by for a queue that is to be consumed,
// and a warning if the config overrules one that drops. It takes no message.
func (b *Broker) readLimit(c *conn, name string) (_ deliveryLimit, warning, err error) {
	switch kind, err := c.queueType(name); {
	case err != nil:
		return unlimited, nil, err
	case kind == amqp091.QueueTypeStream:
		return unlimited, nil, queue.Final(fmt.Errorf("queue %q: %w", name, errStreamSource))
	case kind == amqp091.QueueTypeClassic:
		return unlimited, nil, nil
	}
	s, err := c.settings(name, amqp091.QueueTypeQuorum)
	if err != nil {
		return unlimited, nil, fmt.Errorf("read the settings of queue %q: %w", name, err)
	}
	declared, known := s.args[argDeliveryLimit].(int64)
	if !known || declared < 0 || declared > noLimit {
		declared = noLimit
	}
	switch configured := int64(b.cfg.DeliveryLimit); {
	case configured == NoDeliveryLimit:
		if declared < noLimit && !s.has(argDeadLetterExchange) {
			warning = fmt.Errorf("queue %q has %s %d and no %s, so it drops a message at that limit unless a policy dead-letters it; "+
				"remove NoDeliveryLimit from amqp.Config to have such a message published again", name, argDeliveryLimit, declared, argDeadLetterExchange)
		}
		return unlimited, warning, nil
	case declared == 0:
		return unlimited, nil, queue.Final(fmt.Errorf("queue %q has %s 0, so it drops every unacknowledged message when its consumer stops; "+
			"use a queue with a higher limit, or accept that with amqp.Config.DeliveryLimit = NoDeliveryLimit", name, argDeliveryLimit))
	case configured > 0:
		return deliveryLimit{count: min(declared, configured)}, nil, nil
	case known:
		return deliveryLimit{count: declared}, nil, nil
	}
	return deliveryLimit{count: assumedLimit, assumed: true}, nil, nil
}

// proveRenewal makes sure that a message of the queue could be published again. It
// comes before the first delivery, because to find out later uses up the limit.
func (b *Broker) proveRenewal(ctx context.Context, name string, limit deliveryLimit) error {
	err := b.proveWrite(ctx)
	remedy := "End the broker's alarm"
	if code(err) == amqp091.AccessRefused {
		remedy, err = "Give the user the write permission on amq.default", queue.Refused(err)
	} else if !errors.Is(err, errBlocked) {
		return err
	}
	return fmt.Errorf("queue %q is not read: it has %v, and a message near that limit could not be published again: %w. "+
		"%s. If the queue has no limit, or dead-letters at it, set amqp.Config.DeliveryLimit to NoDeliveryLimit", name, limit, err, remedy)
}
