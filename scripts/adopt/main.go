// Adopt sends the orders for scripts/adopt.sh: adopt BROKERS KEY VALUE...
package main

import (
	"context"
	"log"
	"os"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/kafka"
)

func send(brokers, key string, values []string) error {
	b, err := kafka.New(kafka.Config{Brokers: []string{brokers}})
	if err != nil {
		return err
	}
	defer b.Close()
	var orders []broker.Message
	for _, value := range values {
		orders = append(orders, broker.Message{Topic: "orders", Key: []byte(key), Value: []byte(value)})
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	return broker.Send(ctx, b, orders...)
}

func main() {
	if len(os.Args) < 4 {
		log.Fatal("usage: adopt BROKERS KEY VALUE...")
	}
	if err := send(os.Args[1], os.Args[2], os.Args[3:]); err != nil {
		log.Fatal(err)
	}
}
