package amqp

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/mulligan/mulligan/internal/pace"
	"github.com/mulligan/mulligan/internal/queue"
	"github.com/mulligan/mulligan/internal/refusal"
)

// collectQuiet is how long Collect waits for a message that another consumer may
// have taken.
const collectQuiet = 2 * time.Second

// stoppedSuffix makes the name of the empty queue that keeps Collect from reading a queue.
const stoppedSuffix = ".collect-stopped"

// Waiting returns how many messages a classic or a quorum queue has ready. It takes none.
func (s Streams) Waiting(ctx context.Context, queue string) (count int, err error) {
	err = s.briefly(ctx, func(c *conn) (err error) {
		count, err = c.ready(queue)
		return err
	})
	return count, err
}

// Collect moves the messages that wait in a classic or a quorum queue to a stream,
// which it creates if need be, and returns how many it moved, with an error too.
//
// They keep their order, properties and typed headers, and each leaves the queue
// only once the stream has confirmed it. So a run that is cut off loses nothing,
// and the next may repeat up to Prefetch messages. progress may be nil.
//
// To read a quorum queue counts against its delivery limit. So Collect reads nothing
// unless the user may write, and takes one message at a time while they are near the
// limit. If it must give such a message back, it declares the queue QUEUE.collect-stopped,
// and refuses to read again until someone deletes that.
func (s Streams) Collect(ctx context.Context, queue, stream string, progress func(done, total int64)) (int, error) {
	job := &collection{Streams: s, queue: queue, stream: stream, progress: progress}
	if err := s.briefly(ctx, job.prepare); err != nil || job.total == 0 {
		return 0, err
	}
	if err := job.run(ctx); err != nil {
		return job.moved, named(fmt.Errorf("collect %q into %q: %w", queue, stream, err))
	}
	return job.moved, nil
}

// collection is a Collect under way.
type collection struct {
	Streams
	queue, stream string
	progress      func(done, total int64)
	total, moved  int
	limit         deliveryLimit

	out       *publisher
	ch        *amqp091.Channel
	closed    <-chan *amqp091.Error
	consumers int

	unmoved   int   // messages that stay unacknowledged
	nearLimit int   // of those
	refusal   error // of a message that no stream takes, which does not end the run
}

func (j *collection) prepare(c *conn) (err error) {
	if j.total, err = c.ready(j.queue); err != nil {
		return err
	}
	if err := c.prepareStream(j.stream); err != nil || j.total == 0 {
		return err
	}
	if _, err := c.ready(j.queue + stoppedSuffix); err == nil {
		return queue.Final(fmt.Errorf("queue %q is not read: an earlier run could not move letters that are near its delivery limit, and another might drop them. "+
			"Remove the cause that the run named, or raise the limit; then delete the queue %q", j.queue, j.queue+stoppedSuffix))
	} else if !isNoTopic(err) && code(err) != amqp091.AccessRefused {
		return err
	}
	j.limit, _, err = j.readLimit(c, j.queue)
	return err
}

func (j *collection) run(ctx context.Context) error {
	proving, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := j.proveWrite(proving); err != nil {
		return fmt.Errorf("nothing was read, because nothing could be written; that needs the write permission on amq.default, and a broker with no alarm: %w", err)
	}
	// What is under way gets time to finish, so that the next run repeats nothing.
	grace, giveUp := context.WithCancelCause(context.WithoutCancel(ctx))
	defer giveUp(nil)
	defer context.AfterFunc(ctx, func() {
		if pace.Sleep(grace, patience) {
			giveUp(context.Cause(ctx))
		}
	})()
	var err error
	if j.out, err = j.publisher(ctx, giveUp); err != nil {
		return err
	}
	defer j.out.Close()
	in, err := j.dial(ctx)
	if err != nil {
		return err
	}
	defer in.hangUp()
	defer in.during(grace)()
	if j.ch, err = in.Channel(); err != nil {
		return err
	}
	j.closed = j.ch.NotifyClose(make(chan *amqp091.Error, 1))

	err = j.moveAll(ctx, grace)
	err = cmp.Or(err, j.refusal, j.ch.Close())
	if j.nearLimit > 0 {
		return j.stopLaterRuns(ctx, err)
	}
	if err == nil && j.moved < j.total {
		return context.Cause(ctx)
	}
	return err
}

