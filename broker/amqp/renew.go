package amqp

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/pace"
	"github.com/mulligan/mulligan/internal/refusal"
)

const (
	// To make room in a full queue, a feed takes messages from it in steps of at least
	// roomStep, each within roomWait, until it holds both maxRoomBytes and maxRoomWindows
	// times the prefetch.
	roomStep       = 64
	roomWait       = 100 * time.Millisecond
	maxRoomBytes   = 256 << 20
	maxRoomWindows = 3

	// arrivalBytes is about the memory that an empty message takes.
	arrivalBytes = 512
)

// renew publishes the arrivals that are near the delivery limit to the back of their
// queue, and returns the others. It tries until that is done, or the feed must end: a
// handler that ran meanwhile could stop the consumer, which uses up the limit.
func (f *feed) renew(batch []arrival) (_ []arrival, done bool) {
	if renewals(batch) == 0 {
		return batch, true
	}
	f.explainAssumedLimit()
	for failures := 0; ; {
		var err error
		batch, err = f.tryRenewal(batch)
		for took := true; took && errors.Is(err, errNacked); {
			batch, took, err = f.tryWithRoom(batch)
		}
		switch {
		case isNoTopic(err):
			return nil, false
		case err == nil && renewals(batch) > 0: // taken to make room
			continue
		case err == nil:
			f.resume()
			return batch, true
		}
		f.hangUp()
		if f.live.Err() == nil {
			f.warn(fmt.Errorf("no further message is handled until those near the delivery limit are published again; "+
				"do not restart this consumer, because each restart counts against that limit: %w", err))
		}
		if failures++; !pace.Sleep(f.live, pace.Delay(failures)) || f.ch.IsClosed() {
			f.reportDropped(batch, err)
			return nil, false
		}
	}
}

// renewals counts the arrivals that need renewal.
func renewals(batch []arrival) (count int) {
	for i := range batch {
		if batch[i].renewal != nil {
			count++
		}
	}
	return count
}

// tryRenewal returns what is left of batch, and why some of that still needs renewal.
func (f *feed) tryRenewal(batch []arrival) (left []arrival, failure error) {
	left, errs := f.sendBack(f.live, batch, func(a *arrival) *outgoing { return a.renewal })
	for i, err := range errs {
		if refusal.OfMessage(err) { // only its handler can save it
			left[i].renewal = nil
			f.warn(fmt.Errorf("a message is near the delivery limit and cannot be published again, so further restarts will drop it: %w", err))
		} else if err != nil {
			failure = err
		}
	}
	return left, failure
}

// tryWithRoom is tryRenewal for a full queue. It adds further messages to batch, beyond
// the prefetch, since unacknowledged messages do not count towards a queue's length, and
// reports whether it took any. It leaves the feed paused: one consumer at a time keeps
// the deliveries in the order of their tags.
func (f *feed) tryWithRoom(batch []arrival) (_ []arrival, took bool, err error) {
	batch = f.pause(f.gather(batch, roomWait, math.MaxInt))
	step := nextRoomStep(batch, f.b.cfg.Prefetch)
	if step <= 0 {
		return batch, false, errNacked
	}
	// A channel that a full queue has refused stays refused until the queue is well below
	// its limit. A new one is let in at once. Producers want the room too, so that channel
	// is ready before there is any, and publishes while the consumer still takes what they send.
	f.hangUp()
	if err := f.connect(f.live); err != nil {
		return batch, false, err
	}
	if err := f.publisher.prepare(f.live, renewals(batch)); err != nil {
		return batch, false, err
	}
	f.asking.Lock()
	err = f.consume(step)
	f.asking.Unlock()
	if err != nil { // the channel has ended
		return batch, false, err
	}
	batch, err = f.tryRenewal(batch)

	// A delivery that is on its way at a cancel is given back unseen, so wait for quiet.
	held := len(batch)
	for before := -1; before < len(batch) && len(batch) < held+step; {
		before = len(batch)
		batch = f.gather(batch, roomWait, held+step-before)
	}
	batch = f.pause(batch)
	return batch, len(batch) > held, err
}

// nextRoomStep returns how many further messages a feed may take if it holds batch.
func nextRoomStep(batch []arrival, prefetch int) int {
	held, bytes := len(batch), 0
	for i := range batch {
		bytes += arrivalBytes + batch[i].message.Size()
	}
	fit := max((maxRoomBytes-bytes)/(bytes/held), maxRoomWindows*prefetch-held)
	return min(max(held, roomStep), fit, math.MaxUint16)
}

// pause ends the feed's consumer, and adds its last deliveries to batch.
func (f *feed) pause(batch []arrival) []arrival {
	f.asking.Lock()
	f.cancel()
	f.asking.Unlock()
	for d := range f.deliveries {
		batch = append(batch, f.receive(&d))
	}
	f.paused = true
	return batch
}

func (f *feed) resume() {
	f.asking.Lock()
	defer f.asking.Unlock()
	if f.paused && !f.closing {
		f.paused = false
		_ = f.consume(f.b.cfg.Prefetch) // if it fails, the channel has ended, and so does the pump
	}
}

// explainAssumedLimit says, once for each link, why order is given up so early.
func (f *feed) explainAssumedLimit() {
	if f.limit.assumed && !f.saidAssumed {
		f.saidAssumed = true
		f.notify(broker.Notice{Kind: broker.UnsafeTopic, Topic: f.queue, Err: named(fmt.Errorf(
			"queue %q has %v, so messages that were given back three times go to the back of the queue; "+
				"to keep their order for longer, set amqp.Config.DeliveryLimit to the queue's real limit", f.queue, f.limit))})
	}
}

// reportDropped tells of the arrivals that the end of the channel takes past the limit.
func (f *feed) reportDropped(batch []arrival, why error) {
	count := 0
	for i := range batch {
		if f.limit.reached(batch[i].count) {
			count++
		}
	}
	if count > 0 {
		f.notify(broker.Notice{Kind: broker.MessagesLost, Topic: f.queue, Count: count, Err: named(fmt.Errorf(
			"queue %q has %v, and drops or dead-letters %d messages that were given back before they could be published again: %w", f.queue, f.limit, count, why))})
	}
}
