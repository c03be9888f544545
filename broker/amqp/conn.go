package amqp

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/queue"
	"github.com/mulligan/mulligan/internal/refusal"
)

const (
	// dialTimeout outlasts the 3 s for which RabbitMQ sits on a wrong password.
	dialTimeout = 5 * time.Second

	// farewell is how long a connection may take to close in good order.
	farewell = 500 * time.Millisecond
)

// conn is a connection. The client's calls take no context, so one that must end
// is ended by closing the socket.
type conn struct {
	*amqp091.Connection
	socket  *socket
	release func() bool

	unsaved bool // a queue is so new that it may not be on disk
}

// socket closes at the first failed read. The client would first wait for a write
// that is under way, which on a silent link is for ever.
type socket struct {
	net.Conn
	tcp    net.Conn
	in     frames
	failed atomic.Pointer[error]
}

func (s *socket) Read(p []byte) (int, error) {
	n, err := s.in.Read(p)
	if err != nil {
		s.failed.CompareAndSwap(nil, new(err))
		s.cut()
	}
	return n, err
}

func (s *socket) cut() { _ = s.tcp.Close() }

// during cuts the connection if ctx ends before done is called.
func (c *conn) during(ctx context.Context) (done func() bool) {
	return context.AfterFunc(ctx, c.socket.cut)
}

func (c *conn) hangUp() {
	defer time.AfterFunc(farewell, c.socket.cut).Stop()
	_ = c.Close() // nothing rests on the answer
	c.socket.cut()
	c.release()
}

// dial tries each node once, from the last that worked.
func (b *Broker) dial(ctx context.Context) (*conn, error) {
	var errs []error
	first := b.turn.Load()
	for i := range int64(len(b.nodes)) {
		if b.open.Err() != nil {
			return nil, fmt.Errorf("the broker was %w", broker.ErrClosed)
		}
		n := b.nodes[(first+i)%int64(len(b.nodes))]
		c, err := b.dialNode(ctx, n)
		if err == nil {
			return c, nil
		}
		b.turn.CompareAndSwap(first+i, first+i+1)
		if errs = append(errs, fmt.Errorf("connect to %v: %w", n, err)); ctx.Err() != nil {
			break
		}
	}
	return nil, errors.Join(errs...)
}

func (b *Broker) dialNode(ctx context.Context, n node) (*conn, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, dialTimeout, fmt.Errorf("no answer in %v", dialTimeout))
	defer cancel()
	tcp, err := new(net.Dialer).DialContext(ctx, "tcp", n.String())
	if err != nil {
		return nil, err
	}
	s := &socket{Conn: tcp, tcp: tcp}
	c := &conn{socket: s, release: context.AfterFunc(b.open, s.cut)}
	done := c.during(ctx)
	if err = b.handshake(ctx, c, n); !done() {
		err = context.Cause(ctx)
	}
	if err != nil {
		s.cut()
		c.release()
		return nil, err
	}
	return c, nil
}

func (b *Broker) handshake(ctx context.Context, c *conn, n node) (err error) {
	s := c.socket
	if n.secure {
		cfg := cmp.Or(b.cfg.TLS.Clone(), new(tls.Config))
		cfg.ServerName = cmp.Or(cfg.ServerName, n.host)
		secure := tls.Client(s.tcp, cfg)
		if err := secure.HandshakeContext(ctx); err != nil {
			return explainTLS(err)
		}
		s.Conn = secure
	}
	s.in.in = bufio.NewReaderSize(s.Conn, 64<<10)

	var login amqp091.Authentication = &amqp091.PlainAuth{Username: n.user, Password: n.password}
	if n.external {
		login = new(amqp091.ExternalAuth)
	}
	properties := amqp091.NewConnectionProperties()
	properties.SetClientConnectionName(b.cfg.ClientID)
	c.Connection, err = amqp091.Open(s, amqp091.Config{
		SASL: []amqp091.Authentication{login}, Vhost: n.vhost, Heartbeat: n.heartbeat, Properties: properties, Locale: "en_US",
	})
	failed := s.failed.Load()
	switch {
	case err == nil:
		s.in.limit.Store(int64(c.Config.FrameSize))
		return nil
	case failed != nil && refusal.OfTLS(*failed): // TLS 1.3 judges a client's certificate after the handshake
		return explainTLS(*failed)
	case errors.Is(err, amqp091.ErrSASL):
		return queue.Refused(fmt.Errorf("the broker does not offer the login mechanism %s", login.Mechanism()))
	case errors.Is(err, amqp091.ErrCredentials) && n.external:
		return queue.Refused(errors.New("the broker refused the login by certificate"))
	case errors.Is(err, amqp091.ErrCredentials):
		return queue.Refused(errors.New("the broker refused the user name or the password"))
	case errors.Is(err, amqp091.ErrVhost), code(err) == amqp091.NotAllowed:
		return queue.Refused(fmt.Errorf("open the virtual host: %w", err))
	}
	return fmt.Errorf("no AMQP greeting (check the port, and whether it needs amqps://): %w", err)
}

func explainTLS(err error) error {
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return queue.Refused(fmt.Errorf("the port does not speak TLS: %w", err))
	}
	if refusal.OfTLS(err) {
		return queue.Refused(err)
	}
	return fmt.Errorf("TLS handshake: %w", err)
}

// code returns the reply code with which the broker closed a channel or a
// connection, or 0.
func code(err error) int {
	if e, ok := errors.AsType[*amqp091.Error](err); ok && e.Server {
		return e.Code
	}
	return 0
}

// judge marks the refusals that waiting does not cure.
func judge(err error) error {
	if c := code(err); c == amqp091.AccessRefused || c == amqp091.PreconditionFailed || absent(err) {
		return queue.Final(err)
	}
	return err
}

// reasonOf returns why a channel has closed, given what its NotifyClose returned.
func reasonOf(closed <-chan *amqp091.Error) error {
	return cmp.Or(<-closed, amqp091.ErrClosed)
}
