// Protobuf reads two types of event from one topic. It dead-letters a damaged
// payload, and sets aside a type that only a later release will know.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"

	"google.golang.org/protobuf/proto"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/memory"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/examples/internal/stage"
	"github.com/mulligan/mulligan/examples/protobuf/orderpb"
)

// typeHeader names the event's type. Protobuf's bytes do not, and those of one
// type often parse as another.
const typeHeader = "event-type"

var errUnknownType = errors.New("unknown event type")

type event interface {
	proto.Message
	GetOrderId() string
}

// decode marks its errors as unrecoverable: the same bytes would fail again. They
// quote nothing that the sender chose, since errors go into logs.
func decode(_ context.Context, m broker.Message) (event, error) {
	var e event
	name := m.Headers.Get(typeHeader)
	switch name {
	case "shop.OrderPlaced":
		e = new(orderpb.OrderPlaced)
	case "shop.OrderCancelled":
		e = new(orderpb.OrderCancelled)
	case "":
		return nil, errorpolicy.Unrecoverable(fmt.Errorf("no %s header", typeHeader))
	default:
		return nil, errorpolicy.Unrecoverable(fmt.Errorf("%w in the %s header", errUnknownType, typeHeader))
	}
	if err := proto.Unmarshal(m.Value, e); err != nil {
		return nil, errorpolicy.Unrecoverable(fmt.Errorf("damaged %s: %w", name, err))
	}
	if e.GetOrderId() == "" { // an empty value and a tombstone parse too
		return nil, errorpolicy.Unrecoverable(fmt.Errorf("damaged %s: no order id", name))
	}
	return e, nil
}

func bill(_ context.Context, _ broker.Message, e event) error {
	switch e := e.(type) {
	case *orderpb.OrderPlaced:
		fmt.Printf("charged %d cents for %q\n", e.GetCents(), e.GetOrderId())
	case *orderpb.OrderCancelled:
		fmt.Printf("refunded %q: %q\n", e.GetOrderId(), e.GetReason())
	default:
		return fmt.Errorf("%w: nothing bills a %T", errUnknownType, e)
	}
	return nil
}

func main() {
	cfg := consumer.Config{
		Handler: consumer.Decode(decode, bill),
		OnError: errorpolicy.Chain(
			// Kept for "mulligan dlq redrive", once a release knows the type. If later
			// events must not overtake it, use Stop().HoldLane() instead.
			errorpolicy.MoveMessage("orders.unknown").ApplyTo(errorpolicy.Is(errUnknownType)),
			errorpolicy.Retry().MaxFailedAttempts(3),
			errorpolicy.MoveMessage("orders.dlq"),
		),
	}

	b := memory.New()
	send := func(name string, value []byte) {
		b.Append(stage.Topic, broker.Message{Value: value, Headers: broker.Headers{{Key: typeHeader, Value: []byte(name)}}})
	}
	placed := stage.Must(proto.Marshal(&orderpb.OrderPlaced{OrderId: "order 1", Cents: 1250}))
	send("shop.OrderPlaced", placed)
	send("shop.OrderPlaced", placed[:len(placed)-1])
	send("shop.OrderShipped", placed)
	send("shop.OrderCancelled", stage.Must(proto.Marshal(&orderpb.OrderCancelled{OrderId: "order 1", Reason: "too late"})))

	if err := stage.Settle(b, stage.Consumer(b, cfg)); err != nil {
		log.Fatal(err)
	}
	for _, topic := range []string{"orders.dlq", "orders.unknown"} {
		for _, m := range b.Messages(topic) {
			fmt.Printf("%s has %v, a %s, after %s attempt\n", topic, m.Origin(), m.Headers.Get(typeHeader), m.Headers.Get(broker.HeaderFailedAttempts))
		}
	}
}
