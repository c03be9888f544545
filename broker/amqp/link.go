package amqp

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/queue"
)

const (
	// patience is how long the broker may take to start or to end a link.
	patience = 10 * time.Second

	// renewalLead is how long a new link keeps all handlers waiting while it renews the
	// first messages of its queues.
	renewalLead = 2 * time.Second

	consumerTag = "mulligan"
)

// link is a connection that reads, with a channel for each claim. Its tags are
// those of the deliveries.
type link struct {
	b      *Broker
	group  string
	notify func(broker.Notice)
	in     *queue.Inbox[uint64]
	conn   *conn
	feeds  []*feed

	live  context.Context // until it is closed
	end   context.CancelFunc
	pumps sync.WaitGroup
}

// feed is the channel of one claim.
type feed struct {
	*link
	claim   int
	queue   string
	limit   deliveryLimit
	ch      *amqp091.Channel
	acks    *acks
	flowing chan struct{} // closed when the first message goes to the inbox

	asking    sync.Mutex // a channel takes one request at a time; it also guards these
	consumer  string     // the tag, or "" if there is none
	consumers int        // so far
	closing   bool

	// Owned by the pump.
	deliveries            <-chan amqp091.Delivery
	publisher             *publisher
	parkAfter             time.Time
	pushed, paused        bool
	saidSkew, saidAssumed bool
}

func (b *Broker) link(ctx context.Context, req broker.Request, limits map[string]deliveryLimit, in *queue.Inbox[uint64]) (queue.Link[uint64], error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if i := slices.IndexFunc(in.Claims(), func(c broker.Claim) bool { return limits[c.Topic] != unlimited }); i >= 0 {
		name := in.Claims()[i].Topic
		if err := b.proveRenewal(ctx, name, limits[name]); err != nil {
			return nil, err
		}
	}
	c, err := b.dial(ctx)
	if err != nil {
		return nil, err
	}
	l := &link{b: b, group: req.Group, notify: firstNotify(req.Notify), in: in, conn: c}
	l.live, l.end = context.WithCancel(b.open)
	defer c.during(ctx)()
	lead, endLead := context.WithTimeout(ctx, renewalLead)
	defer endLead()
	for claim, of := range in.Claims() {
		f := &feed{link: l, claim: claim, queue: of.Topic, limit: limits[of.Topic], flowing: make(chan struct{})}
		if err := f.start(lead); err != nil {
			_ = l.Close(ctx) // err says more
			return nil, fmt.Errorf("read queue %q: %w", f.queue, err)
		}
		l.feeds = append(l.feeds, f)
	}
	return l, nil
}

// start returns once the messages at the head of the queue are renewed, or lead has
// ended. Until then a handler of another queue could end the process.
func (f *feed) start(lead context.Context) (err error) {
	backlog := 0
	if f.limit != unlimited {
		backlog, _ = f.conn.ready(f.queue) // if it fails, so does consume
	}
	if f.ch, err = f.conn.Channel(); err != nil {
		return err
	}
	f.acks = newAcks(f.ch.Ack, f.b.cfg.Prefetch)
	closed := f.ch.NotifyClose(make(chan *amqp091.Error, 1))
	if err := f.consume(f.b.cfg.Prefetch); err != nil {
		return err
	}
	f.pumps.Go(func() {
		f.pump()
		why := errors.New("the broker cancelled the consumer: the queue was deleted, its node is down, or a message was held too long")
		if f.ch.IsClosed() {
			why = reasonOf(closed)
		}
		f.in.Fail(fmt.Errorf("read queue %q: %w", f.queue, why))
	})
	if backlog > 0 {
		select {
		case <-f.flowing:
		case <-lead.Done():
		}
	}
	return nil
}

// consume starts a consumer. Its tag is new, because a quorum queue remembers a
// cancelled one for as long as it has unacknowledged messages.
func (f *feed) consume(prefetch int) error {
	tag := consumerTag
	if f.consumers++; f.consumers > 1 {
		tag += "-" + strconv.Itoa(f.consumers)
	}
	deliveries, err := consumeQueue(f.ch, f.queue, tag, prefetch)
	if err == nil {
		f.deliveries, f.consumer = deliveries, tag
	}
	return err
}

func (f *feed) cancel() {
	if f.consumer != "" {
		_ = f.ch.Cancel(f.consumer, false) // if it fails, the channel has ended
		f.consumer = ""
	}
}

var errStreamSource = errors.New("it is a stream, and only classic and quorum queues can be consumed")

// consumeQueue refuses a stream, which would start at its end after each reconnect.
func consumeQueue(ch *amqp091.Channel, name, tag string, prefetch int) (<-chan amqp091.Delivery, error) {
	if err := ch.Qos(prefetch, 0, false); err != nil {
		return nil, err
	}
	// This is the default priority, and a stream takes none.
	deliveries, err := ch.Consume(name, tag, false, false, false, false, amqp091.Table{"x-priority": int32(0)})
	if code(err) == amqp091.PreconditionFailed && strings.Contains(err.Error(), "x-priority") {
		return nil, queue.Final(errStreamSource)
	}
	return deliveries, judge(err)
}

// Ack implements [queue.Link].
func (l *link) Ack(claim int, prefix, beyond []uint64) error {
	if f := l.feeds[claim]; f.acks.add(prefix, beyond) != nil {
		return f.lost()
	}
	return nil
}

// lost waits for the pump, which knows why the channel has ended.
func (f *feed) lost() error {
	select {
	case <-f.in.Context().Done():
	case <-time.After(farewell):
	}
	return amqp091.ErrClosed
}

// Sync implements [queue.Link]. Acknowledgements have no answer, so it sends
// something after them that has.
func (l *link) Sync(ctx context.Context) error {
	answered := make(chan error, 1)
	go func() { // it ends with the connection, at the latest
		var errs []error
		for _, f := range l.feeds {
			f.asking.Lock()
			if sent, err := f.acks.flush(); err != nil || sent && f.ch.Qos(l.b.cfg.Prefetch, 0, false) != nil {
				errs = append(errs, f.lost())
			}
			f.asking.Unlock()
		}
		answered <- errors.Join(errs...)
	}()
	select {
	case err := <-answered:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Close implements [queue.Link]. It lets the pumps see all that was delivered, so
// that even the briefest of sessions renews what is near its delivery limit.
func (l *link) Close(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	defer l.conn.during(ctx)()
	defer context.AfterFunc(ctx, l.end)()
	for _, f := range l.feeds {
		f.asking.Lock()
		_, _ = f.acks.flush() // if it fails, the channel has ended
		f.closing = true
		f.cancel()
		f.asking.Unlock()
	}
	l.pumps.Wait()
	l.conn.hangUp()
	l.end()
	return nil
}
