package amqp

import (
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/moveheader"
)

func deliver(p amqp091.Publishing, routingKey string) *amqp091.Delivery {
	return &amqp091.Delivery{
		RoutingKey: routingKey, Headers: maps.Clone(p.Headers), Body: p.Body, Priority: p.Priority, AppId: p.AppId, Type: p.Type, MessageId: p.MessageId,
		ContentEncoding: p.ContentEncoding, ContentType: p.ContentType, CorrelationId: p.CorrelationId, ReplyTo: p.ReplyTo,
	}
}

func read(d *amqp091.Delivery) broker.Message { return decode(d, "Q", broker.HeaderKey) }

func written(m broker.Message) amqp091.Publishing { return encode(&m, "Q", broker.HeaderKey) }

var (
	someKeys = []string{
		"a", "b", "z", "", "\xff", strings.Repeat("k", 256), "CC", wireOrder, wireKept, wireNull, wireDeliveryCount, "x-death",
		HeaderContentType, HeaderReplyTo, broker.HeaderMessageID, broker.HeaderKey, broker.HeaderMovedTo, broker.HeaderFailedAttempts,
	}
	someValues = [][]byte{nil, {}, []byte("Q"), []byte("1"), {0xff}, []byte(strings.Repeat("v", 256))}
)

// survives checks the message that picks stands for.
func survives(t *testing.T, picks []byte, text []byte) {
	values := append(slices.Clone(someValues), text)
	var m broker.Message
	for pair := range slices.Chunk(picks, 2) {
		value := values[int(pair[len(pair)-1])%len(values)]
		switch i := int(pair[0]) % (len(someKeys) + 2); i {
		case len(someKeys):
			m.Key = value
		case len(someKeys) + 1:
			m.Value = value
		default:
			m.Headers = append(m.Headers, broker.Header{Key: someKeys[i], Value: value})
		}
	}
	users := func(hs broker.Headers) broker.Headers {
		return slices.DeleteFunc(append(broker.Headers{}, hs...), func(h broker.Header) bool { return moveheader.Ours(h.Key) || h.Key == broker.HeaderMessageID })
	}
	got := m
	for range 2 { // the second time with what the first left as Native
		p := written(got)
		require.NoError(t, p.Headers.Validate())
		for key := range p.Headers {
			require.True(t, len(key) <= maxName && !transient(key), key)
		}
		got = read(deliver(p, "Q"))
		require.Equal(t, [][]byte{m.Key, m.Value}, [][]byte{got.Key, got.Value})
		require.Equal(t, users(m.Headers), users(got.Headers))
		require.ElementsMatch(t, m.Headers, got.Headers)
		for _, h := range m.Headers {
			require.Equal(t, m.Headers.Get(h.Key), got.Headers.Get(h.Key))
		}
	}
}

func TestAnyMessageComesBackTheSame(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	for i := range 3000 {
		picks := make([]byte, 2*(i%7))
		_, _ = random.Read(picks)
		survives(t, picks, nil)
	}
}

func FuzzHeaders(f *testing.F) {
	f.Add([]byte{1, 2, 0, 0, 1, 6, 14, 3, 14, 6}, []byte("text"))
	f.Fuzz(survives)
}

// Anyone can publish the headers that describe the others.
func FuzzForeignWireHeaders(f *testing.F) {
	f.Add([]byte{4, 1, 1, 1, 4, 2, 0, 7, 5, 4, 3, 6, 6})
	f.Fuzz(func(t *testing.T, picks []byte) {
		var next func() any
		next = func() any {
			if len(picks) == 0 {
				return nil
			}
			pick := picks[0]
			switch picks = picks[1:]; pick % 8 {
			case 4:
				return []any{next(), next(), next()}[:pick/8%4]
			case 5:
				return amqp091.Table{someKeys[int(pick)%len(someKeys)]: next()}
			}
			return []any{"array", "big", "bytes", "decimal", nil, nil, pick, int32(pick)}[pick%8]
		}
		limit := 1000 + 300*len(picks)
		picks = picks[:min(len(picks), 200)]
		m := read(&amqp091.Delivery{Headers: amqp091.Table{"big": strings.Repeat("x", 900), wireOrder: next(), wireKept: next(), wireNull: next(), "x-death": next()}})
		require.Less(t, m.Size(), limit)
		require.NoError(t, written(m).Headers.Validate())
	})
}

