package shortheader_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/internal/shortheader"
)

// Every later release must read this.
func TestTheFormatIsFixed(t *testing.T) {
	f := shortheader.Fields{
		Topic: "sensors/1", Partition: "3", Offset: "42", Millis: "1767225600000", Group: "billing", Attempts: "4",
		Redrives: "1", RetryGroup: "billing", Transformed: "key,value", FailureTopic: "t", FailureGroup: "g", FailureSystem: "mqtt",
	}
	const stored = "76c89549,sensors%2F1,3,42,1767225600000,billing,4,1,=,key%2Cvalue,t,g,mqtt"
	assert.Equal(t, stored, string(shortheader.Encode(f, "orders.dlq", 7)))

	read, ok := shortheader.Parse([]byte(stored+",a-later-field"), "orders.dlq", 7)
	require.True(t, ok)
	assert.Equal(t, f, read)

	_, ok = shortheader.Parse([]byte(stored), "orders", 7)
	assert.False(t, ok, "in another topic")
	_, ok = shortheader.Parse([]byte(stored), "orders.dlq", 8)
	assert.False(t, ok, "on another message")
}

func FuzzFieldsReadBackTheSame(f *testing.F) {
	f.Add("orders", "billing", "billing", "", []byte("0,a,%zz"))
	f.Add("a,b", "=", "", "\xff ", []byte{})
	f.Fuzz(func(t *testing.T, topic, group, retryGroup, system string, tail []byte) {
		fields := shortheader.Fields{Topic: topic, Group: group, RetryGroup: retryGroup, FailureSystem: system}
		value := shortheader.Encode(fields, "D", 1)
		read, ok := shortheader.Parse(value, "D", 1)
		require.True(t, ok)
		require.Equal(t, fields, read)

		if read, ok = shortheader.Parse(append(value[:8], tail...), "D", 1); ok {
			again, _ := shortheader.Parse(shortheader.Encode(read, "D", 1), "D", 1)
			require.Equal(t, read, again)
		}
	})
}
