package mqttconn

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"net"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/mulligan/mulligan/internal/queue"
	"github.com/mulligan/mulligan/internal/refusal"
)

const (
	dialTimeout = 5 * time.Second

	// maxPacket is the protocol's own limit.
	maxPacket = 1<<28 - 1
)

// Dialer says how to reach a broker.
type Dialer struct {
	Address            string
	TLS                *tls.Config // nil for plain text
	Username, Password string
	KeepAlive          time.Duration

	// Open ends every connection when it ends.
	Open context.Context
}

// Session is what a client asks the broker to keep for it.
type Session struct {
	ClientID string
	Expiry   time.Duration // zero for a session that ends with the connection
	Window   uint16        // zero for the largest
}

// Offer is what a broker said of itself, with the protocol's defaults.
type Offer struct {
	Resumed           bool
	Expiry            time.Duration
	MaxQoS            byte
	Window, MaxPacket int
	Wildcards, Shared bool
}

// Dial connects. ctx bounds only the call. The caller must Start the connection,
// and in the end Close or Abort it.
func (d *Dialer) Dial(ctx context.Context, s Session) (*Conn, error) {
	c := &Conn{writes: s.Window == 0, keepAlive: dialTimeout, out: new(bytes.Buffer), toSend: make(chan struct{}, 1)}
	c.in = bufio.NewReaderSize(watched{c}, chunk)
	c.live, c.end = context.WithCancelCause(d.Open)
	ctx, cancel := context.WithTimeoutCause(ctx, dialTimeout, fmt.Errorf("no answer within %v", dialTimeout))
	defer cancel()
	keep := context.AfterFunc(ctx, func() { c.end(context.Cause(ctx)) })

	err := d.open(c, s)
	if !keep() {
		err = context.Cause(ctx)
	}
	if err != nil {
		err = cmp.Or(context.Cause(d.Open), err)
		c.Abort()
		return nil, fmt.Errorf("connect to %s: %w", d.Address, classify(err))
	}
	return c, nil
}

func (d *Dialer) open(c *Conn, s Session) error {
	socket, err := new(net.Dialer).DialContext(c.live, "tcp", d.Address)
	if err != nil {
		return err
	}
	c.tasks.Go(func() {
		<-c.live.Done()
		socket.Close() // not through TLS, whose goodbye would wait for a silent link
	})
	if c.raw, err = socket.(*net.TCPConn).SyscallConn(); err != nil {
		return err
	}
	if c.socket = socket; d.TLS != nil {
		c.socket = tls.Client(socket, d.TLS)
	}

	hello := &packets.Connect{
		ProtocolName: "MQTT", ProtocolVersion: 5, ClientID: s.ClientID, CleanStart: s.Expiry == 0,
		KeepAlive: uint16(d.KeepAlive / time.Second),
		Username:  d.Username, UsernameFlag: d.Username != "",
		Password: []byte(d.Password), PasswordFlag: d.Password != "",
		// No Maximum Packet Size: a broker discards what exceeds it, and tells no one.
		Properties: &packets.Properties{
			SessionExpiryInterval: new(uint32(s.Expiry / time.Second)),
			ReceiveMaximum:        new(cmp.Or(s.Window, math.MaxUint16)),
		},
	}
	var encoded bytes.Buffer
	if _, err := hello.WriteTo(&encoded); err != nil {
		return err
	}
	var answer *packets.Connack
	if _, err = encoded.WriteTo(c.socket); err == nil {
		answer, err = readConnack(c.in)
	}
	if refusal.OfTLS(err) {
		return err
	} else if err != nil {
		return fmt.Errorf("%w (is it an MQTT 5 listener, and is TLS on at both ends or at neither?)", err)
	}
	if answer.ReasonCode >= Failure {
		return NewReason(answer.ReasonCode, answer.Properties)
	}
	p := answer.Properties
	c.Offer = Offer{
		Resumed:   answer.SessionPresent,
		Expiry:    time.Duration(or(p.SessionExpiryInterval, *hello.Properties.SessionExpiryInterval)) * time.Second,
		MaxQoS:    or(p.MaximumQOS, 2),
		Window:    int(cmp.Or(or(p.ReceiveMaximum, 0), math.MaxUint16)),
		MaxPacket: int(min(cmp.Or(or(p.MaximumPacketSize, 0), maxPacket), maxPacket)),
		Wildcards: or(p.WildcardSubAvailable, 1) == 1,
		Shared:    or(p.SharedSubAvailable, 1) == 1,
	}
	c.keepAlive = time.Duration(cmp.Or(or(p.ServerKeepAlive, 0), hello.KeepAlive)) * time.Second
	c.keepAlive = min(c.keepAlive, d.KeepAlive)
	return nil
}

func or[T any](given *T, otherwise T) T {
	if given == nil {
		return otherwise
	}
	return *given
}

// readConnack looks before it decodes, as the peer may speak anything.
func readConnack(in *bufio.Reader) (*packets.Connack, error) {
	head, err := in.Peek(2)
	switch {
	case err != nil:
		return nil, err
	case head[0] != packets.CONNACK<<4:
		return nil, queue.Refused(errors.New("the answer is not MQTT"))
	case head[1] == 2:
		return nil, queue.Refused(errors.New("the broker speaks only MQTT 3"))
	}
	packet, err := packets.ReadPacket(in)
	if err != nil {
		return nil, err
	}
	return packet.Content.(*packets.Connack), nil
}

// classify marks the failures that only an operator can cure.
func classify(err error) error {
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	if reason, refused := errors.AsType[Reason](err); notTLS || refusal.OfTLS(err) || refused && !reason.Passing() {
		return queue.Refused(err)
	}
	return err
}
