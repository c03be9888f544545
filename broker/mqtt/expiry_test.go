package mqtt

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"github.com/stretchr/testify/assert"

	"github.com/mulligan/mulligan/broker"
)

func TestTheExpiryIsTheEarliestThatAMessageHas(t *testing.T) {
	const soon, late = "2000-01-01T00:00:02.000Z", "2000-01-01T01:00:00.000Z" // a bubble begins at midnight
	for name, c := range map[string]struct {
		interval      *uint32
		carried, want string
	}{
		"none":                     {},
		"an interval":              {interval: new(uint32(2)), want: soon},
		"no time left":             {interval: new(uint32(0)), want: "2000-01-01T00:00:00.000Z"},
		"the longest interval":     {interval: new(^uint32(0)), want: "2136-02-07T06:28:15.000Z"},
		"a copy":                   {carried: soon, want: soon},
		"a copy with an interval":  {interval: new(uint32(3600)), carried: soon, want: soon},
		"a shorter interval":       {interval: new(uint32(2)), carried: late, want: soon},
		"a header that is no time": {interval: new(uint32(2)), carried: "tomorrow", want: soon},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := &packets.Publish{Topic: "t", Properties: &packets.Properties{MessageExpiry: c.interval}}
				if c.carried != "" {
					p.Properties.User = []packets.User{{Key: HeaderExpiresAt, Value: c.carried}}
				}
				m := fromPacket(p)
				at, expires := ExpiresAt(m)
				if c.want == "" {
					assert.False(t, expires)
					assert.Empty(t, m.Headers)
					return
				}
				assert.Equal(t, broker.Headers{{Key: HeaderExpiresAt, Value: []byte(c.want)}}, m.Headers)
				assert.True(t, expires)
				assert.Equal(t, c.want, at.Format("2006-01-02T15:04:05.000Z"))

				time.Sleep(time.Minute)
				moved := overWire(t, m)
				assert.Nil(t, moved.Properties.MessageExpiry, "a copy never expires at the broker")
				assert.Equal(t, m, fromPacket(moved))
			})
		})
	}
}