// moveAll reads until ctx ends, and writes until grace does.
func (j *collection) moveAll(ctx, grace context.Context) error {
	left := func() int {
		if ctx.Err() != nil {
			return 0
		}
		return j.total - j.moved - j.unmoved
	}
	// A whole window is at risk only once the stream has taken a message, and those
	// near the limit, which are at the head of the queue, are gone.
	for alone := j.limit != unlimited; alone && left() > 0; {
		from, tag, err := j.consume(1)
		if err != nil {
			return err
		}
		d, err := from.next(collectQuiet)
		if err != nil {
			return err
		}
		var batch []amqp091.Delivery
		if d != nil {
			batch = append(batch, *d)
		}
		if batch, err = from.finish(tag, batch); err != nil || len(batch) == 0 {
			return err
		}
		alone = j.limit.near(deliveryCount(&batch[0]))
		if err := j.move(grace, batch); err != nil {
			return err
		}
	}
	if left() <= 0 {
		return nil
	}
	from, tag, err := j.consume(min(left(), j.cfg.Prefetch))
	if err != nil {
		return err
	}
	var failure error
	for failure == nil && left() > 0 {
		d, err := from.next(collectQuiet)
		if err != nil {
			return err
		} else if d == nil {
			break
		}
		batch := []amqp091.Delivery{*d}
		gather(from.deliveries, gatherTime, j.cfg.Prefetch, func(d *amqp091.Delivery) { batch = append(batch, *d) })
		failure = j.move(grace, batch)
	}
	// What was prefetched is moved too, since giving it back would count against its
	// delivery limit. After a failure that would change the order.
	rest, err := from.finish(tag, nil)
	if failure = cmp.Or(failure, err); failure == nil {
		return j.move(grace, rest)
	}
	for i := range rest {
		j.giveBack(&rest[i])
	}
	return failure
}

func (j *collection) consume(prefetch int) (from *cursor, tag string, err error) {
	j.consumers++
	from, tag = &cursor{ch: j.ch, closed: j.closed}, consumerTag+"-"+strconv.Itoa(j.consumers)
	from.deliveries, err = consumeQueue(j.ch, j.queue, tag, prefetch)
	return from, tag, err
}

// giveBack counts a message that the end of the channel will return to the queue.
func (j *collection) giveBack(d *amqp091.Delivery) {
	if j.unmoved++; j.limit.near(deliveryCount(d) + 1) {
		j.nearLimit++
	}
}

// stopLaterRuns leaves a mark in the broker, because a run can see a delivery count
// only by adding to it. It adds what the operator must know to why.
func (j *collection) stopLaterRuns(ctx context.Context, why error) error {
	mark := j.queue + stoppedSuffix
	why = fmt.Errorf("%w. The queue has %v, and %d letters that are near it were given back", why, j.limit, j.nearLimit)
	if err := j.briefly(context.WithoutCancel(ctx), func(c *conn) error {
		return c.declare(mark, amqp091.Table{amqp091.QueueTypeArg: amqp091.QueueTypeClassic})
	}); err != nil {
		return fmt.Errorf("%w. Do not run this again until the cause is removed: it may drop them, and later runs could not be stopped: %w", why, err)
	}
	return fmt.Errorf("%w. Later runs read nothing until the queue %q is deleted", why, mark)
}

// move acknowledges those of batch that the stream confirms.
func (j *collection) move(ctx context.Context, batch []amqp091.Delivery) (failure error) {
	round, errs := make([]outgoing, len(batch)), make([]error, len(batch))
	for i := range batch {
		restore(&batch[i], j.queue)
		round[i] = again(&batch[i], j.stream, j.stream, j.cfg.KeyHeader)
		if round[i].Timestamp.IsZero() && lastDeath(round[i].Headers) == nil {
			round[i].Timestamp = time.Now()
		} else if fragile(round[i].Timestamp) {
			round[i].Timestamp = meant(round[i].Timestamp)
		}
		keep(round[i].Headers, riskedByStream)
		hideDecimals(round[i].Headers)
	}
	j.out.send(ctx, round, errs)
	// A quorum queue puts off a flood of single acknowledgements, and forgets them if
	// the channel closes first.
	whole := cmp.Or(errs...) == nil && j.unmoved == 0
	for i, err := range errs {
		if err != nil {
			j.giveBack(&batch[i])
		} else if j.moved++; !whole || i == len(batch)-1 {
			err = j.ch.Ack(batch[i].DeliveryTag, whole)
		}
		if refusal.OfMessage(err) {
			j.refusal = err
		} else {
			failure = cmp.Or(failure, err)
		}
	}
	if j.progress != nil {
		j.progress(int64(j.moved), int64(max(j.moved, j.total)))
	}
	return failure
}
