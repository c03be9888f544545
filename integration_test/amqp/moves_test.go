package amqp_test

import (
	"bytes"
	"errors"
	"maps"
	"strings"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/amqp"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/identity"
	"github.com/mulligan/mulligan/integration_test/internal/relay"
	"github.com/mulligan/mulligan/internal/moveheader"
)

func TestAnExchangeWithNoBindingLosesNothing(t *testing.T) {
	s := parallel(t)
	source, dead := s.queue("quorum"), s.queue("quorum")
	b := s.broker(amqp.Config{Targets: map[string]amqp.Target{dead: {Exchange: "amq.direct", RoutingKey: "to-" + dead}}})
	s.publish(source, numbered(30)...)
	err := s.run(b, source, failing, errorpolicy.MoveMessage(dead)).result()
	assert.ErrorContains(t, err, `exchange "amq.direct" has no binding for the routing key "to-`+dead)
	s.holds(source, 30)

	require.NoError(t, s.channel().QueueBind(dead, "to-"+dead, "amq.direct", false, nil))
	m := s.run(b, source, failing, errorpolicy.MoveMessage(dead))
	s.holds(dead, 30)
	m.stop()
	s.emptied(source)
	letter := s.run(b, dead, passing).called(1)[0]
	assert.Equal(t, source, string(letter.Key), "the first routing key stays the key")
	assert.True(t, letter.Moved())
}

func TestRetriesDoNotCountAgainstTheDeliveryLimit(t *testing.T) {
	s := parallel(t)
	source, dead := s.queue("quorum", "x-delivery-limit", 20), s.queue("quorum")
	s.publish(source, numbered(1)...)
	m := s.run(s.broker(amqp.Config{}), source, failing, retry(24, 0), errorpolicy.MoveMessage(dead))
	s.holds(dead, 1)
	m.stop()
	assert.Len(t, m.seen(), 25)
	s.emptied(source)
}

func TestAHugeErrorTextCostsNoConnection(t *testing.T) {
	s := parallel(t)
	source, dead := s.queue("classic"), s.queue("classic")
	link, urls := s.relayed()
	body := bytes.Repeat([]byte{0xfe}, 1<<20)
	s.publish(source, amqp091.Publishing{Body: body})
	m := s.run(s.broker(amqp.Config{URLs: urls}), source, func(broker.Message) error { return errors.New(strings.Repeat("x", 1<<20)) }, errorpolicy.MoveMessage(dead))
	s.holds(dead, 1)
	m.stop()
	assert.True(t, bytes.Equal(body, s.take(dead)[0].Body))
	assert.Equal(t, 3, link.Dials(), "one to check the queues, one to read and one to write")
}

func TestWhatIsTooLargeIsRefusedOnOneConnection(t *testing.T) {
	s := parallel(t)
	queue := s.queue("quorum")
	link, urls := s.relayed()
	b := s.broker(amqp.Config{URLs: urls})
	assert.ErrorIs(t, broker.Send(t.Context(), b,
		broker.Message{Topic: queue, Headers: broker.Headers{{Key: "h", Value: make([]byte, 130_000)}}},
		broker.Message{Topic: queue, Value: make([]byte, 2<<20)},
		broker.Message{Topic: queue, Headers: broker.Headers{{Key: "h", Value: make([]byte, 128_000)}}},
	), broker.ErrTooLarge)
	assert.Equal(t, 1, link.Dials())
	assert.Len(t, s.take(queue), 1)
}

// typed has a header of each type, and all the properties.
func typed() amqp091.Publishing {
	at := time.Unix(1_700_000_000, 0)
	return amqp091.Publishing{
		MessageId: "id-1", ContentType: "application/json", ContentEncoding: "identity", CorrelationId: "c", ReplyTo: "r", Type: "order", AppId: "shop",
		Priority: 3, Body: []byte("{}"),
		Headers: amqp091.Table{
			"int": int32(7), "long": int64(1 << 40), "bool": true, "time": at, "void": nil, "float": 1.5, "bytes": []byte("raw"),
			"price": amqp091.Decimal{Scale: 2, Value: 1999},
			"table": amqp091.Table{"list": []any{"a", int16(2), []byte{0xff}}, "none": amqp091.Table{}},
			"x-death": []any{amqp091.Table{
				"count": int64(2), "reason": "rejected", "queue": "earlier", "time": at, "exchange": "", "routing-keys": []any{"earlier"},
			}},
			"x-first-death-queue": "earlier",
		},
	}
}

