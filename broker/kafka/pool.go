package kafka

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/segmentio/kafka-go/protocol"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/pace"
)

const (
	requestTimeout = 30 * time.Second

	// idleTimeout is below that of brokers, load balancers and NAT gateways, so
	// that a request is not sent into a connection that they have dropped.
	idleTimeout = time.Minute
)

// pool lends connections. kafka-go's Transport would keep a connection and a
// goroutine after a cancelled request, and cannot be told of a new leader.
type pool struct {
	cfg    Config
	closed context.Context
	shut   context.CancelFunc

	mu      sync.Mutex
	idle    map[string][]*conn // by address, oldest first
	outages map[string]*outage
}

// outage is an address whose last dial failed.
type outage struct {
	err      error
	failures int
	nextDial time.Time
	dialing  bool
}

func newPool(cfg Config) *pool {
	closed, shut := context.WithCancel(context.Background())
	return &pool{cfg: cfg, closed: closed, shut: shut, idle: make(map[string][]*conn), outages: make(map[string]*outage)}
}

// call sends one request to the broker at addr.
func call[Response protocol.Message](ctx context.Context, p *pool, addr string, req protocol.Message) (res Response, err error) {
	return callWithin[Response](ctx, p, addr, requestTimeout, req)
}

func callWithin[Response protocol.Message](ctx context.Context, p *pool, addr string, timeout time.Duration, req protocol.Message) (res Response, err error) {
	err = p.use(ctx, addr, timeout, func(c *conn) (err error) {
		res, err = roundTrip[Response](c, req)
		return err
	})
	return res, err
}

// use lends exchange a connection to addr, and cuts it short when ctx ends.
func (p *pool) use(ctx context.Context, addr string, timeout time.Duration, exchange func(*conn) error) (err error) {
	if p.closed.Err() != nil {
		return fmt.Errorf("the kafka.Broker is %w", broker.ErrClosed)
	}
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	defer context.AfterFunc(p.closed, cancel)()

	c := p.take(addr)
	if c == nil {
		c, err = p.connect(limited, addr)
	}
	if err == nil {
		err = c.within(limited, func() error { return exchange(c) })
	}
	if err == nil {
		p.put(addr, c)
		return nil
	}
	if ctx.Err() == nil {
		p.drop(addr) // what broke this connection has broken the idle ones too
	}
	if c != nil && c.lastID == 2 && p.cfg.SASL == nil && limited.Err() == nil {
		return fmt.Errorf("broker %s hung up (does the listener need SASL?): %w", addr, err)
	}
	return fmt.Errorf("broker %s: %w", addr, err)
}

// connect dials addr. While that keeps failing, all callers share one paced dial
// and its error, so that reconnects do not multiply with the partitions.
func (p *pool) connect(ctx context.Context, addr string) (*conn, error) {
	p.mu.Lock()
	known := p.outages[addr]
	if known != nil {
		if known.dialing || time.Now().Before(known.nextDial) {
			defer p.mu.Unlock()
			return nil, known.err
		}
		known.dialing = true
	}
	p.mu.Unlock()

	c, err := dial(ctx, &p.cfg, addr)

	p.mu.Lock()
	defer p.mu.Unlock()
	if known != nil {
		known.dialing = false
	}
	switch {
	case err == nil:
		delete(p.outages, addr)
	case !errors.Is(ctx.Err(), context.Canceled):
		next := &outage{err: err, failures: 1}
		if known != nil {
			next.failures += known.failures
		}
		next.nextDial = time.Now().Add(pace.Delay(next.failures))
		p.outages[addr] = next
	}
	return c, err
}

func (p *pool) take(addr string) *conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	fit := p.idle[addr][:0]
	for _, c := range p.idle[addr] {
		if now.Sub(c.idle) > idleTimeout || !c.expires.IsZero() && now.After(c.expires) {
			c.close()
		} else {
			fit = append(fit, c)
		}
	}
	if len(fit) == 0 {
		delete(p.idle, addr)
		return nil
	}
	p.idle[addr] = fit[:len(fit)-1]
	return fit[len(fit)-1]
}

func (p *pool) put(addr string, c *conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed.Err() != nil {
		c.close()
		return
	}
	c.idle = time.Now()
	p.idle[addr] = append(p.idle[addr], c)
}

func (p *pool) drop(addr string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range p.idle[addr] {
		c.close()
	}
	delete(p.idle, addr)
}

func (p *pool) close() {
	p.shut()
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, conns := range p.idle {
		for _, c := range conns {
			c.close()
		}
	}
	clear(p.idle)
}
