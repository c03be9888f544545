// Ledger shows a stuck key holding only itself, across a restart.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync/atomic"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/examples/internal/stage"
)

func main() {
	var handled atomic.Int32
	frozen := "alice"
	charge := func(_ context.Context, m broker.Message) error {
		if string(m.Key) == frozen {
			return errors.New("the account is frozen")
		}
		fmt.Printf("charged %s for %s\n", m.Key, m.Value)
		handled.Add(1)
		return nil
	}
	cfg := consumer.Config{
		Handler: charge,
		Order:   consumer.ByKey,
		OnError: errorpolicy.Chain(errorpolicy.Retry()),
	}

	b := stage.Orders("alice", "order 1", "bob", "order 2", "alice", "order 3", "bob", "order 4")
	if err := stage.RunUntil(stage.Consumer(b, cfg), func() bool { return handled.Load() == 2 }); err != nil {
		log.Fatal(err)
	}
	fmt.Println("restarting from offset", b.Committed(stage.Group, stage.Topic, 0))
	frozen = "nobody"
	if err := stage.Settle(b, stage.Consumer(b, cfg)); err != nil {
		log.Fatal(err)
	}
}
