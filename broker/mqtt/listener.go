package mqtt

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/mulligan/mulligan/internal/mqttconn"
)

// quietTime is how long a broker that answers pings must send nothing, for that to
// count as all that it will send.
const quietTime = 100 * time.Millisecond

// listener receives probe messages, and acknowledges them only when told to. One
// goroutine uses it.
type listener struct {
	conn    *mqttconn.Conn
	answers chan *packets.Suback
	arrived chan struct{}
	ids     *gapWatch

	mu      sync.Mutex
	unacked []uint16
	topic   string // of the last delivery
}

// listen opens a session that ends with its connection.
func (b *Broker) listen(ctx context.Context) (*listener, error) {
	return b.listenIn(ctx, mqttconn.Session{ClientID: b.newClientID(), Window: uint16(b.cfg.ReceiveMaximum)})
}

func (b *Broker) listenIn(ctx context.Context, s mqttconn.Session) (*listener, error) {
	conn, err := b.dialer.Dial(ctx, s)
	if err != nil {
		return nil, err
	}
	l := &listener{conn: conn, answers: make(chan *packets.Suback, 1), arrived: make(chan struct{}, 1), ids: newGapWatch(false, func(int) {})}
	conn.Start(l.receive)
	return l, nil
}

func (l *listener) close() {
	hangUp(l.conn)
	l.ids.flush()
}

func (l *listener) receive(packet packets.Packet) error {
	switch p := packet.(type) {
	case *packets.Suback:
		offer(l.answers, p)
	case *packets.Publish:
		l.ids.see(p.PacketID, p.Duplicate)
		l.mu.Lock()
		l.unacked, l.topic = append(l.unacked, p.PacketID), p.Topic
		l.mu.Unlock()
		offer(l.arrived, struct{}{})
	}
	return nil
}

// offer sends value if c has room.
func offer[T any](c chan<- T, value T) {
	select {
	case c <- value:
	default:
	}
}

// subscribe fails unless the broker grants QoS 1 for every filter.
func (l *listener) subscribe(ctx context.Context, filters ...string) error {
	request := &packets.Subscribe{PacketID: firstRequestID}
	for _, filter := range filters {
		request.Subscriptions = append(request.Subscriptions, packets.SubOptions{Topic: filter, QoS: 1, RetainHandling: sendNoRetained})
	}
	if err := l.conn.Send(request); err != nil {
		return err
	}
	answer, err := receiveFrom(ctx, l.conn, l.answers)
	switch {
	case err != nil:
		return err
	case len(answer.Reasons) == 0 || slices.Min(answer.Reasons) == 0:
		return errors.New("the broker does not grant QoS 1")
	case slices.Max(answer.Reasons) >= mqttconn.Failure:
		return mqttconn.NewReason(slices.Max(answer.Reasons), answer.Properties)
	}
	return nil
}

// unsubscribe returns once the broker has read the request, or cannot.
func (l *listener) unsubscribe(ctx context.Context, filter string) {
	if l.conn.Send(&packets.Unsubscribe{PacketID: firstRequestID, Topics: []string{filter}}) == nil {
		_, _ = receiveFrom(ctx, l.conn, l.conn.Ping())
	}
}

// inFlight returns how many deliveries are unacknowledged.
func (l *listener) inFlight() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.unacked)
}

// ack acknowledges the first n deliveries.
func (l *listener) ack(n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var acks []byte
	for _, id := range l.unacked[:n] {
		acks = appendAck(acks, packets.PUBACK, id)
	}
	l.unacked = l.unacked[n:]
	l.conn.SendBytes(acks)
}

// awaitFirst waits until a delivery is in flight, and returns its topic.
func (l *listener) awaitFirst(ctx context.Context) (topic string, err error) {
	for l.inFlight() == 0 {
		if _, err := receiveFrom(ctx, l.conn, l.arrived); err != nil {
			return "", err
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.topic, nil
}

// await waits until want deliveries are in flight or the broker has stopped sending,
// and returns how many are.
func (l *listener) await(ctx context.Context, want int) (int, error) {
	for {
		before := l.inFlight()
		if before >= want {
			return before, nil
		}
		// The pings keep a slow link or a busy machine from passing for a quiet broker.
		if _, err := receiveFrom(ctx, l.conn, l.conn.Ping()); err != nil {
			return before, err
		}
		quiet, cancel := context.WithTimeout(ctx, quietTime)
		for err := error(nil); err == nil && l.inFlight() < want; {
			_, err = receiveFrom(quiet, l.conn, l.arrived)
		}
		cancel()
		if l.inFlight() > before {
			continue
		}
		if _, err := receiveFrom(ctx, l.conn, l.conn.Ping()); err != nil || l.inFlight() == before {
			return before, err
		}
	}
}

// receiveFrom receives from c, unless ctx or the connection ends first.
func receiveFrom[T any](ctx context.Context, conn *mqttconn.Conn, c <-chan T) (value T, err error) {
	select {
	case value = <-c:
		return value, nil
	case <-ctx.Done():
		return value, context.Cause(ctx)
	case <-conn.Context().Done():
		return value, context.Cause(conn.Context())
	}
}
