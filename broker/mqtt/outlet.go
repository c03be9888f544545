package mqtt

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/mqttconn"
	"github.com/mulligan/mulligan/internal/queue"
)

const (
	maxInFlight = 1024

	// A broker that answers pings and, for so many KeepAlives, not a write has dropped it.
	confirmKeepAlives = 3

	goodbye = 100 * time.Millisecond
)

var errBehind = errors.New("it waits for an earlier message that was too large")

// outlet is a connection for writes. It keeps no session: what is unconfirmed when
// it ends is written anew.
type outlet struct {
	conn     *mqttconn.Conn
	free     chan uint16 // packet ids, as many as the broker's window
	patience time.Duration
	expiry   *uint32 // of each message, in seconds; nil for none

	mu      sync.Mutex
	waiting map[uint16]unconfirmed
}

type unconfirmed struct {
	answer chan<- error
	sent   time.Time
}

// refusal is the broker's answer to one message, as opposed to its reason for
// hanging up.
type refusal struct{ mqttconn.Reason }

func confirmsWrites(conn *mqttconn.Conn) error {
	if conn.MaxQoS == 0 {
		return queue.Final(errors.New("the broker allows only QoS 0, and so confirms no write; raise its limit, or write .Via another broker"))
	}
	return nil
}

func (b *Broker) openOutlet(ctx context.Context) (*outlet, error) {
	conn, err := b.dialOnce(ctx)
	if err != nil {
		return nil, err
	}
	if err := confirmsWrites(conn); err != nil {
		conn.Abort()
		return nil, err
	}
	o := &outlet{conn: conn, free: make(chan uint16, min(conn.Window, maxInFlight)), patience: confirmKeepAlives * b.cfg.KeepAlive, waiting: make(map[uint16]unconfirmed)}
	for id := range cap(o.free) {
		o.free <- uint16(id + 1)
	}
	conn.Start(o.receive)
	return o, nil
}

func (o *outlet) close() { hangUp(o.conn) }

func (o *outlet) receive(packet packets.Packet) error {
	p, ok := packet.(*packets.Puback)
	if !ok {
		return nil
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	write, ok := o.waiting[p.PacketID]
	if !ok {
		return fmt.Errorf("the broker confirmed packet %d, which was not sent", p.PacketID)
	}
	delete(o.waiting, p.PacketID)
	if p.ReasonCode == mqttconn.NoSubscribers || p.ReasonCode >= mqttconn.Failure {
		write.answer <- refusal{mqttconn.NewReason(p.ReasonCode, p.Properties)}
	} else {
		write.answer <- nil
	}
	o.free <- p.PacketID
	return nil
}

// publish sends the messages in order, as far ahead of their answers as the broker
// allows.
func (o *outlet) publish(ctx context.Context, messages []broker.Message, errs []error) {
	check := time.NewTicker(o.patience / 4)
	defer check.Stop()
	answers := make([]chan error, 0, len(messages))
	var buf bytes.Buffer
	for i, m := range messages {
		idAt, err := o.encode(&buf, m)
		if err != nil {
			errs[i] = err
			fill(errs[i+1:], errBehind)
			break
		}
		id, err := await(ctx, o, check.C, o.free)
		if err != nil {
			fill(errs[i:], err)
			break
		}
		binary.BigEndian.PutUint16(buf.Bytes()[idAt:], id)
		answers = append(answers, o.expect(id))
		o.conn.SendBytes(buf.Bytes())
	}
	for i, answer := range answers {
		var err error
		if errs[i], err = await(ctx, o, check.C, answer); err != nil {
			errs[i] = err
		}
	}
}

// encode makes buf hold m's packet, and returns where its id goes.
func (o *outlet) encode(buf *bytes.Buffer, m broker.Message) (idAt int, err error) {
	p, err := toPacket(m)
	if err != nil {
		return 0, err
	}
	p.Properties.MessageExpiry = o.expiry
	buf.Reset()
	if _, err := p.WriteTo(buf); err != nil || buf.Len() > o.conn.MaxPacket { // only its size can fail it
		return 0, fmt.Errorf("%w: with its headers the message takes more than the limit of %d bytes", broker.ErrTooLarge, o.conn.MaxPacket)
	}
	_, lengthBytes := binary.Uvarint(buf.Bytes()[1:])
	return 1 + lengthBytes + 2 + len(m.Topic), nil
}

func (o *outlet) expect(id uint16) chan error {
	answer := make(chan error, 1)
	o.mu.Lock()
	defer o.mu.Unlock()
	o.waiting[id] = unconfirmed{answer, time.Now()}
	return answer
}

// stalled reports whether the broker has long been answering pings that were sent
// after a write, and not the write.
func (o *outlet) stalled() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	caughtUp := o.conn.CaughtUp()
	for _, write := range o.waiting {
		if caughtUp.Sub(write.sent) > o.patience {
			return true
		}
	}
	return false
}

// await receives from c, unless ctx or the connection ends first.
func await[T any](ctx context.Context, o *outlet, check <-chan time.Time, c <-chan T) (value T, err error) {
	for {
		select {
		case value = <-c:
			return value, nil
		case <-check:
			if o.stalled() {
				o.conn.Fail(fmt.Errorf("the broker answers pings, but has left a write unconfirmed for %v", o.patience))
			}
			continue
		case <-ctx.Done():
			err = ctx.Err()
		case <-o.conn.Context().Done():
			err = context.Cause(o.conn.Context())
		}
		select {
		case value = <-c: // an answer that came in time still counts
			return value, nil
		default:
			return value, err
		}
	}
}
