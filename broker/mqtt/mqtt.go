// Package mqtt connects Mulligan to an MQTT 5 broker.
//
//	b, err := mqtt.New(mqtt.Config{URL: "mqtt://localhost:1883"})
//	defer b.Close()
//
// A consumer's topics are filters, and may have wildcards. Each has a connection
// and a persistent session of its own. Processes with a Member share the messages.
// A message is acknowledged once it and all before it are settled.
//
// A topic keeps nothing unless a session subscribes to it, so send dead letters
// Via a broker that stores them. A set-up that could lose messages is refused at
// start, unless [Config] accepts it by name. docs/mqtt.md has the rest.
//
// It speaks through the packets package of eclipse/paho.golang. It does not use
// that library's Client, which acknowledges on a timer and discards at shutdown
// what it has not sent yet.
package mqtt

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/mqttconn"
	"github.com/mulligan/mulligan/internal/queue"
)

const system = "mqtt"

// Broker is an MQTT 5 broker. It is safe for concurrent use.
type Broker struct {
	cfg    Config
	dialer *mqttconn.Dialer
	close  context.CancelCauseFunc

	memberTopics memberTopics

	measured atomic.Pointer[measurement]
}

var _ broker.Broker = (*Broker)(nil)

// New checks cfg. It connects to nothing until the broker is used.
func New(cfg Config) (*Broker, error) {
	cfg = cfg.withDefaults()
	dialer, err := cfg.dialer()
	if err = errors.Join(err, cfg.check()); err != nil {
		return nil, fmt.Errorf("mqtt.Config: %w", err)
	}
	b := &Broker{cfg: cfg, dialer: dialer, memberTopics: memberTopics{member: cfg.Member}}
	dialer.Open, b.close = context.WithCancelCause(context.Background())
	return b, nil
}

// Close closes every connection. A consumer that is still running returns an
// error, so let Run return first.
func (b *Broker) Close() error {
	b.close(fmt.Errorf("the broker was %w", broker.ErrClosed))
	return nil
}

// System implements [broker.Broker].
func (b *Broker) System() string { return system }

// DrainLimit implements [broker.Broker]. MQTT waits for an acknowledgement for as
// long as the connection lives.
func (b *Broker) DrainLimit() time.Duration { return 0 }

// HasTopic implements [broker.Broker]. Any valid name will do, because only a write
// shows whether a topic has a subscriber.
func (b *Broker) HasTopic(_ context.Context, topic string) (bool, error) {
	return checkTopic(topic) == nil, nil
}

// Prepare implements [broker.Broker].
func (b *Broker) Prepare(ctx context.Context, destinations []broker.Destination) error {
	err := errors.Join(checkDestinations(destinations, nil), b.cfg.checkMoves(destinations, nil))
	if err == nil {
		err = queue.Start(ctx, func(ctx context.Context) error {
			conn, err := b.visit(ctx)
			if err != nil {
				return err
			}
			defer conn.Close(ctx)
			return confirmsWrites(conn)
		})
	}
	if err != nil {
		return fmt.Errorf("%s: %w", system, err)
	}
	return nil
}

// Subscribe implements [broker.Broker].
func (b *Broker) Subscribe(ctx context.Context, req broker.Request) (broker.Subscription, error) {
	m := &member{Broker: b, req: req, sessions: make([]history, len(req.Reads()))}
	if err := m.prepare(ctx); err != nil {
		return nil, fmt.Errorf("%s: %w", system, err)
	}
	w := m.window
	var err error
	m.Subscription, err = queue.Subscribe(ctx, req, queue.Protocol[delivery]{
		System: system, Window: w.size, MaxWindow: w.maxSize, WaitsForAll: w.waitsForAll, QueueLimit: b.cfg.queueLimit(),
		AckGap: w.ackGap(), InOrder: true, Connect: m.connect,
	})
	if err != nil {
		m.rival.forget()
		return nil, err
	}
	m.stopRouting = b.memberTopics.add(req)
	if err := b.cfg.checkInPlaceWait(req.InPlaceWait, w); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", system, err), m.Close(ctx))
	}
	if w.unmeasured != nil {
		m.notify(broker.Notice{Kind: broker.UnsafeTopic, Err: fmt.Errorf("the broker's window is taken to be %d; set Window, or allow the probe: %w", w.size, w.unmeasured)})
	}
	return m, nil
}

// dialOnce makes a connection that leaves no session behind.
func (b *Broker) dialOnce(ctx context.Context) (*mqttconn.Conn, error) {
	return b.dialer.Dial(ctx, mqttconn.Session{ClientID: b.newClientID()})
}

func (b *Broker) newClientID() string { return b.cfg.ClientID + "-" + rand.Text()[:14] }

// visit starts a connection that neither reads nor writes messages.
func (b *Broker) visit(ctx context.Context) (*mqttconn.Conn, error) {
	conn, err := b.dialOnce(ctx)
	if err == nil {
		conn.Start(func(packets.Packet) error { return nil })
	}
	return conn, err
}
