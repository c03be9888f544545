package consumer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer/internal/ratelimit"
	"github.com/mulligan/mulligan/consumer/internal/readonly"
	"github.com/mulligan/mulligan/consumer/internal/retryroom"
	"github.com/mulligan/mulligan/consumer/internal/stranded"
	"github.com/mulligan/mulligan/identity"
	"github.com/mulligan/mulligan/internal/circuit"
	"github.com/mulligan/mulligan/internal/secret"
	"github.com/mulligan/mulligan/internal/valve"
	"github.com/mulligan/mulligan/internal/workers"
)

// Consumer is one member of a group.
type Consumer struct {
	broker  broker.Broker
	outlets outlets
	cfg     Config
	routes  []*route
	topics  map[string]*topic

	running atomic.Bool
	strays  strays
	valve   valve.Valve
	circuit *circuit.Breaker   // nil with no Breaker
	limiter *ratelimit.Limiter // nil with no RateLimit
	phase   atomic.Pointer[phase]
}

// New checks cfg and reports every mistake in it. It does no I/O.
func New(b broker.Broker, cfg Config) (*Consumer, error) {
	if b == nil {
		return nil, errors.New("consumer.New: the broker is nil")
	}
	cfg = cfg.withDefaults(b.DrainLimit())
	out := outlets{own: b}
	routes, topics := routesOf(&cfg, &out)
	if err := validate(&cfg, routes, topics, b.DrainLimit()); err != nil {
		return nil, fmt.Errorf("consumer.Config:\n%w", err)
	}
	c := &Consumer{broker: b, outlets: out, cfg: cfg, routes: routes, topics: topics, circuit: (*circuit.Breaker)(cfg.Breaker), limiter: newLimiter(cfg.RateLimit, routes)}
	c.enter(Idle, nil)
	return c, nil
}

// Run consumes until ctx ends, then drains, commits and leaves the group. It
// returns nil after a clean drain, and a [*StoppedError] if a message stopped
// it. A broker that cannot be reached is an error at the start, and is waited
// for after that.
//
// Run may be called again once it has returned. No goroutine outlives it, but
// for calls that [ErrStuck] reports.
func (c *Consumer) Run(ctx context.Context) (err error) {
	if !c.running.CompareAndSwap(false, true) {
		return errors.New("the consumer is running already")
	}
	defer c.running.Store(false)
	c.enter(Starting, nil)
	defer func() {
		if err != nil {
			c.enter(Stopped, nil)
		} else {
			c.enter(Idle, nil)
		}
	}()
	if err := c.strays.err(); err != nil {
		return err // a new pool of workers would not count them
	}

	r := &run{Consumer: c, report: newReporter(ctx, &c.cfg), orphans: identity.Orphans{Header: c.cfg.MessageIDHeader}, checksBytes: readonly.Checked(ctx)}
	r.ledgerBytes.Store(int64(c.cfg.LedgerBytes))
	defer r.report.sumUp(true)
	r.wanted, r.cancel = context.WithCancel(ctx)
	r.report.stop = r.stop
	defer r.cancel()
	if c.cfg.Telemetry != nil {
		if r.report.monitor, err = c.cfg.Telemetry(c, c.broker, c.cfg); err != nil {
			return fmt.Errorf("start the Telemetry: %w", err)
		}
		defer r.report.shield("Telemetry", func() { r.report.monitor.Close() })
	}

	sub, err := r.subscribe()
	if err != nil {
		if ctx.Err() != nil {
			return r.neverStarted(ctx, err)
		}
		return err
	}
	r.workers = workers.New(cmp.Or(c.cfg.Concurrency, math.MaxInt))
	for r.wanted.Err() == nil {
		session, err := sub.Join(r.wanted)
		if err == nil {
			newGeneration(r, session).serve()
		} else if r.wanted.Err() == nil {
			r.stop(err)
		}
	}

	c.enter(Draining, nil)
	leaving, cancel := context.WithTimeout(context.WithoutCancel(ctx), grace)
	defer cancel()
	var lastCheck sync.WaitGroup
	lastCheck.Go(func() { r.stranded.Close(leaving) })
	if err := sub.Close(leaving); err != nil {
		r.report.log.WarnContext(ctx, "could not leave the group; it will wait out the session timeout", "error", secret.MaskURLs(err.Error()))
	}
	lastCheck.Wait()
	stuck := c.strays.err()
	r.workers.Close(c.strays.count())
	return r.result(stuck)
}

// grace is what each last step of a drain gets: a call to heed its
// cancellation, a commit after the deadline, and leaving the group.
const grace = time.Second

// run is the state of one call of Run.
type run struct {
	*Consumer
	report   *reporter
	workers  *workers.Pool
	stranded *stranded.Finder
	orphans  identity.Orphans

	lastRooms *retryroom.Topics // of the last generation

	checksBytes bool // to find handlers that write to them

	ledgerBytes atomic.Int64 // lowered if the broker refuses that much
	breakerOpen atomic.Bool  // as last reported

	wanted context.Context // until shutdown or a stop
	cancel context.CancelFunc

	mu    sync.Mutex
	cause error
}

// stop ends the run. The first cause is the one that Run returns.
func (r *run) stop(cause error) {
	r.mu.Lock()
	if r.cause == nil {
		r.cause = cause
	}
	r.mu.Unlock()
	r.cancel()
}

// amend adds to the cause of a stop.
func (r *run) amend(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cause = errors.Join(r.cause, err)
}

func (r *run) result(stuck error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if stuck == nil {
		return r.cause
	}
	return errors.Join(r.cause, stuck)
}

// neverStarted is the result when ctx ends before the broker has answered. A
// cancellation is a shutdown; a deadline must not hide a wrong address.
func (r *run) neverStarted(ctx context.Context, err error) error {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return err
	}
	return nil
}
