package mqtt

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/mulligan/mulligan/broker"
)

const (
	// A window below largeWindow fills while one message waits for a few seconds.
	largeWindow    = 250
	maxInPlaceWait = 5 * time.Second

	// assumedWindow is HiveMQ's.
	assumedWindow = 50

	// A probe publishes firstProbes messages, and up to maxProbes if the broker sends those.
	firstProbes, maxProbes = 64, 256
)

// window is how many messages of a session a broker sends ahead of their acknowledgement.
type window struct {
	size        int
	maxSize     int   // above size, if that is only the least that the broker sends
	waitsForAll bool  // it sends more only once all are acknowledged
	idsCountUp  bool  // it gave the probes consecutive packet ids
	unmeasured  error // why it is assumed; nil if it is known
}

// measurement spares the consumers that start together a probe each.
type measurement struct {
	window
	at time.Time
}

const measurementLasts = time.Minute

// ackGap spares both ends a system call for every few messages. A small window
// would run dry in it.
func (w window) ackGap() time.Duration {
	if w.waitsForAll || max(w.size, w.maxSize) < 1000 {
		return 0
	}
	return time.Millisecond
}

// findWindow fails only if the broker cannot be reached.
func (b *Broker) findWindow(ctx context.Context, sources []string) (w window, err error) {
	asked := b.cfg.ReceiveMaximum
	switch {
	case b.cfg.QoS == AtMostOnce:
		return window{size: asked}, nil
	case b.cfg.Window > 0:
		return window{size: min(b.cfg.Window, asked), waitsForAll: b.cfg.Window < largeWindow}, nil
	}
	if last := b.measured.Load(); last != nil && time.Since(last.at) < measurementLasts {
		return last.window, nil
	}
	err = b.withProbe(ctx, sources, func(ctx context.Context, p *probe) (err error) {
		w, err = p.measure(ctx, asked)
		w.idsCountUp = p.ids.countsUp()
		return err
	})
	if probeRefused(err) {
		return window{size: min(assumedWindow, asked), maxSize: asked, waitsForAll: true, unmeasured: err}, nil
	}
	if err == nil {
		b.measured.Store(&measurement{w, time.Now()})
	}
	return w, err
}

// measure leaves messages unacknowledged until the broker stops sending. asked is the
// window that the listener asked for.
func (p *probe) measure(ctx context.Context, asked int) (window, error) {
	if err := p.subscribe(ctx, p.topic()); err != nil {
		return window{}, err
	}
	first := min(firstProbes, asked)
	switch got, err := p.fill(ctx, first, first); {
	case err != nil:
		return window{}, err
	case got < first:
		return p.measureSmall(ctx, got)
	case got >= asked:
		return window{size: asked}, nil
	}
	return p.measureLarge(ctx, asked)
}

// measureLarge goes on after the broker has sent the first probes. Mosquitto delivers a
// message once for each filter that matches, so a few more fill its whole window. Of other
// brokers it learns only whether they send maxProbes.
func (p *probe) measureLarge(ctx context.Context, asked int) (window, error) {
	const filters = 1 << probeLevels
	sent := firstProbes
	if p.conn.Wildcards && p.subscribe(ctx, p.overlapping()...) == nil {
		more := min((asked-sent+filters-1)/filters, maxProbes-sent)
		sent += more
		if err := p.outlet.sendProbes(ctx, p.topic(), more); err != nil {
			return window{}, err
		}
		// What has come by the deadline counts, so a slow link gives a smaller window.
		if _, _ = receiveFrom(ctx, p.conn, p.conn.Ping()); p.inFlight() > sent {
			got, _ := p.await(ctx, min(asked, firstProbes+more*filters))
			return window{size: min(got, asked), maxSize: asked}, nil
		}
	}
	want := min(maxProbes, asked)
	got, err := p.fill(ctx, want-sent, want)
	if got < want {
		return window{size: got}, err
	}
	return window{size: want, maxSize: asked}, nil
}

// measureSmall goes on after the broker has stopped with some messages in flight. One that
// waits for all sends its whole window only when that many are queued.
func (p *probe) measureSmall(ctx context.Context, inFlight int) (window, error) {
	if err := p.outlet.sendProbes(ctx, p.topic(), inFlight); err != nil {
		return window{}, err
	}
	p.ack(inFlight)
	size, err := p.fill(ctx, 0, firstProbes)
	if err != nil {
		return window{}, err
	}
	p.ack(1)
	refilled, err := p.await(ctx, size)
	return window{size: size, waitsForAll: refilled < size}, err
}

// fill publishes n messages, and returns how many are in flight once that is want, or
// the broker has stopped sending.
func (p *probe) fill(ctx context.Context, n, want int) (int, error) {
	err := p.outlet.sendProbes(ctx, p.topic(), n)
	if err == nil {
		_, err = p.awaitFirst(ctx)
	}
	if err != nil {
		return p.inFlight(), err
	}
	return p.await(ctx, want)
}

// checkInPlaceWait refuses a chain that would keep the window full while the broker's
// queue overflows.
func (c Config) checkInPlaceWait(wait time.Duration, w window) error {
	if wait <= maxInPlaceWait || c.AllowLongWaits || c.queueLimit() == 0 || w.size >= largeWindow && !w.waitsForAll {
		return nil
	}
	howLong := "for " + wait.String()
	if wait == math.MaxInt64 {
		howLong = "without limit"
	}
	limit := fmt.Sprintf("the broker sends at most %d messages ahead of their acknowledgement", w.size)
	switch {
	case w.unmeasured != nil:
		limit = fmt.Sprintf("the broker's window is taken to be small (set Window if it is not; %v)", w.unmeasured)
	case w.size == c.ReceiveMaximum:
		limit = fmt.Sprintf("ReceiveMaximum is only %d", w.size)
	}
	return fmt.Errorf("the chain can keep a message waiting in place %s, and %s, so new messages would be dropped meanwhile; "+
		"wait for over %v with MoveMessage(topic).RetryAfter, or set QueueLimit to mqtt.NoQueueLimit if the broker drops nothing, "+
		"or accept the loss with AllowLongWaits", howLong, limit, maxInPlaceWait)
}

// checkWaitsInSources refuses a source as the retry topic of long waits. Its copies would
// fill any window, and only those of a topic that nobody else writes to can be counted.
func (c Config) checkWaitsInSources(req broker.Request) error {
	for _, d := range req.Destinations {
		short := d.Wait > 0 && d.Wait <= maxInPlaceWait // 0 may be a backoff of the user's
		if d.Retry && slices.Contains(req.Topics, d.Topic) && !short && !c.AllowLongWaits && c.queueLimit() > 0 {
			return fmt.Errorf("RetryAfter moves to the source %q, where waiting copies would fill the broker's window, so new messages would be dropped; "+
				"give it a topic of its own, or accept the loss with AllowLongWaits", d.Topic)
		}
	}
	return nil
}
