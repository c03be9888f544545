package amqp

import (
	"maps"
	"slices"
	"strings"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/moveheader"
)

// The headers that stand for a message's properties. That of message-id is
// [broker.HeaderMessageID].
const (
	HeaderAppID           = "amqp-app-id"
	HeaderType            = "amqp-type"
	HeaderContentEncoding = "content-encoding"
	HeaderContentType     = "content-type"
	HeaderCorrelationID   = "correlation-id"
	HeaderReplyTo         = "reply-to"
)

// propertyHeaders are in alphabetical order.
var propertyHeaders = [...]string{HeaderAppID, HeaderType, HeaderContentEncoding, HeaderContentType, HeaderCorrelationID, HeaderReplyTo, broker.HeaderMessageID}

// properties are those of propertyHeaders.
type properties [len(propertyHeaders)]string

func propertiesOf(d *amqp091.Delivery) properties {
	return properties{d.AppId, d.Type, d.ContentEncoding, d.ContentType, d.CorrelationId, d.ReplyTo, d.MessageId}
}

func (ps *properties) set(p *amqp091.Publishing) {
	p.AppId, p.Type, p.ContentEncoding, p.ContentType, p.CorrelationId, p.ReplyTo, p.MessageId = ps[0], ps[1], ps[2], ps[3], ps[4], ps[5], ps[6]
}

// These stand in the table, where they are needed, and are no message's headers.
const (
	// wireOrder lists the headers in order: the key of each that stands in the table
	// or in a property, and the key and the value of each that cannot.
	wireOrder = "x-header-order"
	// wireKept is a packed table of the values that the broker would change.
	wireKept = "x-kept-headers"
	// wireNull says that the empty body is a nil value.
	wireNull = "x-null-value"

	wireDeliveryCount = "x-delivery-count"
	wireStreamOffset  = "x-stream-offset"
)

// transient reports whether a key in the table concerns only one delivery.
func transient(key string) bool {
	switch key {
	case "CC", "BCC", wireDeliveryCount, "x-acquired-count", wireStreamOffset:
		return true
	}
	return false
}

func reserved(key string) bool {
	return transient(key) || key == wireOrder || key == wireKept || key == wireNull
}

// death reports whether the broker writes this header when it dead-letters.
func death(key string) bool {
	return key == "x-death" || strings.HasPrefix(key, "x-first-death-") || strings.HasPrefix(key, "x-last-death-")
}

// lastDeath returns what the broker noted when it last dead-lettered, or nil.
func lastDeath(table amqp091.Table) amqp091.Table {
	if deaths, _ := table["x-death"].([]any); len(deaths) > 0 {
		last, _ := deaths[0].(amqp091.Table)
		return last
	}
	return nil
}

// meant returns the time that a timestamp stands for. AMQP counts seconds, but many
// senders put a smaller unit there, which reads as a year after 5000.
func meant(stamp time.Time) time.Time {
	const far = 1e11
	switch count := stamp.Unix(); {
	case count < far:
		return stamp
	case count < far*1e3:
		return time.UnixMilli(count)
	case count < far*1e6:
		return time.UnixMicro(count)
	default:
		return time.Unix(0, count)
	}
}

// native is what a delivery has beyond a message's fields.
type native struct {
	table       amqp091.Table
	priority    uint8
	hadProperty [len(propertyHeaders)]bool
}

func (*native) System() string { return system }

// restore makes d's table the one that was published, without the traces of a wait
// queue or a stream.
func restore(d *amqp091.Delivery, queue string) {
	unspill(d)
	if diedIn, _ := lastDeath(d.Headers)["queue"].(string); isRung(diedIn, queue) {
		maps.DeleteFunc(d.Headers, func(key string, _ any) bool { return death(key) })
	}
	kept, _ := d.Headers[wireKept].(amqp091.Table)
	delete(d.Headers, wireKept)
	for key, value := range kept {
		if _, newer := d.Headers[key]; !reserved(key) && (!newer || !death(key)) {
			d.Headers[key] = unpack(value)
		}
	}
}

// decode returns a delivery from a queue as a message. It restores d's table.
func decode(d *amqp091.Delivery, queue, keyHeader string) broker.Message {
	m := broker.Message{Topic: queue, Key: []byte(d.RoutingKey), Time: meant(d.Timestamp), Redelivered: d.Redelivered}
	if len(d.Headers) > 0 {
		restore(d, queue)
		m.Headers = make(broker.Headers, 0, len(d.Headers)+2)
	}
	if m.Value = d.Body; len(d.Body) == 0 {
		if m.Value = []byte{}; d.Headers[wireNull] == true {
			m.Value = nil
		}
	}
	for key, value := range d.Headers {
		if key == keyHeader {
			m.Key = textOf(value)
		} else if !reserved(key) {
			m.Headers = append(m.Headers, broker.Header{Key: key, Value: textOf(value)})
		}
	}
	// The usual order is the user's headers by key, the properties, and a move's headers.
	slices.SortFunc(m.Headers, func(a, b broker.Header) int { return strings.Compare(a.Key, b.Key) })
	var ofMove broker.Headers
	m.Headers = slices.DeleteFunc(m.Headers, func(h broker.Header) bool {
		ours := moveheader.Ours(h.Key)
		if ours {
			ofMove = append(ofMove, h)
		}
		return ours
	})
	n := native{table: d.Headers, priority: d.Priority}
	for i, text := range propertiesOf(d) {
		if n.hadProperty[i] = text != ""; text != "" {
			m.Headers = append(m.Headers, broker.Header{Key: propertyHeaders[i], Value: []byte(text)})
		}
	}
	m.Headers = append(m.Headers, ofMove...)
	if order, ok := d.Headers[wireOrder].([]any); ok {
		m.Headers = arrange(m.Headers, order)
	}
	if len(m.Headers) == 0 {
		m.Headers = nil
	}
	if len(n.table) == 0 && n.priority == 0 {
		return m
	}
	return m.WithNative(new(n))
}

// arrange returns headers as order lists them, and then those that it does not.
func arrange(headers broker.Headers, order []any) broker.Headers {
	places := make(map[string][]int, len(headers))
	for i, h := range headers {
		places[h.Key] = append(places[h.Key], i)
	}
	arranged, used := make(broker.Headers, 0, max(len(order), len(headers))), make([]bool, len(headers))
	for _, entry := range order {
		if pair, _ := entry.([]any); len(pair) == 2 {
			arranged = append(arranged, broker.Header{Key: string(textOf(pair[0])), Value: textOf(pair[1])})
		} else if key, ok := entry.(string); ok && len(places[key]) > 0 {
			i := places[key][0]
			arranged, used[i], places[key] = append(arranged, headers[i]), true, places[key][1:]
		}
	}
	for i, h := range headers {
		if !used[i] {
			arranged = append(arranged, h)
		}
	}
	return arranged
}
