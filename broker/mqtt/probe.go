package mqtt

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/mqttconn"
	"github.com/mulligan/mulligan/internal/queue"
)

const (
	// probeGroup marks a probe message. No group can have this name.
	probeGroup = "mulligan/probe"

	// A probe may take probeTimeout, and probeDials times as long as it took to connect.
	// Connecting takes two round trips or more, and a probe of Mosquitto about 17.
	probeTimeout = 4 * time.Second
	probeDials   = 12

	// The topic of a probe ends in probeLevels levels, which overlapping filters match.
	probeLevels = 6
)

// probeRoots are tried in turn. The filter # does not match the first, but some brokers
// keep such topics for themselves.
var probeRoots = []string{"$mulligan/probe/", "mulligan/probe/"}

// probeMessage looks like a retry copy of another group, so that no version of Mulligan
// gives it to a handler.
func probeMessage(topic string) broker.Message {
	m := broker.Message{Topic: topic, Key: []byte(topic), Value: []byte{}}
	m.Headers = broker.Headers{
		{Key: broker.HeaderRetryGroup, Value: []byte(probeGroup)},
		{Key: broker.HeaderMovedTo, Value: []byte(topic)},
		{Key: broker.HeaderMovedChecksum, Value: fmt.Appendf(nil, "%016x", m.Checksum())},
	}
	return m
}

func isProbe(p *packets.Publish) bool {
	return len(p.Payload) == 0 && slices.Contains(p.Properties.User, packets.User{Key: broker.HeaderRetryGroup, Value: probeGroup})
}

// probe sends messages to itself through a topic of its own, to see what the broker does.
type probe struct {
	*listener
	outlet *outlet
	prefix string
}

// errNoProbe is the cause when a broker can be reached, and does not allow a probe.
var errNoProbe = errors.New("the broker allows no probe under $mulligan/probe/ or mulligan/probe/")

// probeRefused reports whether the broker was reached, and allowed no probe or no login.
func probeRefused(err error) bool { return errors.Is(err, errNoProbe) || queue.IsRefused(err) }

// withProbe calls use with a probe whose topic none of the sources matches. If use fails,
// it is called again with another topic. It waits for a broker that is not there yet.
func (b *Broker) withProbe(ctx context.Context, sources []string, use func(context.Context, *probe) error) error {
	var failure error
	for _, root := range probeRoots {
		p := &probe{prefix: root + rand.Text()[:10]}
		if matchesAny(sources, p.topic()) {
			continue
		}
		var dialTook time.Duration
		if err := queue.Start(ctx, func(ctx context.Context) (err error) {
			began := time.Now()
			p.listener, err = b.listen(ctx)
			dialTook = time.Since(began)
			return err
		}); err != nil {
			return err
		}
		failure = p.run(ctx, b, probeTimeout+probeDials*dialTook, use)
		if p.close(); failure == nil || ctx.Err() != nil {
			return failure
		}
	}
	return fmt.Errorf("%w: %w", errNoProbe, cmp.Or(failure, errors.New("a source filter matches both")))
}

func (p *probe) run(ctx context.Context, b *Broker, timeout time.Duration, use func(context.Context, *probe) error) (err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("its messages did not come back within %v", timeout.Round(time.Second)))
	defer cancel()
	if p.outlet, err = b.openOutlet(ctx); err != nil {
		return err
	}
	defer p.outlet.close()
	p.outlet.expiry = new(uint32(2 * timeout / time.Second)) // in the session of a # subscriber that is away
	return use(ctx, p)
}

func (p *probe) topic() string { return p.prefix + strings.Repeat("/x", probeLevels) }

// overlapping returns every filter that matches the topic and has + among its last levels.
func (p *probe) overlapping() []string {
	filters := []string{p.prefix}
	for range probeLevels {
		var longer []string
		for _, filter := range filters {
			longer = append(longer, filter+"/x", filter+"/+")
		}
		filters = longer
	}
	return filters[1:]
}

// sendProbes returns once the broker has confirmed n probe messages.
func (o *outlet) sendProbes(ctx context.Context, topic string, n int) error {
	errs := make([]error, n)
	o.publish(ctx, slices.Repeat([]broker.Message{probeMessage(topic)}, n), errs)
	return cmp.Or(errs...)
}

// hangUp closes a connection that has nothing to lose.
func hangUp(conn *mqttconn.Conn) {
	ctx, cancel := context.WithTimeout(context.Background(), goodbye)
	defer cancel()
	conn.Close(ctx)
}
