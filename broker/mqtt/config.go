package mqtt

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"
)

// Config says how to reach a broker. Only URL is required.
type Config struct {
	// URL is "host", "host:port", or either after mqtt:// or tcp://, or for TLS after
	// mqtts://, ssl:// or tls://. The port defaults to 1883, or 8883 with TLS. It may
	// hold "user:password@".
	URL string

	// TLS turns on TLS whatever the URL's scheme; with Certificates it is mutual. An
	// empty ServerName is the URL's host.
	TLS *tls.Config

	// Username and Password log in, unless the URL does.
	Username, Password string

	// Member makes the processes of a group share its messages. Each needs its own,
	// and the same after a restart: it names the sessions that hold the process's
	// messages. A process that starts with the Member of a running one stops that one.
	//
	// Without it a process has the sessions of Member "0", and gets every message.
	// That is the default because Mosquitto 2.0 forgets shared subscriptions, and not
	// plain ones, when it restarts.
	Member string

	// Retire prepares a member for its removal. It handles its backlog, stops taking new
	// messages, and finishes its retry copies. Stop it after the event Retired.
	Retire bool

	// ClientID begins every client id, and so names sessions as Member does. Default
	// "mulligan".
	ClientID string

	// QoS is that of subscriptions: 1, 2 or [AtMostOnce]. A broker that grants less
	// is refused. Default 1. Writes always have QoS 1, because at QoS 2 a broker need
	// not know yet that a topic has no subscriber, and Mosquitto never says so.
	QoS int

	// SessionExpiry is how long the broker keeps the messages of a member that is
	// away: a second or more, or [EndsWithConnection]. Default 7 days.
	SessionExpiry time.Duration

	// ReceiveMaximum is how many messages of one filter the broker may send ahead of
	// their acknowledgement, up to 65,535. A broker may send fewer. Default 10,000.
	ReceiveMaximum int

	// Window is how many the broker does send, if ReceiveMaximum allows: 50 on HiveMQ,
	// any number on Mosquitto. By default a probe measures it when a consumer starts.
	// Set it if the broker allows no probe, or to send none.
	Window int

	// QueueLimit is how many more messages the broker keeps for a session before it
	// drops new ones, or [NoQueueLimit]. No broker tells this. A value that is too high
	// loses retry copies. Default 1,000, as on Mosquitto and HiveMQ.
	QueueLimit int

	// MaxUnackedBytes is about the most memory that the unacknowledged messages of one
	// filter take. Beyond it the connection is not read. Default 64 MiB.
	MaxUnackedBytes int

	// KeepAlive is twice the time between pings. A link that is silent for one and a
	// half times as long is replaced. Default 10 s.
	KeepAlive time.Duration

	// AllowUnconfirmedMoves lists the topics, or filters, that a chain may move messages
	// to although this consumer does not read them, such as a dead-letter topic. A copy
	// there is lost unless a persistent session subscribes and has room for it, and the
	// broker confirms the write either way.
	AllowUnconfirmedMoves []string

	// AllowNoSubscribers lists the topics, or filters, where a write counts as done
	// although the broker says that nobody subscribes, and so has dropped it. These
	// need not be in AllowUnconfirmedMoves too.
	AllowNoSubscribers []string

	// AllowLongWaits accepts a chain that can keep a message waiting in place for over
	// 5 s on a broker with a window below 250, or as a retry copy in a source. Once the
	// window is full nothing else is handled, and the broker drops what exceeds QueueLimit.
	AllowLongWaits bool
}

const (
	// AtMostOnce is the QoS of a subscription with QoS 0, whose messages are lost if
	// the process or its connection ends before they are handled.
	AtMostOnce = -1

	// EndsWithConnection is the SessionExpiry of a session that loses what is
	// unacknowledged when its connection ends, and what is published until the next.
	EndsWithConnection time.Duration = -1

	// NoQueueLimit is the QueueLimit of a broker that keeps every message of a session,
	// as RabbitMQ does by default.
	NoQueueLimit = -1
)

func (c Config) withDefaults() Config {
	c.ClientID = cmp.Or(c.ClientID, "mulligan")
	c.QoS = cmp.Or(c.QoS, 1)
	c.SessionExpiry = cmp.Or(c.SessionExpiry, 7*24*time.Hour)
	c.ReceiveMaximum = cmp.Or(c.ReceiveMaximum, 10_000)
	c.QueueLimit = cmp.Or(c.QueueLimit, 1000)
	c.MaxUnackedBytes = cmp.Or(c.MaxUnackedBytes, 64<<20)
	c.KeepAlive = cmp.Or(c.KeepAlive, 10*time.Second)
	c.AllowUnconfirmedMoves = slices.Clone(c.AllowUnconfirmedMoves)
	c.AllowNoSubscribers = slices.Clone(c.AllowNoSubscribers)
	return c
}

// check returns every mistake in c, other than in how it reaches the broker.
func (c Config) check() error {
	errs := []error{checkName("Member", c.member()), checkName("ClientID", c.ClientID)}
	need := func(ok bool, field string, value any, want string) {
		if !ok {
			errs = append(errs, fmt.Errorf("%s is %v; it must be %s", field, value, want))
		}
	}
	need(c.QoS == 1 || c.QoS == 2 || c.QoS == AtMostOnce, "QoS", c.QoS, "1, 2 or mqtt.AtMostOnce")
	need(c.SessionExpiry == EndsWithConnection || c.SessionExpiry >= time.Second, "SessionExpiry", c.SessionExpiry,
		"1s or more, since a session that expires at once loses its messages; mqtt.EndsWithConnection asks for that")
	need(c.ReceiveMaximum > 0 && c.ReceiveMaximum <= math.MaxUint16, "ReceiveMaximum", c.ReceiveMaximum, "between 1 and 65535")
	need(c.Window >= 0, "Window", c.Window, "above 0, or 0 to have it measured")
	need(c.QueueLimit >= 10 || c.QueueLimit == NoQueueLimit, "QueueLimit", c.QueueLimit, "10 or more, or mqtt.NoQueueLimit")
	need(c.MaxUnackedBytes > 0, "MaxUnackedBytes", c.MaxUnackedBytes, "above 0")
	need(c.KeepAlive >= time.Second && c.KeepAlive <= 18*time.Hour, "KeepAlive", c.KeepAlive, "between 1s and 18h")
	needFilters := func(field string, filters []string) {
		for _, filter := range filters {
			if err := checkFilter(filter); err != nil {
				errs = append(errs, fmt.Errorf("%s: %w", field, err))
			}
		}
	}
	needFilters("AllowUnconfirmedMoves", c.AllowUnconfirmedMoves)
	needFilters("AllowNoSubscribers", c.AllowNoSubscribers)
	return errors.Join(errs...)
}

func (c Config) member() string { return cmp.Or(c.Member, firstMember) }

// qos is the level on the wire.
func (c Config) qos() byte { return byte(max(c.QoS, 0)) }

// queueLimit is that of a [broker.Claim]. With QoS 0 no message waits for an
// acknowledgement.
func (c Config) queueLimit() int {
	if c.QoS == AtMostOnce {
		return 0
	}
	return max(c.QueueLimit, 0)
}

// expiry is the interval on the wire, where the longest means for ever.
func (c Config) expiry() time.Duration {
	return min(max(c.SessionExpiry, 0), math.MaxUint32*time.Second)
}
