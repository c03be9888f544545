// Crashguard finds the one order that kills its consumer.
package main

import (
	"context"
	"fmt"
	"runtime"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/examples/internal/stage"
)

func main() {
	b := stage.Orders("a", "fine", "b", "fatal", "c", "fine")
	charge := func(_ context.Context, m broker.Message) error {
		if string(m.Value) == "fatal" {
			// To the broker, this is the process dying.
			b.Crash(stage.Group)
			runtime.Goexit()
		}
		return nil
	}
	cfg := consumer.Config{
		Handler:    charge,
		CrashGuard: true,
		OnError:    errorpolicy.Chain(errorpolicy.Retry(), errorpolicy.MoveMessage("orders.dlq")),
	}

	for stage.Settle(b, stage.Consumer(b, cfg)) != nil {
		fmt.Println("crashed; restarting")
	}
	for _, dead := range b.Messages("orders.dlq") {
		fmt.Printf("dead letter %q: %s\n", dead.Value, dead.Headers.Get(broker.HeaderFailureReason))
	}
}
