package amqp

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/mulligan/mulligan/broker"
)

// Config says how to reach a virtual host. Only URLs is required.
type Config struct {
	// URLs are the nodes of one cluster, which are tried in turn:
	// "amqp://user:password@host:5672/vhost", or "amqps://…" for TLS. All but the
	// host may be left out. One entry may list several URLs, or one URL several
	// hosts, with commas. The query may have heartbeat=SECONDS, and
	// auth_mechanism=external to log in by the client's certificate.
	URLs []string

	// Username and Password replace those in the URLs. With none anywhere, both
	// are "guest".
	Username, Password string

	// TLS is for amqps URLs; with Certificates it is mutual. An empty ServerName is
	// each node's host. Default the system's authorities.
	TLS *tls.Config

	// ClientID names the connections in the broker's logs and lists. Default
	// "mulligan".
	ClientID string

	// CreateTopics creates missing sources and destinations when a consumer starts,
	// as durable quorum queues with no delivery limit. Without it, a missing queue
	// is an error.
	CreateTopics bool

	// Targets sends the writes to some topics through an exchange. Every other
	// write goes straight to the queue of its topic's name.
	Targets map[string]Target

	// Prefetch is the most messages of each queue that a consumer holds unsettled,
	// whether running, waiting or in line. Default 256.
	Prefetch int

	// DeliveryLimit is the lowest delivery limit that a policy, or RabbitMQ's default
	// of 20, gives the quorum queues that are read. Such a queue drops a message that
	// was given back more often, and each restart gives back all that were prefetched.
	// So a message that has used three quarters of the limit is published again, to
	// the back of its queue; [NoDeliveryLimit] turns that off.
	//
	// A queue's own x-delivery-limit is read from the broker, and counts if it is lower.
	// A policy cannot be read. So by default, in a quorum queue that shows no such
	// argument, a message is published again once it was given back three times.
	DeliveryLimit int

	// AllowLossyQueues lists the destinations of moves that are used unchecked. Any
	// other is refused at start if it is not durable, is auto-delete, or has a TTL, an
	// expiry or a length limit that drops, and gets a warning if that cannot be told.
	AllowLossyQueues []string

	// KeyHeader is the header that holds a message's key. Without that header,
	// the key is the routing key. Default [broker.HeaderKey].
	KeyHeader string

	// Heartbeat is the timeout that is proposed to the broker, in whole seconds. A
	// link that is silent for one and a half times as long is given up. Default 10 s.
	Heartbeat time.Duration
}

// NoDeliveryLimit is the DeliveryLimit for queues that have none, or that are
// meant to dead-letter a message at theirs.
const NoDeliveryLimit = -1

// Target is where the writes to a topic are published.
type Target struct{ Exchange, RoutingKey string }

// maxName is the most bytes in a name, a header's key or a text property.
const maxName = math.MaxUint8

func (c Config) withDefaults() Config {
	c.ClientID = cmp.Or(c.ClientID, "mulligan")
	c.Prefetch = cmp.Or(c.Prefetch, 256)
	c.KeyHeader = cmp.Or(c.KeyHeader, broker.HeaderKey)
	c.Heartbeat = cmp.Or(c.Heartbeat, 10*time.Second)
	c.Targets = maps.Clone(c.Targets)
	c.AllowLossyQueues = slices.Clone(c.AllowLossyQueues)
	return c
}

func (c Config) check() error {
	var errs []error
	refuse := func(wrong bool, format string, args ...any) {
		if wrong {
			errs = append(errs, fmt.Errorf(format, args...))
		}
	}
	refuse(c.Prefetch < 1 || c.Prefetch > math.MaxUint16, "Prefetch is %d; it must be between 1 and 65535", c.Prefetch)
	refuse(c.DeliveryLimit < NoDeliveryLimit, "DeliveryLimit is %d; it must be positive, or NoDeliveryLimit", c.DeliveryLimit)
	refuse(c.Heartbeat < time.Second || c.Heartbeat > math.MaxUint16*time.Second, "Heartbeat is %v; it must be between 1s and 18h", c.Heartbeat)
	refuse(len(c.KeyHeader) > maxName, "KeyHeader is longer than %d bytes", maxName)
	refuse(reserved(c.KeyHeader), "KeyHeader is %q, which has another meaning", c.KeyHeader)
	for _, topic := range slices.Sorted(maps.Keys(c.Targets)) {
		r := c.Targets[topic]
		refuse(r.Exchange == "", "the target of %q has no Exchange; to write straight to a queue, use its name as the topic", topic)
		refuse(max(len(r.Exchange), len(r.RoutingKey)) > maxName, "the target of %q has a name longer than %d bytes", topic, maxName)
	}
	return errors.Join(errs...)
}

// target returns where a write to the topic is published.
func (c Config) target(topic string) Target {
	return cmp.Or(c.Targets[topic], Target{RoutingKey: topic})
}
