package kafka

import (
	"bufio"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"strconv"
	"time"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/apiversions"
	"github.com/segmentio/kafka-go/protocol/saslauthenticate"
	"github.com/segmentio/kafka-go/protocol/saslhandshake"
	"github.com/segmentio/kafka-go/sasl"

	"github.com/mulligan/mulligan/internal/refusal"
)

const dialTimeout = 5 * time.Second

// dial returns a connection that is ready for requests.
func dial(ctx context.Context, cfg *Config, addr string) (*conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	c := &conn{socket: socket, clientID: cfg.ClientID}
	if err := c.within(ctx, func() error { return c.handshake(ctx, cfg, addr) }); err != nil {
		return nil, err
	}
	return c, nil
}

// within runs exchange until ctx ends, and closes c unless it is fit for reuse.
func (c *conn) within(ctx context.Context, exchange func() error) error {
	stop := context.AfterFunc(ctx, c.close)
	err := exchange()
	if !stop() {
		return fmt.Errorf("no answer: %w", context.Cause(ctx))
	}
	if err != nil {
		c.close()
	}
	return err
}

func (c *conn) close() { _ = c.socket.Close() }

func (c *conn) handshake(ctx context.Context, cfg *Config, addr string) error {
	host, port, _ := net.SplitHostPort(addr)
	stream := c.socket
	if cfg.TLS != nil {
		settings := cfg.TLS.Clone()
		if settings.ServerName == "" {
			settings.ServerName = host
		}
		secure := tls.Client(c.socket, settings)
		if err := secure.HandshakeContext(ctx); err != nil {
			return markRefusal(fmt.Errorf("TLS handshake (does the listener speak TLS?): %w", err))
		}
		stream = secure
	}
	c.w, c.r = stream, bufio.NewReaderSize(stream, 16<<10)

	if err := c.negotiate(); err != nil {
		if cfg.TLS == nil {
			return fmt.Errorf("first request (is the broker going down, or does the listener need TLS?): %w", err)
		}
		return markRefusal(fmt.Errorf("first request (does the listener need a client certificate?): %w", err))
	}
	if cfg.SASL == nil {
		return nil
	}
	number, _ := strconv.Atoi(port)
	if err := c.authenticate(sasl.WithMetadata(ctx, &sasl.Metadata{Host: host, Port: number}), cfg.SASL); err != nil {
		return fmt.Errorf("SASL %s authentication: %w", cfg.SASL.Name(), err)
	}
	return nil
}

// markRefusal marks err if it is a verdict on a certificate, by either side.
func markRefusal(err error) error {
	if refusal.OfTLS(err) {
		return handshakeError{err}
	}
	return err
}

func (c *conn) negotiate() error {
	c.versions = map[protocol.ApiKey]int16{protocol.ApiVersions: 0}
	res, err := roundTrip[*apiversions.Response](c, new(apiversions.Request))
	if err != nil {
		return err
	}
	for _, api := range res.ApiKeys {
		key := protocol.ApiKey(api.ApiKey)
		ours, ok := versions[key]
		if best := min(ours.max, api.MaxVersion); ok && best >= max(ours.min, api.MinVersion) {
			c.versions[key] = best
		}
	}
	return codeError(res.ErrorCode, "")
}

func (c *conn) authenticate(ctx context.Context, mechanism sasl.Mechanism) error {
	hello, err := roundTrip[*saslhandshake.Response](c, &saslhandshake.Request{Mechanism: mechanism.Name()})
	if err != nil {
		return err
	}
	if err := codeError(hello.ErrorCode, ""); err != nil {
		return handshakeError{fmt.Errorf("the listener offers %q: %w", hello.Mechanisms, err)}
	}
	state, token, err := mechanism.Start(ctx)
	for done := false; err == nil && !done; {
		sent := time.Now()
		res, failed := roundTrip[*saslauthenticate.Response](c, &saslauthenticate.Request{AuthBytes: token})
		if failed != nil {
			return fmt.Errorf("the broker hung up (are the credentials right?): %w", failed)
		}
		if err = codeError(res.ErrorCode, res.ErrorMessage); err != nil {
			break
		}
		if res.SessionLifetimeMs > 0 {
			// The broker hangs up on a request that comes after the session's end.
			c.expires = sent.Add(time.Duration(min(res.SessionLifetimeMs, 1<<40)) * time.Millisecond / 5 * 4)
		}
		done, token, err = state.Next(ctx, res.AuthBytes)
	}
	if err != nil {
		return handshakeError{err}
	}
	return nil
}
