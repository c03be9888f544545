package mqtt

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/mqttconn"
	"github.com/mulligan/mulligan/internal/queue"
)

// writer writes to all its topics on one connection, as there may be thousands.
type writer struct {
	broker.Writer
	b *Broker

	mu       sync.Mutex // held while it dials
	outlet   *outlet
	failure  error // of the last dial
	failedAt time.Time
}

// NewWriter implements [broker.Broker].
func (b *Broker) NewWriter(notify func(broker.Notice)) broker.Writer {
	w := &writer{b: b}
	w.Writer = queue.NewWriter(system, func(_ context.Context, topic string) (queue.Publisher, error) {
		if err := checkTopic(topic); err != nil {
			return nil, queue.Final(err)
		}
		return publisher{w, matchesAny(b.cfg.AllowNoSubscribers, topic)}, nil
	}, notify)
	return w
}

func (w *writer) Close() {
	w.Writer.Close()
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.outlet != nil {
		w.outlet.close()
	}
}

// connected returns a live outlet. Those who waited for a dial share its failure.
func (w *writer) connected(ctx context.Context) (*outlet, error) {
	asked := time.Now()
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.outlet != nil {
		if w.outlet.conn.Context().Err() == nil {
			return w.outlet, nil
		}
		w.outlet.close()
	} else if w.failedAt.After(asked) {
		return nil, w.failure
	}
	if w.outlet, w.failure = w.b.openOutlet(ctx); w.failure != nil {
		w.failedAt = time.Now()
	}
	return w.outlet, w.failure
}

// publisher is one topic's use of the writer's connection.
type publisher struct {
	w       *writer
	unheard bool // the topic may have no subscriber
}

func (publisher) Close() {}

func (p publisher) Publish(ctx context.Context, messages []broker.Message, errs []error) {
	o, err := p.w.connected(ctx)
	if err != nil {
		fill(errs, err)
		return
	}
	messages = p.w.b.memberTopics.route(messages)
	o.publish(ctx, messages, errs)
	if len(messages) == 1 && mayHaveOffended(errs[0]) {
		errs[0] = p.tryAlone(ctx, messages)
	}
	for i, err := range errs {
		if r, ok := errors.AsType[refusal](err); ok {
			errs[i] = p.judge(r.Reason)
		}
	}
}

// mayHaveOffended reports whether the broker hung up over something that it was sent.
func mayHaveOffended(err error) bool {
	r, ok := errors.AsType[mqttconn.Reason](err)
	return ok && !r.Passing()
}

// tryAlone sends one message on a connection of its own, where no other can be to
// blame if the broker hangs up.
func (p publisher) tryAlone(ctx context.Context, one []broker.Message) error {
	o, err := p.w.b.openOutlet(ctx)
	if err != nil {
		return err
	}
	defer o.close()
	errs := make([]error, 1)
	o.publish(ctx, one, errs)
	if r, ok := errors.AsType[mqttconn.Reason](errs[0]); ok && !r.Passing() {
		return refusal{r}
	}
	return errs[0]
}

// invalidMessageCodes are the reasons that blame what one message holds.
var invalidMessageCodes = []byte{
	0x81, // malformed packet
	0x82, // protocol error
	0x83, // valid, but refused by the broker's own rules
	0x99, // payload format not valid
}

// judge returns the outcome of a write that the broker answered with a reason.
func (p publisher) judge(r mqttconn.Reason) error {
	switch {
	case r.Code == mqttconn.NoSubscribers && p.unheard:
		return nil
	case r.Code == mqttconn.NoSubscribers:
		return queue.Final(fmt.Errorf("%w, so the broker has dropped the message; send it .Via a broker that stores messages, such as Kafka, "+
			"or keep a persistent subscriber on the topic, or list the topic in AllowNoSubscribers if it may be lost", r))
	case r.Code == mqttconn.TooLarge:
		return fmt.Errorf("%w: %w", broker.ErrTooLarge, r)
	case slices.Contains(invalidMessageCodes, r.Code):
		return queue.Final(fmt.Errorf("%w: %w", broker.ErrInvalidMessage, r))
	case r.Passing():
		return r
	}
	return queue.Final(r)
}

func fill(errs []error, err error) {
	for i := range errs {
		errs[i] = err
	}
}
