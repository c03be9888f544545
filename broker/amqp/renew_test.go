package amqp

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/mulligan/mulligan/broker"
)

func TestTheBoundOnMakingRoomCountsMoreThanPayloads(t *testing.T) {
	const prefetch, held = 256, 1024
	holding := func(payload int) []arrival {
		return slices.Repeat([]arrival{{message: broker.Message{Value: make([]byte, payload)}}}, held)
	}
	assert.Equal(t, held, nextRoomStep(holding(1), prefetch))
	assert.LessOrEqual(t, nextRoomStep(holding(maxRoomBytes/held-400), prefetch), 0, "400 bytes is the least that a message takes beside its payload")
}