func TestAMoveAddsNoWireHeaderButTheKey(t *testing.T) {
	table := amqp091.Table{"z": int64(1), "a": true, "CC": []any{"other"}, wireDeliveryCount: int64(3)}
	m := read(&amqp091.Delivery{RoutingKey: "eu", Headers: table, ContentType: "text/plain", Priority: 4, Body: []byte("v")})
	m.Headers = m.Headers.With(broker.HeaderMessageID, []byte("id")).With(broker.HeaderMovedTo, []byte("Q")).With(broker.HeaderFailedAttempts, []byte("1"))
	p := written(m)
	assert.Equal(t, amqp091.Table{"z": int64(1), "a": true, broker.HeaderKey: "eu", broker.HeaderMovedTo: "Q", broker.HeaderFailedAttempts: "1"}, p.Headers)
	assert.Equal(t, []any{"id", "text/plain", uint8(4)}, []any{p.MessageId, p.ContentType, p.Priority})
}

func TestOnlyAnUnchangedHeaderKeepsItsType(t *testing.T) {
	m := read(&amqp091.Delivery{Headers: amqp091.Table{"a": int32(1), "b": int32(1), broker.HeaderKey: int64(7)}, Body: []byte("v")})
	m.Headers = m.Headers.With("b", []byte("2"))
	assert.Equal(t, amqp091.Table{"a": int32(1), "b": "2", broker.HeaderKey: int64(7)}, written(m).Headers)
}

func TestTheIDPropertyWinsAndAnIDHeaderStaysAHeader(t *testing.T) {
	for property, want := range map[string]string{"": "header", "property": "property"} {
		m := read(&amqp091.Delivery{MessageId: property, Headers: amqp091.Table{broker.HeaderMessageID: "header"}})
		assert.Equal(t, want, m.Headers.Get(broker.HeaderMessageID))
		assert.Equal(t, []any{property, "header"}, []any{written(m).MessageId, written(m).Headers[broker.HeaderMessageID]})
	}
}

func TestEveryTypeHasReadableTextAndPacks(t *testing.T) {
	for want, value := range map[string]any{
		"true": true, "-3": int8(-3), "200": uint8(200), "0.1": float32(0.1), "-Inf": math.Inf(-1), "raw": []byte("raw"),
		"-0.05":                amqp091.Decimal{Scale: 2, Value: -5},
		"1970-01-01T00:00:05Z": time.Unix(5, 0),
		`{"a":[1.5,null,"+Inf","/w=="],"b":{}}`: amqp091.Table{
			"b": amqp091.Table{}, "a": []any{amqp091.Decimal{Scale: 1, Value: 15}, nil, float32(math.Inf(1)), []byte{0xff}},
		},
		`["bytes","x"]`: []any{"bytes", "x"},
	} {
		assert.Equal(t, want, string(textOf(value)))
		assert.Equal(t, value, unpack(pack(value)))
	}
}

func TestWhatTheClientCouldNotReadIsTooLarge(t *testing.T) {
	p := &publisher{conn: &conn{Connection: new(amqp091.Connection)}}
	check := func(value any) error {
		return p.check(&outgoing{Publishing: amqp091.Publishing{Headers: amqp091.Table{"h": value}}})
	}
	var deep any
	for range maxDepth {
		deep = []any{deep}
	}
	assert.NoError(t, check(deep))
	assert.ErrorIs(t, check([]any{deep}), broker.ErrTooLarge)
	assert.ErrorIs(t, check(make([]any, maxElements+1)), broker.ErrTooLarge)
}
