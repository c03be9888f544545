// Package mqttconn is one MQTT 5 connection: its handshake, its keep-alive, and
// packets in both directions. paho's packets package encodes and decodes them.
package mqttconn

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/eclipse/paho.golang/packets"
)

const (
	chunk = 64 << 10

	// farewell is how long a broker has to hang up after a DISCONNECT.
	farewell = time.Second
)

// ErrHungUp is the cause when a connection ends and the broker gave no reason.
var ErrHungUp = errors.New("the connection ended")

var errClosed = errors.New("the connection was closed")

// Conn is safe for concurrent use. Sending never blocks: packets gather while
// earlier ones are written, and the caller's window bounds them.
type Conn struct {
	Offer

	socket    net.Conn
	raw       syscall.RawConn
	in        *bufio.Reader
	writes    bool // it has no window, so it is for publishing
	keepAlive time.Duration
	live      context.Context
	end       context.CancelCauseFunc
	tasks     sync.WaitGroup
	toSend    chan struct{}

	mu       sync.Mutex
	out      *bytes.Buffer
	pings    []ping // unanswered, oldest first
	caughtUp time.Time
	leaving  bool
}

type ping struct {
	pong chan struct{}
	sent time.Time
}

// Start reads and writes until the connection ends. handle gets each packet in
// turn, and its error ends the connection.
func (c *Conn) Start(handle func(packets.Packet) error) {
	c.tasks.Go(func() { c.end(c.read(handle)) })
	c.tasks.Go(func() { c.end(c.write()) })
}

// Context ends with the connection, and has the reason as its cause.
func (c *Conn) Context() context.Context { return c.live }

// Send queues a packet. It fails only if the packet cannot be encoded.
func (c *Conn) Send(p io.WriterTo) (err error) {
	c.queue(func() { _, err = p.WriteTo(c.out) })
	return err
}

// SendBytes queues packets that are encoded already.
func (c *Conn) SendBytes(b []byte) { c.queue(func() { c.out.Write(b) }) }

// Ping returns a channel that closes once the broker has read all that was sent
// before.
func (c *Conn) Ping() <-chan struct{} {
	pong := make(chan struct{})
	c.queue(func() {
		c.pings = append(c.pings, ping{pong, time.Now()})
		c.out.Write([]byte{packets.PINGREQ << 4, 0})
	})
	return pong
}

// CaughtUp returns a time before which the broker has read all that was sent.
func (c *Conn) CaughtUp() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.caughtUp
}

// Fail ends the connection for a reason.
func (c *Conn) Fail(why error) { c.end(why) }

func (c *Conn) queue(add func()) {
	c.mu.Lock()
	if !c.leaving {
		add()
	}
	c.mu.Unlock()
	select {
	case c.toSend <- struct{}{}:
	default:
	}
}

// Close sends what is queued and waits a moment for the broker to hang up: to
// close with unread input would reset the link, and might undo the last packets.
func (c *Conn) Close(ctx context.Context) {
	c.queue(func() {
		c.out.Write([]byte{packets.DISCONNECT << 4, 0})
		c.leaving = true
	})
	ctx, cancel := context.WithTimeout(ctx, farewell)
	defer cancel()
	select {
	case <-c.live.Done():
	case <-ctx.Done():
	}
	c.Abort()
}

// Abort ends the connection at once, and waits for its goroutines.
func (c *Conn) Abort() {
	c.end(errClosed)
	c.tasks.Wait()
}

func (c *Conn) read(handle func(packets.Packet) error) error {
	for {
		packet, err := packets.ReadPacket(c.in)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return fmt.Errorf("the broker has been silent for %v", c.patience())
		} else if err != nil {
			return fmt.Errorf("%w: %w", ErrHungUp, err)
		}
		switch p := packet.Content.(type) {
		case *packets.Pingresp:
			c.pong()
		case *packets.Disconnect:
			return fmt.Errorf("the broker hung up: %w", NewReason(p.ReasonCode, p.Properties))
		default:
			if err := handle(p); err != nil {
				return err
			}
		}
	}
}

func (c *Conn) pong() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.pings) > 0 {
		close(c.pings[0].pong)
		c.caughtUp, c.pings = c.pings[0].sent, c.pings[1:]
	}
}

func (c *Conn) write() error {
	tick := time.NewTicker(c.keepAlive / 2)
	defer tick.Stop()
	for batch := new(bytes.Buffer); ; batch.Reset() {
		select {
		case <-c.live.Done():
			return nil
		case <-tick.C:
			c.Ping()
		case <-c.toSend:
		}
		if batch.Cap() > 16*chunk {
			batch = new(bytes.Buffer)
		}
		c.mu.Lock()
		batch, c.out = c.out, batch
		c.mu.Unlock()
		for part := range slices.Chunk(batch.Bytes(), chunk) {
			if _, err := c.socket.Write(part); err != nil {
				// The broker's reason may be among what is still to be read.
				select {
				case <-c.live.Done():
				case <-time.After(farewell):
				}
				return fmt.Errorf("%w: %w", ErrHungUp, err)
			}
			if len(part) == chunk { // no ping can pass a large message on a slow link
				c.expectLife()
			}
		}
	}
}

func (c *Conn) patience() time.Duration { return c.keepAlive * 3 / 2 }

func (c *Conn) expectLife() {
	_ = c.socket.SetReadDeadline(time.Now().Add(c.patience())) // a closed socket fails the read too
}

// watched reads from a connection, and gives up when the link is silent.
type watched struct{ *Conn }

func (w watched) Read(p []byte) (int, error) {
	w.expectLife()
	if w.writes { // on one that reads, the broker's gathering is welcome
		quickAck(w.raw)
	}
	return w.socket.Read(p)
}
