package amqp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/queue"
)

const (
	// confirmTimeout is how long a broker that is not blocked may take over a round.
	confirmTimeout = 30 * time.Second

	// usualFrame is the frame size of a reader that chooses none.
	usualFrame = 128 << 10
)

var errNacked = errors.New("the broker did not take the message: its queue is full, or lacks a leader")

// publisher is a connection for writes alone, because a broker that is short of
// memory or disk stops reading from those. One goroutine uses it.
type publisher struct {
	b       *Broker
	conn    *conn
	blocks  <-chan amqp091.Blocking
	blocked func(error)

	ch      *amqp091.Channel
	closed  <-chan *amqp091.Error
	returns chan amqp091.Return
	kinds   map[Target]targetKind
}

// publisher tells blocked while the broker holds writes back.
func (b *Broker) publisher(ctx context.Context, blocked func(error)) (*publisher, error) {
	c, err := b.dial(ctx)
	if err != nil {
		return nil, err
	}
	blocks := c.NotifyBlocked(make(chan amqp091.Blocking, 16))
	return &publisher{b: b, conn: c, blocks: blocks, blocked: blocked, kinds: make(map[Target]targetKind)}, nil
}

// Close implements [queue.Publisher].
func (p *publisher) Close() { p.conn.hangUp() }

// Publish implements [queue.Publisher].
func (p *publisher) Publish(ctx context.Context, messages []broker.Message, errs []error) {
	defer p.conn.during(ctx)()
	round := make([]outgoing, len(messages))
	for i := range messages {
		m, o := &messages[i], &round[i]
		if rung := p.b.parking(m); rung != "" {
			*o = outgoing{Target{RoutingKey: rung}, encode(m, m.Topic, p.b.cfg.KeyHeader)}
			keep(o.Headers, riskedByWaiting)
			continue
		}
		o.Target = p.b.cfg.target(m.Topic)
		o.Publishing = encode(m, o.RoutingKey, p.b.cfg.KeyHeader)
		p.protect(o)
	}
	p.send(ctx, round, errs)
	for i, err := range errs {
		if code(err) == amqp091.InternalError { // as a stream answers a decimal
			p.b.likeStream.Store(round[i].Target, true)
		}
	}
}

// send is Publish for messages that are encoded.
func (p *publisher) send(ctx context.Context, round []outgoing, errs []error) {
	ctx, cancel := context.WithCancelCause(ctx)
	watched := make(chan struct{})
	go func() {
		defer close(watched)
		p.watch(ctx, cancel)
	}()
	done := p.conn.during(ctx)
	defer func() {
		done()
		cancel(nil)
		<-watched
	}()

	lost := p.open(len(round))
	confirms, sent := make([]*amqp091.DeferredConfirmation, len(round)), make(map[Target]int)
	for i := range round {
		o := &round[i]
		if errs[i] = cmp.Or(p.check(o), lost); errs[i] == nil {
			confirms[i], lost = p.ch.PublishWithDeferredConfirm(o.Exchange, o.RoutingKey, true, false, o.Publishing)
			errs[i] = lost
			sent[o.Target]++
		}
	}
	for i, c := range confirms {
		if c != nil && !c.Wait() { // which the end of the channel ends too
			errs[i] = errNacked
		}
	}
	p.blameReturns(round, sent, errs)
	if p.ch == nil || !p.ch.IsClosed() && ctx.Err() == nil {
		return
	}
	why := context.Cause(ctx)
	if why == nil {
		why = blameClose(reasonOf(p.closed), len(round) == 1, len(sent) == 1)
	}
	for i, err := range errs {
		if errors.Is(err, errNacked) || lost != nil && errors.Is(err, lost) {
			errs[i] = why
		}
	}
}

