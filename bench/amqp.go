package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"strconv"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/mulligan/mulligan/bench/peer"
	"github.com/mulligan/mulligan/bench/trial"
)

// queueType is that of the source and of the dead-letter queue.
var queueType = cmp.Or(os.Getenv("MULLIGAN_BENCH_QUEUE_TYPE"), amqp091.QueueTypeQuorum)

func init() {
	register("amqp", rig{
		title:    "RabbitMQ, " + queueType + " queues",
		messages: 50_000,
		peers: []queuePeer{
			{"mulligan", peer.MulliganAMQP},
			{"amqp091-waiting", peer.AMQPWaiting},
			{"amqp091-pipelined", peer.AMQPPipelined},
		},
		fill:  fillQueue,
		clear: clearQueues,
	})
}

func fillQueue(ctx context.Context, s *trial.Spec, values [][]byte) error {
	conn, ch, err := peer.DialAMQP(s.Brokers[0])
	if err != nil {
		return err
	}
	defer conn.Close()
	for _, name := range []string{s.Topic, s.Moved} {
		if _, err := ch.QueueDeclare(name, true, false, false, false, amqp091.Table{amqp091.QueueTypeArg: queueType}); err != nil {
			return err
		}
	}
	if err := ch.Confirm(false); err != nil {
		return err
	}
	confirms := make([]*amqp091.DeferredConfirmation, len(values))
	for i, value := range values {
		p := amqp091.Publishing{DeliveryMode: amqp091.Persistent, MessageId: strconv.Itoa(i), Body: value}
		if confirms[i], err = ch.PublishWithDeferredConfirmWithContext(ctx, "", s.Topic, false, false, p); err != nil {
			return err
		}
	}
	for _, confirm := range confirms {
		if taken, err := confirm.WaitContext(ctx); !taken {
			return cmp.Or(err, errors.New("the broker did not take the backlog"))
		}
	}
	return nil
}

func clearQueues(_ context.Context, s *trial.Spec) (left int, dead [][]byte, err error) {
	conn, ch, err := peer.DialAMQP(s.Brokers[0])
	if err != nil {
		return 0, nil, err
	}
	defer conn.Close()
	for {
		d, ok, err := ch.Get(s.Moved, true)
		if err != nil {
			return 0, nil, err
		} else if !ok {
			break
		}
		dead = append(dead, d.Body)
	}
	_, movedErr := ch.QueueDelete(s.Moved, false, false, false)
	left, err = ch.QueueDelete(s.Topic, false, false, false)
	return left, dead, errors.Join(err, movedErr)
}
