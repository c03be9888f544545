package mqttconn

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/eclipse/paho.golang/packets"
)

// Reason codes, which mean the same in every packet that has them.
const (
	NoSubscribers = 0x10
	Failure       = 0x80 // and every code above it
	TakenOver     = 0x8E
	IDInUse       = 0x91
	TooLarge      = 0x95
)

var reasonNames = map[byte]string{
	0x00: "normal disconnection", NoSubscribers: "no matching subscribers", Failure: "unspecified error",
	0x81: "malformed packet", 0x82: "protocol error", 0x83: "refused by this broker's own rules",
	0x84: "MQTT 5 is not supported", 0x85: "client id not valid", 0x86: "wrong user name or password",
	0x87: "not authorized: check the user name, the password and the broker's access rules",
	0x88: "server unavailable", 0x89: "server busy", 0x8A: "banned", 0x8B: "server shutting down",
	0x8C: "bad authentication method", 0x8D: "keep-alive timeout", TakenOver: "session taken over",
	0x8F: "topic filter not valid", 0x90: "topic name not valid", IDInUse: "packet id in use",
	0x93: "receive maximum exceeded", TooLarge: "packet too large", 0x96: "message rate too high",
	0x97: "quota exceeded", 0x98: "administrative action", 0x99: "payload format not valid",
	0x9B: "QoS not supported", 0x9C: "use another server", 0x9D: "server moved",
	0x9E: "shared subscriptions not supported", 0x9F: "connection rate exceeded",
	0xA0: "maximum connect time", 0xA2: "wildcard subscriptions not supported",
}

// Reason is why a broker refused something or hung up.
type Reason struct { //nolint:errname // the protocol's word
	Code byte
	text string // the broker's own
}

// NewReason returns the reason in a packet.
func NewReason(code byte, p *packets.Properties) Reason { return Reason{code, p.ReasonString} }

func (r Reason) Error() string {
	s := fmt.Sprintf("%s (reason code 0x%02X)", cmp.Or(reasonNames[r.Code], "refused"), r.Code)
	if r.text != "" {
		s += fmt.Sprintf(": %.200q", r.text)
	}
	return s
}

// Passing reports whether the same request may succeed later.
func (r Reason) Passing() bool {
	lasting := []byte{0x81, 0x82, 0x84, 0x85, 0x86, 0x87, 0x8A, 0x8C, 0x8F, 0x90, TooLarge, 0x99, 0x9B, 0x9D, 0x9E, 0xA2}
	return !slices.Contains(lasting, r.Code)
}
