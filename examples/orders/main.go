// Orders charges the orders in a Kafka topic, and dead-letters those that fail.
package main

import (
	"context"
	"errors"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/kafka"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/errorpolicy"
)

type Order struct{ Cents int }

func charge(_ context.Context, m broker.Message, o Order) error {
	if o.Cents <= 0 {
		return errorpolicy.Unrecoverable(errors.New("nothing to charge"))
	}
	log.Printf("charged %d cents for %v", o.Cents, m.Origin())
	return nil
}

func run(ctx context.Context) error {
	b, err := kafka.New(kafka.Config{Brokers: os.Args[1:], CreateTopics: true})
	if err != nil {
		return err
	}
	defer b.Close()
	c, err := consumer.New(b, consumer.Config{
		Group:   "billing",
		Topics:  []string{"orders"},
		Handler: consumer.JSON(charge),
		OnError: errorpolicy.Chain(
			errorpolicy.Retry().MaxFailedAttempts(3),
			errorpolicy.MoveMessage("orders.dlq"),
		),
	})
	if err != nil {
		return err
	}
	return c.Run(ctx)
}

func main() {
	ctx, _ := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	if err := run(ctx); err != nil {
		log.Fatal(err)
	}
}
