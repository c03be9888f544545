package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/errorpolicy"
)

func Example() {
	main()
	// Output:
	// charged 1250 cents for "order 1"
	// refunded "order 1": "too late"
	// orders.dlq has orders/0/1, a shop.OrderPlaced, after 1 attempt
	// orders.unknown has orders/0/2, a shop.OrderShipped, after 1 attempt
}

func TestWhatCannotBeDecodedIsNamedAndNotRetried(t *testing.T) {
	for want, tc := range map[string]struct {
		name  string
		value []byte
	}{
		"no event-type header":                        {"", []byte("\n\x011")},
		"unknown event type in the event-type header": {"shop.OrderShipped", []byte("\n\x011")},
		"damaged shop.OrderPlaced":                    {"shop.OrderPlaced", []byte(`{"cents": 1}`)},
		"damaged shop.OrderCancelled: no order id":    {"shop.OrderCancelled", nil},
	} {
		_, err := decode(t.Context(), broker.Message{Value: tc.value, Headers: broker.Headers{{Key: typeHeader, Value: []byte(tc.name)}}})

		assert.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "Shipped")
		assert.True(t, errorpolicy.IsUnrecoverable(err), want)
	}
}
