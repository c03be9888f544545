// Retrytopic takes an order through a retry, a retry topic and a dead letter.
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
	"github.com/mulligan/mulligan/identity"
)

var errBadCredentials = errors.New("bad credentials")

type gatewayError struct{ status int }

func (e *gatewayError) Error() string { return fmt.Sprint("gateway answered ", e.status) }

func charge(_ context.Context, m broker.Message) error {
	fmt.Printf("attempt %d at %s, read from %s\n", m.Attempt(), m.Value, m.Topic)
	return &gatewayError{503}
}

func paymentFailed(_ context.Context, f errorpolicy.Failure) (*broker.Message, error) {
	return &broker.Message{Key: []byte(identity.Of(f.Message)), Value: []byte(f.Err.Error())}, nil
}

func main() {
	chain := errorpolicy.Chain(
		errorpolicy.Stop().ApplyTo(errorpolicy.Is(errBadCredentials)),
		errorpolicy.Retry().ApplyTo(errorpolicy.As[*gatewayError]()).MaxFailedAttempts(2),
		errorpolicy.MoveMessage("orders.retry").MaxFailedAttempts(1).
			RetryAfter(errorpolicy.Fixed(time.Second)),
		errorpolicy.MoveMessage("orders.dlq").Publish("payments.failed", paymentFailed),
	)
	fmt.Println(chain)

	b := stage.Orders("alice", "order 1")
	if err := stage.Settle(b, stage.Consumer(b, consumer.Config{Handler: charge, OnError: chain}), "orders.retry"); err != nil {
		log.Fatal(err)
	}
	dead := b.Messages("orders.dlq")[0]
	fmt.Printf("dead letter from %v after %s failures\n", dead.Origin(), dead.Headers.Get(broker.HeaderFailedAttempts))
	fmt.Printf("notified: %s\n", b.Messages("payments.failed")[0].Value)
}
