package mqtt

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/mulligan/mulligan/internal/mqttconn"
	"github.com/mulligan/mulligan/internal/queue"
)

// roundTripWaits are how long each probe of a retry topic may take to come back.
var roundTripWaits = []time.Duration{time.Second, 4 * time.Second}

var errNotDelivered = errors.New("the broker accepts a message, and does not deliver it")

// checkRoundTrip returns once the broker has delivered a message of the topic that f's
// copies are written to. A broker may grant a subscription and confirm every write, and
// still let this client read none of them.
func (f *feed) checkRoundTrip(ctx context.Context) (err error) {
	// A backlog is proof too, and a probe would only wait behind it.
	if f.conn.Resumed && f.awaitCopy(ctx, 2*quietTime) == nil {
		return nil
	}
	o, err := f.member.openOutlet(ctx)
	if err != nil {
		return err
	}
	defer o.close()
	for _, wait := range roundTripWaits {
		if err = f.sendRoundTrip(ctx, o, wait); !errors.Is(err, errNotDelivered) {
			break
		}
	}
	if err == nil {
		return nil
	}
	err = fmt.Errorf("the retry topic %q would lose its copies; let this user write and read %q: %w", f.filter, f.copiesTopic, err)
	if r, ok := errors.AsType[mqttconn.Reason](err); ok && !r.Passing() || errors.Is(err, errNotDelivered) {
		return queue.Final(err)
	}
	return err
}

func (f *feed) sendRoundTrip(ctx context.Context, o *outlet, wait time.Duration) error {
	if isClosed(f.copyArrived) {
		return nil
	}
	// Behind a backlog from another topic, only a second session can see the probe soon.
	var second *listener
	if f.received.Load() > 0 {
		var err error
		if second, err = f.member.listen(ctx); err != nil {
			return err
		}
		defer second.close()
		if err := second.subscribe(ctx, f.copiesTopic); err != nil {
			return err
		}
		// RabbitMQ refuses a write that goes to a subscriber whose session is ending.
		defer second.unsubscribe(ctx, f.copiesTopic)
	}
	if r, ok := errors.AsType[refusal](o.sendProbes(ctx, f.copiesTopic, 1)); ok && r.Code != mqttconn.NoSubscribers {
		return r.Reason
	}
	if o.conn.Context().Err() != nil {
		return context.Cause(o.conn.Context())
	}
	if second == nil {
		return f.awaitCopy(ctx, wait)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, wait, errNotDelivered)
	defer cancel()
	_, err := second.awaitFirst(ctx)
	return err
}

func (f *feed) awaitCopy(ctx context.Context, wait time.Duration) error {
	ctx, cancel := context.WithTimeoutCause(ctx, wait, errNotDelivered)
	defer cancel()
	_, err := receiveFrom(ctx, f.conn, f.copyArrived)
	return err
}