// watch ends a round that takes too long. It waits out a block instead, since the
// broker would store what each further connection had sent.
func (p *publisher) watch(ctx context.Context, giveUp context.CancelCauseFunc) {
	timeout := time.NewTimer(confirmTimeout)
	defer timeout.Stop()
	var block amqp091.Blocking
	for open := true; open; {
		select {
		case <-ctx.Done():
			return
		case block, open = <-p.blocks:
		case <-timeout.C:
			if !block.Active {
				giveUp(fmt.Errorf("the broker confirmed nothing for %v", confirmTimeout))
			}
		}
		if timeout.Reset(confirmTimeout); block.Active {
			p.blocked(fmt.Errorf("%w: %s", errBlocked, block.Reason))
		}
	}
}

// prepare does now what would delay a round of n messages.
func (p *publisher) prepare(ctx context.Context, n int) error {
	defer p.conn.during(ctx)()
	return p.open(n)
}

// open makes sure of a channel with room for n returns: the client drops those
// that it has no room for.
func (p *publisher) open(n int) error {
	if p.ch != nil && !p.ch.IsClosed() {
		if n <= cap(p.returns) {
			return nil
		}
		_ = p.ch.Close() // it has nothing under way
	}
	p.ch = nil
	ch, err := p.conn.Channel()
	if err != nil {
		return err
	}
	p.ch, p.closed = ch, ch.NotifyClose(make(chan *amqp091.Error, 1))
	p.returns = ch.NotifyReturn(make(chan amqp091.Return, max(16, 2*n)))
	return ch.Confirm(false)
}

// check refuses what would end the connection, or that of the message's reader.
func (p *publisher) check(o *outgoing) error {
	if len(o.RoutingKey) > maxName {
		return queue.Final(fmt.Errorf("a queue's name has at most %d bytes", maxName))
	}
	room := int64(min(cmp.Or(p.conn.Config.FrameSize, usualFrame), usualFrame) - brokerHeaderBytes)
	size := sizeOf(o.Headers, 0) + int64(len(o.AppId)+len(o.Type)+len(o.ContentEncoding)+len(o.ContentType)+len(o.CorrelationId)+len(o.ReplyTo)+len(o.MessageId))
	if size > room && dropDoubles(o.Headers) {
		return p.check(o)
	} else if size > room {
		return fmt.Errorf("the headers are %w: they must fit in %d bytes, %d entries and %d levels", broker.ErrTooLarge, room, maxElements-brokerHeaders, maxDepth)
	}
	return nil
}

// blameReturns fails the messages that no queue took. A return comes before its
// confirm, and does not say which message it is.
func (p *publisher) blameReturns(round []outgoing, sent map[Target]int, errs []error) {
	if len(p.returns) == 0 {
		return
	}
	returned, reason := make(map[Target]int), ""
	for range len(p.returns) {
		r := <-p.returns
		returned[Target{r.Exchange, r.RoutingKey}]++
		reason = r.ReplyText
	}
	for i, o := range round {
		if errs[i] != nil || returned[o.Target] == 0 {
			continue
		}
		errs[i] = fmt.Errorf("the broker returned the message (%s): exchange %q has no binding for the routing key %q", reason, o.Exchange, o.RoutingKey)
		if o.Exchange == "" {
			errs[i] = fmt.Errorf("the broker returned the message (%s): queue %q: %w", reason, o.RoutingKey, broker.ErrNoTopic)
		}
		if returned[o.Target] == sent[o.Target] {
			errs[i] = queue.Final(errs[i])
		}
	}
}

// blameClose makes the reason for a channel's end final if it is known whose fault it is.
func blameClose(why error, oneMessage, oneTarget bool) error {
	switch c := code(why); {
	case c == amqp091.PreconditionFailed && oneMessage && strings.Contains(why.Error(), "message size"):
		return fmt.Errorf("%w: %w", broker.ErrTooLarge, why)
	case c == amqp091.PreconditionFailed && oneMessage: // a publish has no precondition but what the message holds
		return queue.Final(fmt.Errorf("%w: %w", broker.ErrInvalidMessage, why))
	case oneMessage, oneTarget && c != amqp091.PreconditionFailed:
		return judge(why)
	}
	return why
}
