package moveheader

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/mulligan/mulligan/broker"
)

func TestAStamperKeepsNothingOfALargeMessage(t *testing.T) {
	for _, m := range []broker.Message{
		{Headers: make(broker.Headers, 10_000)},
		{Headers: make(broker.Headers, 1), Value: make([]byte, 1<<20)},
	} {
		var s Stamper
		stamped := s.Stamp(&Move{To: "D", Mover: &Mover{IDHeader: "id"}}, &m, &m)
		assert.True(t, stamped.Moved())
		assert.Zero(t, cap(s.headers)+cap(s.text))
	}
}
