package amqp

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/mulligan/mulligan/broker"
)

const (
	// Parking that is not confirmed in parkTimeout is given up, and is not tried again
	// for parkPause.
	parkTimeout = 5 * time.Second
	parkPause   = 30 * time.Second

	// gatherTime is how long a batch waits for a further delivery.
	gatherTime = 2 * time.Millisecond
)

// arrival is a delivery on its way to the inbox.
type arrival struct {
	message broker.Message
	tag     uint64
	count   int64 // how often it was given back before

	// These are set if it goes back to the broker instead: to a wait queue, or else to
	// the back of its own queue with a fresh delivery count.
	parking, renewal *outgoing
}

// pump passes deliveries on until there are no more. Nothing passes a message that
// is going back to the broker, so no cumulative acknowledgement can cover one, and no
// later message's handler can end the process before it is safe.
func (f *feed) pump() {
	defer f.hangUp()
	for {
		d, open := <-f.deliveries
		if !open {
			return
		}
		first := f.receive(&d)
		if first.parking == nil && first.renewal == nil {
			f.push(&first)
			continue
		}
		batch := f.gather([]arrival{first}, gatherTime, f.b.cfg.Prefetch-1)
		batch, done := f.renew(f.park(batch))
		if !done {
			return
		}
		for i := range batch {
			f.push(&batch[i])
		}
	}
}

func (f *feed) push(a *arrival) {
	if !f.pushed {
		f.pushed = true
		close(f.flowing)
	}
	f.in.Push(f.claim, a.message, a.tag)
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

func (f *feed) gather(batch []arrival, wait time.Duration, limit int) []arrival {
	gather(f.deliveries, wait, limit, func(d *amqp091.Delivery) { batch = append(batch, f.receive(d)) })
	return batch
}

func (f *feed) receive(d *amqp091.Delivery) arrival {
	a := arrival{message: decode(d, f.queue, f.b.cfg.KeyHeader), tag: d.DeliveryTag, count: deliveryCount(d)}
	if skew := limitWait(&a.message, d); skew != nil && !f.saidSkew {
		f.saidSkew = true
		f.notify(broker.Notice{Kind: broker.ClockSkew, Topic: f.queue, Err: skew})
	}
	if rung := f.b.parking(&a.message); rung != "" {
		a.parking = new(again(d, rung, f.queue, f.b.cfg.KeyHeader))
		keep(a.parking.Headers, riskedByWaiting)
	}
	if f.limit.near(a.count) {
		a.renewal = new(again(d, f.queue, f.queue, f.b.cfg.KeyHeader))
	}
	readdress(&a.message, f.group)
	return a
}

// park sends the copies that are not due to their wait queues, and returns what is
// left of batch. The consumer can also hold a copy until it is due.
func (f *feed) park(batch []arrival) []arrival {
	if time.Now().Before(f.parkAfter) {
		return batch
	}
	ctx, cancel := context.WithTimeoutCause(f.live, parkTimeout, fmt.Errorf("the broker confirmed nothing for %v", parkTimeout))
	defer cancel()
	left, errs := f.sendBack(ctx, batch, func(a *arrival) *outgoing { return a.parking })
	if err := cmp.Or(errs...); err != nil && f.live.Err() == nil {
		f.parkAfter = time.Now().Add(parkPause)
		f.warn(fmt.Errorf("a copy stays unacknowledged until it is due, because no wait queue took it: %w", err))
	}
	return left
}

// sendBack publishes what pick returns for each arrival, unless that is nil, and
// acknowledges those that the broker confirms. It returns all others, each with its error.
func (f *feed) sendBack(ctx context.Context, batch []arrival, pick func(*arrival) *outgoing) (left []arrival, errs []error) {
	var round []outgoing
	for i := range batch {
		if o := pick(&batch[i]); o != nil {
			round = append(round, *o)
		}
	}
	outcomes := f.send(ctx, round)
	var through uint64
	for i, a := range batch {
		var err error
		picked := pick(&batch[i]) != nil
		if picked {
			err, outcomes = outcomes[0], outcomes[1:]
		}
		switch {
		case !picked || err != nil:
			left, errs = append(left, a), append(errs, err)
		case len(left) == 0 && !f.pushed:
			// A quorum queue puts off a flood of single acknowledgements, and forgets
			// them if the channel closes first.
			through = a.tag
		default:
			_ = f.ch.Ack(a.tag, false) // if it fails, the channel has ended
		}
	}
	if through > 0 {
		_ = f.ch.Ack(through, true)
	}
	return left, errs
}

func (f *feed) send(ctx context.Context, round []outgoing) []error {
	if len(round) == 0 {
		return nil
	}
	if err := f.connect(ctx); err != nil {
		return slices.Repeat([]error{err}, len(round))
	}
	errs := make([]error, len(round))
	f.publisher.send(ctx, round, errs)
	return errs
}

// connect makes sure that the feed has a publisher.
func (f *feed) connect(ctx context.Context) (err error) {
	if f.publisher != nil && f.publisher.conn.IsClosed() {
		f.hangUp()
	}
	if f.publisher == nil {
		f.publisher, err = f.b.publisher(ctx, f.warn)
	}
	return err
}

func (f *feed) warn(err error) {
	f.notify(broker.Notice{Kind: broker.WriteFailed, Topic: f.queue, Err: named(fmt.Errorf("queue %q: %w", f.queue, err))})
}

func (f *feed) hangUp() {
	if f.publisher != nil {
		f.publisher.Close()
		f.publisher = nil
	}
}