// assertTyped checks that d is typed, with nothing added but a move's headers and the key.
func assertTyped(t *testing.T, d amqp091.Delivery) {
	t.Helper()
	want := typed()
	maps.DeleteFunc(d.Headers, func(key string, _ any) bool {
		return moveheader.Ours(key) || key == broker.HeaderKey || key == "x-delivery-count"
	})
	assert.Equal(t, want, amqp091.Publishing{
		MessageId: d.MessageId, ContentType: d.ContentType, ContentEncoding: d.ContentEncoding, CorrelationId: d.CorrelationId, ReplyTo: d.ReplyTo,
		Type: d.Type, AppId: d.AppId, Priority: d.Priority, Body: d.Body, Headers: d.Headers, Expiration: d.Expiration, UserId: d.UserId,
	})
	assert.Equal(t, amqp091.Persistent, d.DeliveryMode)
}

func TestHeadersKeepTheirTypesThroughAWaitAndAMove(t *testing.T) {
	s := parallel(t)
	source, later, dead := s.queue("quorum"), s.declare(s.name(".wait.1s"), "classic"), s.queue("quorum")
	p := typed()
	p.Expiration, p.UserId, p.Headers["CC"] = "600000", "guest", []any{"nowhere"}
	s.publish(source, p)
	m := s.run(s.broker(amqp.Config{}), source, failing,
		errorpolicy.MoveMessage(later).MaxFailedAttempts(1).RetryAfter(errorpolicy.Fixed(2*time.Second)), errorpolicy.MoveMessage(dead))
	s.holds(dead, 1)
	m.stop()
	assertTyped(t, s.take(dead)[0])
	require.Len(t, m.seen(), 2)
	for _, c := range m.seen() {
		assert.Equal(t, "id-1", identity.Of(c.Message))
		assert.Equal(t, "19.99", c.Headers.Get("price"))
		assert.Equal(t, "earlier", c.Headers.Get("x-first-death-queue"))
	}
}

func TestALinkCutBeforeTheConfirmLeavesACopy(t *testing.T) {
	s := parallel(t)
	source, dead := s.queue("quorum"), s.queue("quorum")
	link, urls := s.relayed()
	// Only the writes go through the relay, so that the message still arrives.
	m := s.run(s.broker(amqp.Config{Prefetch: 1}), source, func(m broker.Message) error {
		if string(m.Value) == "1" { // the first copy is confirmed, so the writer is connected
			link.Set(relay.NoReplies)
		}
		return errBad
	}, errorpolicy.MoveMessage(dead).Via(s.broker(amqp.Config{URLs: urls})))
	s.publish(source, numbered(2)...)
	s.holds(dead, 2)
	link.Cut()
	s.holds(dead, 3)
	m.stop()
	s.emptied(source)
}

func TestAFullQueueIsWaitedOut(t *testing.T) {
	s := parallel(t)
	source, dead := s.queue("classic"), s.queue("classic", "x-max-length", 1, "x-overflow", "reject-publish")
	s.publish(dead, amqp091.Publishing{})
	s.publish(source, numbered(1)...)
	m := s.run(s.broker(amqp.Config{}), source, failing, errorpolicy.MoveMessage(dead))
	m.says("its queue is full")
	_, _, err := s.channel().Get(dead, true)
	require.NoError(t, err)
	s.holds(dead, 1)
	m.stop()
	assert.Len(t, m.seen(), 1)
	s.emptied(source)
}

func TestADeletedDestinationStopsTheConsumerByName(t *testing.T) {
	s := parallel(t)
	source, dead := s.queue("classic"), s.queue("classic")
	m := s.run(s.broker(amqp.Config{}), source, failing, errorpolicy.MoveMessage(dead))
	s.await("the consumer", func() bool { return s.look(source).Consumers == 1 })
	s.remove(dead)
	s.publish(source, numbered(1)...)
	assert.ErrorIs(t, m.result(), broker.ErrNoTopic)
	assert.ErrorContains(t, m.result(), dead)
	s.holds(source, 1)
}
