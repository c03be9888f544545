package amqp

import (
	"cmp"
	"context"
	"fmt"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/mulligan/mulligan/broker"
)

const (
	// A detour that is not confirmed in detourTimeout is given up, and no other is
	// tried for detourPause.
	detourTimeout = 5 * time.Second
	detourPause   = 30 * time.Second

	// gatherTime is how long a batch waits for a further delivery.
	gatherTime = 2 * time.Millisecond
)

// arrival is a delivery on its way to the inbox.
type arrival struct {
	message broker.Message
	tag     uint64

	// detour is set if it goes back to the broker instead: to a wait queue, or to
	// the back of its own with a fresh delivery count.
	detour *outgoing
}

// pump passes deliveries on until there are no more. Nothing passes a detour that
// is under way, so no cumulative acknowledgement can cover one, and no handler can
// end the process before it is safe.
func (f *feed) pump(deliveries <-chan amqp091.Delivery) {
	defer f.hangUp()
	for d := range deliveries {
		first := f.receive(&d)
		if first.detour == nil {
			f.in.Push(f.claim, first.message, first.tag)
			continue
		}
		batch := []arrival{first}
		gather(deliveries, gatherTime, f.b.cfg.Prefetch-1, func(d *amqp091.Delivery) {
			batch = append(batch, f.receive(d))
		})
		f.divert(batch)
	}
}

// gather takes up to limit deliveries, for as long as it may wait in all.
func gather(deliveries <-chan amqp091.Delivery, wait time.Duration, limit int, each func(*amqp091.Delivery)) {
	timeout := time.NewTimer(wait)
	defer timeout.Stop()
	for range limit {
		select {
		case d, open := <-deliveries:
			if !open {
				return
			}
			each(&d)
		case <-timeout.C:
			return
		}
	}
}

func (f *feed) receive(d *amqp091.Delivery) arrival {
	a := arrival{message: decode(d, f.queue, f.b.cfg.KeyHeader), tag: d.DeliveryTag}
	if skew := limitWait(&a.message, d); skew != nil && !f.saidSkew && f.req.Notify != nil {
		f.saidSkew = true
		f.req.Notify(broker.Notice{Kind: broker.ClockSkew, Topic: f.queue, Err: skew})
	}
	if rung := f.b.parking(&a.message); rung != "" {
		a.detour = new(again(d, rung, f.queue, f.b.cfg.KeyHeader))
		keep(a.detour.Headers, riskedByWaiting)
	} else if worn(d, f.b.cfg.DeliveryLimit) {
		a.detour = new(again(d, f.queue, f.queue, f.b.cfg.KeyHeader))
	}
	readdress(&a.message, f.req.Group)
	return a
}

// worn reports whether d has used three quarters of the delivery limit. The rest
// is for the sessions that end before its renewal is confirmed.
func worn(d *amqp091.Delivery, limit int) bool {
	if !d.Redelivered || limit == NoDeliveryLimit {
		return false
	}
	count, _ := d.Headers[wireDeliveryCount].(int64)
	return count >= int64(max(1, limit-max(1, limit/4)))
}

// divert acknowledges each arrival whose detour the broker confirms. All others go
// to the consumer, which can also hold a copy until it is due.
func (f *feed) divert(batch []arrival) {
	var round []outgoing
	for _, a := range batch {
		if a.detour != nil {
			round = append(round, *a.detour)
		}
	}
	errs := f.send(round)
	for _, a := range batch {
		if a.detour != nil {
			err := errs[0]
			if errs = errs[1:]; err == nil {
				_ = f.ch.Ack(a.tag, false) // if it fails, the channel has ended
				continue
			}
		}
		f.in.Push(f.claim, a.message, a.tag)
	}
}

func (f *feed) send(round []outgoing) []error {
	errs := make([]error, len(round))
	fail := func(err error) []error {
		for i := range errs {
			errs[i] = err
		}
		return errs
	}
	if time.Now().Before(f.spared) {
		return fail(errNacked)
	}
	ctx, cancel := context.WithTimeoutCause(f.live, detourTimeout, fmt.Errorf("the broker confirmed nothing for %v", detourTimeout))
	defer cancel()
	if f.detours != nil && f.detours.conn.IsClosed() {
		f.hangUp()
	}
	var err error
	if f.detours == nil {
		f.detours, err = f.b.publisher(ctx, f.report)
	}
	if err != nil {
		fail(err)
	} else {
		f.detours.send(ctx, round, errs)
	}
	if err = cmp.Or(errs...); err != nil && f.live.Err() == nil {
		f.spared = time.Now().Add(detourPause)
		f.report(err)
	}
	return errs
}

func (f *feed) report(err error) {
	if f.req.Notify != nil {
		f.req.Notify(broker.Notice{Kind: broker.WriteFailed, Topic: f.queue, Err: fmt.Errorf(
			"%s: a message of %q stays unacknowledged, and was not parked until it is due or renewed before its delivery limit: %w", system, f.queue, err)})
	}
}

func (f *feed) hangUp() {
	if f.detours != nil {
		f.detours.Close()
		f.detours = nil
	}
}
