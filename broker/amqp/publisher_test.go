package amqp

import (
	"testing"

	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"

	"github.com/mulligan/mulligan/broker"
)

// The encoder leaves out every property that RabbitMQ is known to refuse, so no
// test on a real broker can get this answer.
func TestOnlyAMessageThatWasSentAloneIsBlamedForAFailedPrecondition(t *testing.T) {
	invalid := &amqp091.Error{Code: amqp091.PreconditionFailed, Server: true, Reason: "PRECONDITION_FAILED - invalid message"}
	assert.ErrorIs(t, blameClose(invalid, true, true), broker.ErrInvalidMessage)
	assert.Equal(t, invalid, blameClose(invalid, false, true), "each is then sent again alone")
	assert.NotErrorIs(t, blameClose(&amqp091.Error{Code: amqp091.AccessRefused, Server: true}, true, true), broker.ErrInvalidMessage)
}
