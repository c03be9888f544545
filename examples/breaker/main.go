// Breaker sits out an outage without dead-lettering anything.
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
	"github.com/mulligan/mulligan/errorpolicy/breaker"
	"github.com/mulligan/mulligan/examples/internal/stage"
)

var errUnreachable = errors.New("the database is unreachable")

func main() {
	back := time.Now().Add(2 * time.Second)
	store := func(context.Context, broker.Message) error {
		if time.Now().Before(back) {
			return errUnreachable
		}
		return nil
	}

	database, err := breaker.New(breaker.Config{
		Errors:    []errorpolicy.Matcher{errorpolicy.Is(errUnreachable)},
		Threshold: 3,
	})
	if err != nil {
		log.Fatal(err)
	}
	cfg := consumer.Config{
		Handler: store,
		Order:   consumer.ByKey,
		Breaker: database,
		OnError: errorpolicy.Chain(errorpolicy.Retry().MaxFailedAttempts(3), errorpolicy.MoveMessage("orders.dlq")),
	}
	cfg.Observer = func(ev consumer.Event) {
		if ev.Kind == consumer.BreakerOpened || ev.Kind == consumer.BreakerClosed {
			fmt.Println(ev.Kind)
		}
	}

	b := stage.Orders("a", "1", "b", "2", "c", "3", "d", "4", "e", "5")
	if err := stage.Settle(b, stage.Consumer(b, cfg)); err != nil {
		log.Fatal(err)
	}
	fmt.Println("dead letters:", len(b.Messages("orders.dlq")))
}
