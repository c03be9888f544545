// Rabbitmq takes an order through a retry, a wait and a dead-letter queue on RabbitMQ.
//
//	eval "$(scripts/rabbitmq.sh start)"
//	go run ./examples/rabbitmq "$MULLIGAN_AMQP_URL"
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/amqp"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/errorpolicy"
)

func charge(_ context.Context, m broker.Message) error {
	fmt.Printf("attempt %d at %s, read from %s\n", m.Attempt(), m.Value, m.Topic)
	return errors.New("the gateway is down")
}

func run(ctx context.Context, url string) error {
	b, err := amqp.New(amqp.Config{URLs: []string{url}, CreateTopics: true})
	if err != nil {
		return err
	}
	defer b.Close()

	c, err := consumer.New(b, consumer.Config{
		Group:   "billing",
		Topics:  []string{"orders"},
		Handler: charge,
		OnError: errorpolicy.Chain(
			errorpolicy.Retry().MaxFailedAttempts(1),
			errorpolicy.MoveMessage("orders.retry").MaxFailedAttempts(1).RetryAfter(errorpolicy.Fixed(4*time.Second)),
			errorpolicy.MoveMessage("orders.dlq"),
		),
	})
	if err != nil {
		return err
	}
	if err := placeOrder(ctx, b); err != nil {
		return err
	}
	return c.Run(ctx)
}

func placeOrder(ctx context.Context, b broker.Broker) error {
	if err := b.Prepare(ctx, []broker.Destination{{Topic: "orders"}}); err != nil {
		return err
	}
	return broker.Send(ctx, b, broker.Message{Topic: "orders", Value: []byte("order 1")})
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("give the broker's URL, such as amqp://localhost; Ctrl-C ends the run")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, os.Args[1])
	if stop(); err != nil {
		log.Fatal(err)
	}
}
