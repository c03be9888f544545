package amqp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/mulligan/mulligan/internal/pace"
)

// collectQuiet is how long Collect waits for a message that another consumer may
// have taken.
const collectQuiet = 2 * time.Second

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
func (s Streams) Collect(ctx context.Context, queue, stream string, progress func(done, total int64)) (int, error) {
	job := &collection{Streams: s, queue: queue, stream: stream, progress: progress}
	err := s.briefly(ctx, func(c *conn) (err error) {
		if job.total, err = c.ready(queue); err != nil {
			return err
		}
		return c.prepareStream(stream)
	})
	if err != nil || job.total == 0 {
		return 0, err
	}
	if err = job.run(ctx); err != nil {
		err = named(fmt.Errorf("collect %q into %q: %w", queue, stream, err))
	}
	return job.moved, err
}

// collection is a Collect under way.
type collection struct {
	Streams
	queue, stream string
	progress      func(done, total int64)
	total, moved  int
}

func (j *collection) run(ctx context.Context) error {
	// What is under way gets time to finish, so that the next run repeats nothing.
	grace, giveUp := context.WithCancelCause(context.WithoutCancel(ctx))
	defer giveUp(nil)
	defer context.AfterFunc(ctx, func() {
		if pace.Sleep(grace, patience) {
			giveUp(context.Cause(ctx))
		}
	})()
	out, err := j.publisher(ctx, giveUp)
	if err != nil {
		return err
	}
	defer out.Close()
	in, err := j.dial(ctx)
	if err != nil {
		return err
	}
	defer in.hangUp()
	defer in.during(grace)()
	ch, err := in.Channel()
	if err != nil {
		return err
	}
	from := &cursor{ch: ch, closed: ch.NotifyClose(make(chan *amqp091.Error, 1))}
	if from.deliveries, err = consumeQueue(ch, j.queue, min(j.total, j.cfg.Prefetch)); err != nil {
		return err
	}
	for j.moved < j.total && ctx.Err() == nil {
		d, err := from.next(collectQuiet)
		if err != nil {
			return err
		} else if d == nil {
			break
		}
		batch := []amqp091.Delivery{*d}
		gather(from.deliveries, gatherTime, j.cfg.Prefetch, func(d *amqp091.Delivery) { batch = append(batch, *d) })
		if err := j.move(grace, out, ch, batch); err != nil {
			return err
		}
	}
	// What was prefetched is moved too, since giving it back would count against its
	// delivery limit.
	if err := ch.Cancel(consumerTag, false); err != nil {
		return err
	}
	var rest []amqp091.Delivery
	for d := range from.deliveries {
		rest = append(rest, d)
	}
	if err := errors.Join(j.move(grace, out, ch, rest), ch.Close()); err != nil || j.moved >= j.total {
		return err
	}
	return context.Cause(ctx)
}

// move acknowledges those of batch that the stream confirms.
func (j *collection) move(ctx context.Context, out *publisher, ch *amqp091.Channel, batch []amqp091.Delivery) error {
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
	out.send(ctx, round, errs)
	// A quorum queue puts off a flood of single acknowledgements, and forgets them if
	// the channel closes first.
	whole := cmp.Or(errs...) == nil
	for i, d := range batch {
		if errs[i] != nil {
			continue
		}
		if j.moved++; !whole || i == len(batch)-1 {
			errs[i] = ch.Ack(d.DeliveryTag, whole)
		}
	}
	if j.progress != nil {
		j.progress(int64(j.moved), int64(max(j.moved, j.total)))
	}
	return cmp.Or(errs...)
}
