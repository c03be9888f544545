package peer

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"sync"

	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"

	"github.com/mulligan/mulligan/bench/trial"
	"github.com/mulligan/mulligan/broker/mqtt"
)

// MulliganMQTT runs with default settings, and keeps its dead letters on MQTT as the others do.
func MulliganMQTT(ctx context.Context, t *trial.Trial) error {
	b, err := mqtt.New(mqtt.Config{URL: t.Brokers[0], AllowUnconfirmedMoves: []string{t.Moved}})
	if err != nil {
		return err
	}
	defer b.Close()
	return mulliganOn(ctx, b, t)
}

// The bare loops have Mulligan's window and session.
const (
	mqttWindow = 10_000
	mqttExpiry = 7 * 24 * 3600
)

// PahoClient handles each message in paho's callback, which acknowledges it on
// return, with no timer. It waits there for a dead letter's confirmation.
func PahoClient(ctx context.Context, t *trial.Trial) error {
	writer, err := DialPaho(ctx, t.Brokers[0], "", nil)
	if err != nil {
		return err
	}
	defer writer.Disconnect(&paho.Disconnect{}) //nolint:errcheck // all is confirmed
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	reader, err := DialPaho(ctx, t.Brokers[0], BareSession(&t.Spec), func(p *paho.Publish) {
		if err := handleOrMove(ctx, t, writer, p.Payload); err != nil {
			fail(err)
		}
	})
	if err != nil {
		return err
	}
	<-ctx.Done()
	if err := context.Cause(ctx); !errors.Is(err, context.Canceled) {
		return err
	}
	// Its answer shows that the broker has read the acknowledgements.
	_, err = reader.Unsubscribe(context.WithoutCancel(ctx), &paho.Unsubscribe{Topics: []string{"none"}})
	return errors.Join(err, reader.Disconnect(&paho.Disconnect{}))
}

// PahoPackets is the least that a consumer can do with paho's codec: one goroutine
// reads, handles and acknowledges, and writes only when it has nothing to read.
func PahoPackets(ctx context.Context, t *trial.Trial) error {
	writer, err := DialPaho(ctx, t.Brokers[0], "", nil)
	if err != nil {
		return err
	}
	defer writer.Disconnect(&paho.Disconnect{}) //nolint:errcheck // all is confirmed
	conn, err := dialMQTT(t.Brokers[0])
	if err != nil {
		return err
	}
	defer conn.Close()
	out := bufio.NewWriterSize(conn, 64<<10)
	in := bufio.NewReaderSize(flushing{conn, out}, 64<<10)
	hello := pahoConnect(BareSession(&t.Spec)).Packet()
	hello.ProtocolName, hello.ProtocolVersion = "MQTT", 5
	if _, err := hello.WriteTo(out); err != nil {
		return err
	}
	for left := t.Messages(); ; {
		packet, err := packets.ReadPacket(in)
		if err != nil {
			return err
		}
		switch p := packet.Content.(type) {
		case *packets.Publish:
			if err := handleOrMove(ctx, t, writer, p.Payload); err != nil {
				return err
			}
			// A failed write shows at the next flush.
			_, _ = out.Write(append(out.AvailableBuffer(), packets.PUBACK<<4, 2, byte(p.PacketID>>8), byte(p.PacketID)))
			if left--; left == 0 {
				_, _ = out.Write([]byte{packets.PINGREQ << 4, 0})
			}
		case *packets.Pingresp:
			<-ctx.Done()
			return nil
		}
	}
}

// flushing sends what has gathered before it waits for input.
type flushing struct {
	net.Conn
	out *bufio.Writer
}

func (f flushing) Read(p []byte) (int, error) {
	if err := f.out.Flush(); err != nil {
		return 0, err
	}
	return f.Conn.Read(p)
}

func handleOrMove(ctx context.Context, t *trial.Trial, writer *paho.Client, value []byte) error {
	for range trial.Tries {
		if t.Handle(0, value, 0) == nil {
			return nil
		}
	}
	answer, err := writer.Publish(ctx, &paho.Publish{Topic: t.Moved, QoS: 1, Payload: value})
	if err != nil {
		return err
	}
	if answer.ReasonCode != 0 {
		return fmt.Errorf("a dead letter got the reason code %#x", answer.ReasonCode)
	}
	t.Confirm(1)
	return nil
}

// BareSession is the client id of a trial's bare loop.
func BareSession(s *trial.Spec) string { return s.Group + "-bare" }

// DialPaho returns a client with buffered reads. With an id its session persists.
func DialPaho(ctx context.Context, address, id string, each func(*paho.Publish)) (*paho.Client, error) {
	conn, err := dialMQTT(address)
	if err != nil {
		return nil, err
	}
	c := paho.NewClient(paho.ClientConfig{
		Conn: &buffered{TCPConn: conn.(*net.TCPConn), in: bufio.NewReaderSize(conn, 64<<10)},
		OnPublishReceived: []func(paho.PublishReceived) (bool, error){func(p paho.PublishReceived) (bool, error) {
			each(p.Packet)
			return true, nil
		}},
	})
	_, err = c.Connect(ctx, pahoConnect(id))
	return c, err
}

func pahoConnect(id string) *paho.Connect {
	if id == "" {
		return &paho.Connect{CleanStart: true, KeepAlive: 600}
	}
	return &paho.Connect{ClientID: id, KeepAlive: 600, Properties: &paho.ConnectProperties{
		SessionExpiryInterval: new(uint32(mqttExpiry)), ReceiveMaximum: new(uint16(mqttWindow)),
	}}
}

func dialMQTT(address string) (net.Conn, error) {
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "mqtt" || u.Port() == "" || u.User != nil {
		return nil, errors.New("the bare loops need a URL of the form mqtt://host:port")
	}
	return net.Dial("tcp", u.Host)
}

// buffered keeps the TCP connection's methods, so a packet is still one writev.
type buffered struct {
	*net.TCPConn
	sync.Mutex // which paho holds while it writes a packet
	in         *bufio.Reader
}

func (b *buffered) Read(p []byte) (int, error) { return b.in.Read(p) }
