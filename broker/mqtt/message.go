package mqtt

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/eclipse/paho.golang/packets"

	"github.com/mulligan/mulligan/broker"
)

// The headers that stand for MQTT's own properties. On a write, the first header
// of each name sets its property, if the property can hold its value.
const (
	HeaderContentType     = "content-type"
	HeaderResponseTopic   = "response-topic"
	HeaderCorrelationData = "correlation-data"
)

// nilValue is the user property that tells a nil value from an empty one.
var nilValue = packets.User{Key: "x-message-value", Value: nilText}

// fromPacket returns a delivery as a message, but for its time.
func fromPacket(p *packets.Publish) broker.Message {
	m := broker.Message{Topic: p.Topic, Value: p.Payload, Redelivered: p.Duplicate}
	if m.Value == nil {
		m.Value = []byte{}
	}
	keyed := false
	for i, u := range p.Properties.User {
		switch {
		case u.Key == broker.HeaderKey:
			m.Key, keyed = unescape(u.Value), true
		case u == nilValue && len(m.Value) == 0:
			m.Value = nil
		default:
			m.Headers = append(slices.Grow(m.Headers, len(p.Properties.User)-i), broker.Header{Key: unquote(u.Key), Value: unescape(u.Value)})
		}
	}
	if !keyed {
		m.Key = []byte(p.Topic)
	}
	own := slices.DeleteFunc(ownHeaders(p.Properties), func(h broker.Header) bool { return holds(m.Headers, h) })
	m.Headers = slices.Insert(m.Headers, 0, own...)
	if left := p.Properties.MessageExpiry; left != nil {
		setExpiry(&m, *left)
	}
	return m
}

// ownHeaders returns the properties that are set, as headers.
func ownHeaders(p *packets.Properties) (own broker.Headers) {
	if p.ContentType != "" {
		own = append(own, broker.Header{Key: HeaderContentType, Value: []byte(p.ContentType)})
	}
	if p.ResponseTopic != "" {
		own = append(own, broker.Header{Key: HeaderResponseTopic, Value: []byte(p.ResponseTopic)})
	}
	if len(p.CorrelationData) > 0 {
		own = append(own, broker.Header{Key: HeaderCorrelationData, Value: p.CorrelationData})
	}
	return own
}

func holds(headers broker.Headers, h broker.Header) bool {
	return slices.ContainsFunc(headers, func(other broker.Header) bool { return other.Key == h.Key && bytes.Equal(other.Value, h.Value) })
}

// toPacket returns what fromPacket turns back into m. It is never retained and
// never expires.
func toPacket(m broker.Message) (*packets.Publish, error) {
	p := ownProperties(m.Headers)

	// A header that is not where a reader would put it is a user property too, which
	// keeps its place.
	headers := m.Headers
	for _, h := range ownHeaders(p) {
		if len(headers) > 0 && holds(headers[:1], h) && !holds(headers[1:], h) {
			headers = headers[1:]
		}
	}
	p.User = make([]packets.User, 0, len(headers)+2)
	for _, h := range headers {
		key := escape([]byte(h.Key))
		if key == broker.HeaderKey || key == nilValue.Key {
			key = quote(key)
		}
		p.User = append(p.User, packets.User{Key: key, Value: escape(h.Value)})
	}
	if string(m.Key) != m.Topic {
		p.User = append(p.User, packets.User{Key: broker.HeaderKey, Value: escape(m.Key)})
	}
	if m.Value == nil {
		p.User = append(p.User, nilValue)
	}
	for _, u := range p.User {
		if size := max(len(u.Key), len(u.Value)); size > maxText {
			return nil, fmt.Errorf("%w: the user property %.80q takes %d bytes, and MQTT allows %d", broker.ErrTooLarge, u.Key, size, maxText)
		}
	}
	return &packets.Publish{Topic: m.Topic, QoS: 1, Payload: m.Value, Properties: p}, nil
}

func ownProperties(headers broker.Headers) *packets.Properties {
	first := func(key string) []byte {
		i := slices.IndexFunc(headers, func(h broker.Header) bool { return h.Key == key })
		if i < 0 || len(headers[i].Value) > maxText {
			return nil
		}
		return headers[i].Value
	}
	p := &packets.Properties{CorrelationData: first(HeaderCorrelationData)}
	if s := string(first(HeaderContentType)); carries(s) {
		p.ContentType = s
	}
	if s := string(first(HeaderResponseTopic)); carries(s) && !hasWildcard(s) {
		p.ResponseTopic = s
	}
	return p
}
