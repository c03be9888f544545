// Control holds a suspicious order, and has an operator pass it on.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/consumer/health"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/examples/internal/stage"
)

var errSuspicious = errors.New("looks like fraud")

func charge(_ context.Context, m broker.Message) error {
	if string(m.Value) == "order 1" {
		return errSuspicious
	}
	fmt.Printf("charged %s\n", m.Value)
	return nil
}

// passOnHeld is what an admin endpoint would do.
func passOnHeld(c *consumer.Consumer) error {
	for _, p := range c.Status().Partitions {
		for _, m := range p.Oldest {
			if m.Activity == consumer.Held {
				fmt.Printf("releasing %v: %s\n", m.Position, m.Error)
				return c.Release(m.Position, consumer.NextStep)
			}
		}
	}
	return nil
}

func main() {
	b := stage.Orders("alice", "order 1", "alice", "order 2")
	c := stage.Consumer(b, consumer.Config{
		Handler:   charge,
		RateLimit: 100,
		OnError: errorpolicy.Chain(
			errorpolicy.Stop().HoldLane().ApplyTo(errorpolicy.Is(errSuspicious)),
			errorpolicy.MoveMessage("orders.dlq"),
		),
	})
	mux := http.NewServeMux()
	mux.Handle("/health/", health.Handler(c))

	err := stage.RunUntil(c, func() bool {
		if err := passOnHeld(c); err != nil {
			log.Fatal(err)
		}
		if b.Lag(stage.Group, stage.Topic) > 0 {
			return false
		}
		answer := httptest.NewRecorder()
		mux.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/health/ready", nil))
		fmt.Println("ready:", answer.Code)
		return true
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("dead letters:", len(b.Messages("orders.dlq")))
}
