package amqp

import (
	"bytes"
	"maps"
	"slices"
	"time"
	"unicode/utf8"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/moveheader"
)

// outgoing is a message as it is published.
type outgoing struct {
	Target
	amqp091.Publishing
}

// place is where a header stands on the wire, in the order that decode reads them.
type place uint8

const (
	inTable place = iota
	inProperty
	inOrder
)

// encode returns what decode reads as m, if it arrives with this routing key.
func encode(m *broker.Message, routingKey, keyHeader string) amqp091.Publishing {
	n, _ := m.Native().(*native)
	if n == nil {
		n = new(native)
	}
	table := make(amqp091.Table, len(m.Headers)+1)
	p := amqp091.Publishing{Headers: table, DeliveryMode: amqp091.Persistent, Priority: n.priority, Timestamp: time.Now(), Body: m.Value}

	// From the back, so that of two headers with one key, every client sees the last.
	var ps properties
	var seen [len(ps)]bool
	places := make([]place, len(m.Headers))
	for i, h := range slices.Backward(m.Headers) {
		if at := slices.Index(propertyHeaders[:], h.Key); at >= 0 && !seen[at] {
			seen[at] = true
			_, wasInTable := n.table[h.Key]
			if (n.hadProperty[at] || !wasInTable) && len(h.Value) > 0 && len(h.Value) <= maxName && utf8.Valid(h.Value) {
				ps[at], places[i] = string(h.Value), inProperty
				continue
			}
		}
		if _, taken := table[h.Key]; taken || len(h.Key) > maxName || h.Key == keyHeader || reserved(h.Key) {
			places[i] = inOrder
		} else {
			table[h.Key] = n.valueOf(h.Key, h.Value)
		}
	}
	ps.set(&p)

	if !usualOrder(m.Headers, places) {
		order := make([]any, len(places))
		for i, h := range m.Headers {
			if order[i] = h.Key; places[i] == inOrder {
				order[i] = []any{h.Key, wireValue(h.Value)}
			}
		}
		table[wireOrder] = order
	}
	if _, had := n.table[keyHeader]; had || m.Key == nil || string(m.Key) != routingKey {
		table[keyHeader] = n.valueOf(keyHeader, m.Key)
	}
	if m.Value == nil {
		table[wireNull] = true
	}
	return p
}

// valueOf returns the value that was delivered, if text still stands for it.
func (n *native) valueOf(key string, text []byte) any {
	if was := n.table[key]; was != nil && text != nil && bytes.Equal(textOf(was), text) {
		return was
	}
	return wireValue(text)
}

func wireValue(text []byte) any {
	switch {
	case text == nil:
		return nil
	case utf8.Valid(text):
		return string(text)
	}
	return text
}

// usualOrder reports whether decode gives the user's headers this order by itself.
func usualOrder(headers broker.Headers, places []place) bool {
	last := -1
	for i, h := range headers {
		switch {
		case places[i] == inOrder:
			return false
		case moveheader.Ours(h.Key), h.Key == broker.HeaderMessageID && places[i] == inProperty:
			continue
		case last >= 0 && (places[i] < places[last] || places[i] == places[last] && h.Key < headers[last].Key):
			return false
		}
		last = i
	}
	return true
}

// again returns a delivery that decode has restored, to be published straight to a
// queue with all that it has. It is read back as the same message.
func again(d *amqp091.Delivery, queue, arrivesAs, keyHeader string) outgoing {
	table := make(amqp091.Table, len(d.Headers)+1)
	maps.Copy(table, d.Headers)
	maps.DeleteFunc(table, func(key string, _ any) bool { return transient(key) })
	if _, ok := table[keyHeader]; !ok && d.RoutingKey != arrivesAs {
		table[keyHeader] = d.RoutingKey
	}
	o := outgoing{Target{RoutingKey: queue}, amqp091.Publishing{
		Headers: table, DeliveryMode: amqp091.Persistent, Priority: d.Priority, Timestamp: d.Timestamp, Body: d.Body,
	}}
	new(propertiesOf(d)).set(&o.Publishing)
	return o
}
