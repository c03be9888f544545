package console_test

import (
	"log/slog"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/memory"
	"github.com/mulligan/mulligan/deadletter"
	"github.com/mulligan/mulligan/deadletter/console"
)

type mqttQueues struct{ *memory.Queues }

func (mqttQueues) System() string { return "mqtt" }

func TestALargeRedriveOverMQTTAsksForARateAndSaysThatDeliveryIsUnconfirmed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, via := memory.New(), mqttQueues{new(memory.Queues)}
		for range 101 {
			m := letter("key", "{}", "boom")
			m.Headers = m.Headers.With(broker.HeaderFailureSystem, []byte("mqtt"))
			b.Append(dead, m)
		}
		topic, err := deadletter.New(b, deadletter.Config{Topic: dead, Via: via})
		require.NoError(t, err)
		c, err := console.New(console.Config{Topic: topic, Logger: slog.New(slog.DiscardHandler)})
		require.NoError(t, err)
		defer c.Close()
		s := &site{t: t, Console: c}

		refused := s.post(redriveAll)
		assert.Regexp(t, `needs a rate or a limit.* Letters a second`, refused.text)
		preview := s.press(refused, "do=revise&rate=100")
		assert.Regexp(t, `Redrive 101 letters\? .* delivery is unconfirmed`, preview.text)
		running := s.press(preview, "do=run&limit=&rate=100")
		assert.Regexp(t, `101 letters redriven .* Delivery is unconfirmed`, s.later(running.link).text)
		assert.Len(t, via.Messages("orders"), 101)
	})
}
