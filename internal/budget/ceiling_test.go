package budget

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestLargeMessagesThatWaitStopFetchingAtTwiceTheLimit(t *testing.T) {
	b, waiting := New(64<<20, 1000), 0
	for ; waiting < 1000 && b.CanAsk(); waiting++ {
		b.Hold(10 << 20)
	}
	assert.Equal(t, 13, waiting)
	assert.False(t, b.CanAdmit())

	b.Hold(-10 << 20)
	assert.True(t, b.CanAsk() && b.CanAdmit())
}
