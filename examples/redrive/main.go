// Redrive shows dead letters grouped by cause, and the largest cause sent back.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/deadletter"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/examples/internal/stage"
)

func main() {
	b := stage.Orders("alice", "order 1", "bob", "order 2", "alice", "order 3")
	b.CreateTopic("orders.dlq", 1)
	consume := func(charge func(context.Context, broker.Message) error) error {
		return stage.Settle(b, stage.Consumer(b, consumer.Config{
			Handler: charge,
			OnError: errorpolicy.Chain(errorpolicy.MoveMessage("orders.dlq")),
		}))
	}

	if err := consume(func(_ context.Context, m broker.Message) error {
		if string(m.Key) == "bob" {
			return fmt.Errorf("%s has no address", m.Value)
		}
		return fmt.Errorf("charge %s: the gateway is down", m.Value)
	}); err != nil {
		log.Fatal(err)
	}
	if err := redriveLargestCause(context.Background(), b); err != nil {
		log.Fatal(err)
	}
	if err := consume(func(_ context.Context, m broker.Message) error {
		fmt.Printf("charged %s for %s on attempt %d\n", m.Key, m.Value, m.Attempt())
		return nil
	}); err != nil {
		log.Fatal(err)
	}
}

func redriveLargestCause(ctx context.Context, b broker.Log) error {
	topic, err := deadletter.New(b, deadletter.Config{Topic: "orders.dlq"})
	if err != nil {
		return err
	}
	summary, err := topic.Summarize(ctx, deadletter.Filter{States: []deadletter.State{deadletter.Open}}, nil)
	if err != nil || summary.Total == 0 {
		return err
	}
	causes := summary.Causes()
	for _, cause := range causes {
		fmt.Printf("%d × %q\n", cause.Count, cause.Pattern)
	}

	plan, err := topic.Plan(ctx, deadletter.Request{
		Action: deadletter.Redrive,
		Filter: deadletter.Filter{Causes: []deadletter.CauseID{causes[0].ID}},
		Note:   "the gateway is back",
	}, nil)
	if err != nil {
		return err
	}
	result, err := plan.Run(ctx, "ana", nil)
	fmt.Println(result.Done, "of", plan.Count, "redriven")
	return err
}
