package demo

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/mulligan/mulligan/broker"
)

var (
	errGatewayTimeout = errors.New("payment gateway timed out")
	errLedgerDown     = errors.New("the ledger is down")
	errSuspicious     = errors.New("unusually large, so it needs a second look")
)

// sale is an order of the live demo.
type sale struct {
	ID       string  `json:"id"`
	Customer string  `json:"customer"`
	Cents    int     `json:"cents"`
	Currency string  `json:"currency"`
	Card     card    `json:"card"`
	Items    []item  `json:"items"`
	Coupon   *coupon `json:"coupon,omitempty"`

	binary bool // its producer has switched to another format
}

type card struct {
	Last4   string `json:"last4"`
	Blocked bool   `json:"blocked"`
}

type item struct {
	SKU      string `json:"sku"`
	Quantity int    `json:"quantity"`
}

type coupon struct {
	Code  string `json:"code"`
	Tiers []int  `json:"tiers"`
}

func newSale(n int) sale {
	r := rand.New(rand.NewPCG(uint64(n), 1))
	s := sale{
		ID: fmt.Sprintf("order-%05d", 10_001+n), Customer: fmt.Sprintf("cus_%06x", r.IntN(1<<24)),
		Cents: 500 + r.IntN(20_000), Currency: "EUR", Card: card{Last4: fmt.Sprintf("%04d", r.IntN(10_000))},
	}
	for range 1 + r.IntN(2) {
		s.Items = append(s.Items, item{fmt.Sprintf("SKU-%d", 100+r.IntN(900)), 1 + r.IntN(4)})
	}
	switch luck := r.IntN(1000); {
	case n == 40 || n == 170:
		s.Cents *= 2000
	case luck < 35:
		s.Card.Blocked = true
	case luck < 55:
		s.Coupon = &coupon{Code: "WELCOME", Tiers: []int{}}
	case luck < 67:
		s.Currency = "ISK"
	case luck < 75:
		s.binary = true
	}
	return s
}

func (s sale) record(topic string) *kgo.Record {
	value, _ := json.Marshal(s) // strings and numbers always encode
	contentType := "application/json"
	if s.binary { // a schema's number, then the fields
		value = binary.AppendVarint([]byte{0, 0, 0, 0, 42}, int64(s.Cents))
		for _, field := range []string{s.ID, s.Customer, s.Currency, s.Card.Last4} {
			value = append(binary.AppendVarint(value, int64(len(field))), field...)
		}
		contentType = "application/avro"
	}
	return &kgo.Record{Topic: topic, Key: []byte(s.ID), Value: value, Headers: []kgo.RecordHeader{{Key: "content-type", Value: []byte(contentType)}}}
}

// shop bills sales with a gateway that has bad spells, a ledger that goes down
// now and then, and a bug.
type shop struct {
	opened time.Time

	mu  sync.Mutex
	out io.Writer
}

func (s *shop) charge(_ context.Context, m broker.Message, o sale) error {
	_, redriven := m.Headers.Lookup(broker.HeaderRedriveCount)
	switch open := time.Since(s.opened); {
	case open%(3*time.Minute) > 170*time.Second:
		return errLedgerDown
	case o.Cents > 500_000:
		return fmt.Errorf("%s: %w", o.ID, errSuspicious)
	case o.Card.Blocked:
		return fmt.Errorf("card ending %s was declined: insufficient funds", o.Card.Last4)
	case o.Currency != "EUR":
		return fmt.Errorf("no exchange rate from %s to EUR", o.Currency)
	case o.Coupon != nil:
		o.Cents -= o.Coupon.Tiers[0] // the bug
	case !redriven && s.timesOut(m, o):
		return fmt.Errorf("charging %s: %w", o.ID, errGatewayTimeout)
	}
	if redriven {
		s.mu.Lock()
		defer s.mu.Unlock()
		fmt.Fprintf(s.out, "charged %s after its redrive\n", o.ID)
	}
	return nil
}

// timesOut holds for a share of the sales that rises and falls over 50 seconds.
func (s *shop) timesOut(m broker.Message, o sale) bool {
	wave := math.Cos((m.Time.Sub(s.opened).Seconds() - 14) * math.Pi / 50)
	return float64(o.Cents%100) < 4+35*math.Pow(wave, 6)
}
