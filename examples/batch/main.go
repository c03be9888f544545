// Batch writes orders in batches, and dead-letters only the bad ones.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/examples/internal/stage"
)

var errDeadlock = errors.New("deadlock")

type order struct{ Cents int }

func insert(_ context.Context, messages []broker.Message, orders []order) error {
	for i, o := range orders {
		if o.Cents <= 0 {
			return consumer.Reject(messages[i], errors.New("nothing to charge"))
		}
	}
	fmt.Println("inserted", orders)
	return nil
}

func main() {
	cfg := consumer.Config{
		Batch: consumer.Batch{
			Handler:     consumer.JSONBatch(insert),
			MaxMessages: 500,
			MaxWait:     50 * time.Millisecond,
			RetryWhole:  []errorpolicy.Matcher{errorpolicy.Is(errDeadlock)},
		},
		OnError: errorpolicy.Chain(errorpolicy.MoveMessage("orders.dlq")),
	}

	b := stage.Orders("a", `{"cents":1}`, "b", `{"cents":2}`, "c", `{"cents":0}`, "d", `not JSON`, "e", `{"cents":5}`)
	if err := stage.Settle(b, stage.Consumer(b, cfg)); err != nil {
		log.Fatal(err)
	}
	for _, dead := range b.Messages("orders.dlq") {
		fmt.Printf("dead letter: %s\n", dead.Value)
	}
}
