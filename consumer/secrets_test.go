package consumer_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/consumer/consumertest"
	"github.com/mulligan/mulligan/errorpolicy"
)

type cardNumber string

var errBadCard = errors.New("bad card")

func (*cardNumber) UnmarshalJSON(data []byte) error { return fmt.Errorf("%w: %s", errBadCard, data) }

type payment struct {
	Cents  int8 `json:"cents"`
	Quoted int  `json:"quoted,string"`
	ByID   map[int]string
	Payers map[string]*struct {
		Age  int        `json:"age"`
		Card cardNumber `json:"card"`
	} `json:"payers"`
	Times []time.Time `json:"times"`
	From  netip.Addr  `json:"from"`
}

func TestAJSONErrorSaysWhatAndWhereAndQuotesNothing(t *testing.T) {
	for _, row := range []struct{ value, reason, errorType string }{
		{`{"cents": Z}`, "invalid character at byte 11", "*json.SyntaxError"},
		{`{"cents": 4111`, "unexpected end of JSON input at byte 14", "*json.SyntaxError"},
		{strings.Repeat("[", 10_001), "nesting too deep at byte 10001", "*json.SyntaxError"},
		{`"4111"`, "cannot unmarshal string into type consumer_test.payment at byte 6", "*json.UnmarshalTypeError"},
		{`{"CENTS": 4111}`, "cannot unmarshal number into field cents of type int8 at byte 14", "*json.UnmarshalTypeError"},
		{`{"ByID": {"ana": ""}}`, "cannot unmarshal number into field ByID of type int at byte 11", "*json.UnmarshalTypeError"},
		{`{"payers": {"ana": {"age": "x"}}}`, "cannot unmarshal string into field payers.age of type int at byte 30", "*json.UnmarshalTypeError"},
		{`{"payers": {"ana": {"card": 4111}}}`, "invalid value for field payers.card of type consumer_test.cardNumber at byte 28", "*errors.errorString"},
		{`{"cents": "", "x": 1, "times": [null, "4111"]}`, "invalid value for field times of type time.Time at byte 38", "*time.ParseError"},
		{`{"from": "4111"}`, "invalid value for field from of type netip.Addr at byte 9", "netip.parseAddrError"},
		{`{"quoted": "ana"}`, "invalid value for type consumer_test.payment at byte 0", "*errors.errorString"},
	} {
		consumertest.Run(t, consumer.Config{
			Topics:  []string{"T"},
			Handler: consumer.JSON(func(context.Context, broker.Message, payment) error { return nil }),
			OnError: errorpolicy.Chain(errorpolicy.Retry(), errorpolicy.MoveMessage("D")),
		}, func(t *testing.T, k *consumertest.Kit) {
			k.Send("T", row.value)
			k.Settle()
			headers := k.Broker.Messages("D")[0].Headers
			assert.Equal(t, "decode JSON: "+row.reason, headers.Get(broker.HeaderFailureReason))
			assert.Equal(t, row.errorType, headers.Get(broker.HeaderFailureType), row.reason)
		})
	}
}

func TestAJSONErrorWrapsItsCause(t *testing.T) {
	_, err := consumer.DecodeJSON[payment](t.Context(), broker.Message{Value: []byte(`{"cents": 4111}`)})
	var wrong *json.UnmarshalTypeError
	require.ErrorAs(t, err, &wrong)
	assert.Equal(t, "number 4111", wrong.Value)

	_, err = consumer.DecodeJSON[[]cardNumber](t.Context(), broker.Message{Value: []byte(`[4111]`)})
	assert.ErrorIs(t, err, errBadCard)
}

func TestAPasswordInAnErrorIsShownNowhere(t *testing.T) {
	const address = "postgres://app:hunter2@db/shop"
	for name, row := range map[string]struct {
		err    error
		redact func(error) string
	}{
		"in the error":         {errors.New("dial " + address), nil},
		"in what Redact gives": {errors.New("dial"), func(error) string { return "dial " + address }},
		"where a reason is cut": {
			errors.New(strings.Repeat("x", 2<<10-len(" https://hunter2")) + " https://hunter2@git.example"), nil,
		},
	} {
		var log bytes.Buffer
		consumertest.Run(t, consumer.Config{
			Topics:  []string{"T"},
			Handler: func(context.Context, broker.Message) error { return row.err },
			Redact:  row.redact,
			Logger:  slog.New(slog.NewTextHandler(&log, nil)),
			OnError: errorpolicy.Chain(
				errorpolicy.Retry().MaxFailedAttempts(1).Backoff(errorpolicy.Fixed(time.Minute)),
				errorpolicy.MoveMessage("D").ApplyWhen(func(f errorpolicy.Failure) bool { return f.Message.Offset == 0 }),
			),
		}, func(t *testing.T, k *consumertest.Kit) {
			k.Broker.Append("T", broker.Message{Headers: broker.Headers{{Key: "Authorization", Value: []byte("Bearer abc")}}}, broker.Message{})
			k.Advance(time.Second)
			status := k.Consumer.Status().Partitions[0].Oldest[0].Error
			k.Advance(time.Hour)
			require.True(t, k.Stopped())

			letter := k.Broker.Messages("D")[0].Headers
			for _, shown := range []string{status, letter.Get(broker.HeaderFailureReason), k.Err().Error(), log.String()} {
				assert.Contains(t, shown, "://***@", name)
				assert.NotContains(t, shown, "hunter", name)
			}
			assert.NotContains(t, k.Trace(), "hunter", name)
			assert.Equal(t, "Bearer abc", letter.Get("Authorization"))
		})
	}
}
