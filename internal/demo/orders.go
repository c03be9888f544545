package demo

import (
	"encoding/json"
	"fmt"
	"math"
)

// outcome is what became of an order, in the words of the report.
type outcome string

const (
	chargedAtOnce  outcome = "charged at once"
	chargedOnRetry outcome = "charged after a retry"
	chargedLater   outcome = "charged from the retry topic"
	deadLettered   outcome = "dead-lettered"
	notified       outcome = "failure notified"
)

// order carries the script of its own failures.
type order struct {
	ID       string `json:"id"`
	BusyFor  int    `json:"busyFor,omitempty"` // how many attempts find the gateway busy
	Declined bool   `json:"declined,omitempty"`

	truncated bool
	want      []outcome
}

func newOrders() []order {
	dead := []outcome{deadLettered, notified}
	orders := make([]order, 1000)
	for i := range orders {
		var o order
		switch n := i + 1; {
		case n%200 == 7:
			o = order{BusyFor: math.MaxInt32, want: dead}
		case n%250 == 42:
			o = order{Declined: true, want: dead}
		case n == 501:
			o = order{truncated: true, want: dead}
		case n%50 == 13:
			o = order{BusyFor: 3, want: []outcome{chargedLater}}
		case n%20 == 0:
			o = order{BusyFor: 1, want: []outcome{chargedOnRetry}}
		default:
			o = order{want: []outcome{chargedAtOnce}}
		}
		o.ID = fmt.Sprintf("order-%04d", i+1)
		orders[i] = o
	}
	return orders
}

func (o order) payload() []byte {
	payload, _ := json.Marshal(o) // strings and numbers always encode
	if o.truncated {
		return payload[:len(payload)/2]
	}
	return payload
}
