package amqp

import (
	"context"
	"fmt"
	"slices"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/queue"
)

// Read implements [broker.Log]. If the link breaks, it goes on where it was.
func (s Streams) Read(ctx context.Context, stream string, spans []broker.Span, each func(*broker.Message) error) error {
	r := &reading{Streams: s, stream: stream, each: each}
	r.left = slices.DeleteFunc(slices.Clone(spans), func(s broker.Span) bool { return s.Partition != 0 || s.End <= max(s.Start, 0) })
	for len(r.left) > 0 {
		var c *conn
		if err := queue.Start(ctx, func(ctx context.Context) (err error) {
			c, err = s.dial(ctx)
			return err
		}); err != nil {
			return named(err)
		}
		before := r.left[0]
		err := r.on(ctx, c)
		switch {
		case r.refusal != nil:
			return r.refusal
		case err != nil && ctx.Err() != nil:
			return context.Cause(ctx)
		case err != nil && r.left[0] == before:
			return named(fmt.Errorf("read stream %q: %w", stream, err))
		}
	}
	return nil
}

// reading is a Read under way.
type reading struct {
	Streams
	stream  string
	left    []broker.Span
	each    func(*broker.Message) error
	refusal error // from each
}

func (r *reading) on(ctx context.Context, c *conn) (err error) {
	defer c.hangUp()
	defer c.during(ctx)()
	for err == nil && r.refusal == nil && len(r.left) > 0 {
		err = r.run(ctx, c)
	}
	return err
}

// run reads from the first span on, up to a wide gap.
func (r *reading) run(ctx context.Context, c *conn) error {
	window := streamWindow
	if len(r.left) == 1 {
		window = int(min(r.left[0].End-max(r.left[0].Start, 0), streamWindow))
	}
	at, err := c.seek(r.stream, max(r.left[0].Start, 0), window)
	if err != nil {
		return err
	}
	defer at.close()
	for count := 1; ctx.Err() == nil; count++ {
		d, err := at.next(patience)
		if err != nil {
			return err
		} else if d == nil {
			return fmt.Errorf("offset %d did not come in %v", r.left[0].Start, patience)
		}
		offset := offsetOf(d)
		if r.pass(offset); len(r.left) > 0 && r.left[0].Start <= offset {
			m := decode(d, r.stream, r.cfg.KeyHeader)
			m.Offset, m.Time = offset, stampOf(d)
			if r.refusal = r.each(&m); r.refusal != nil {
				return nil
			}
			r.pass(offset + 1)
		}
		if len(r.left) == 0 || r.left[0].Start > offset+seekGap {
			return nil
		}
		if count%max(1, window/2) == 0 {
			if err := at.ch.Ack(d.DeliveryTag, true); err != nil { // which only asks for more
				return err
			}
		}
	}
	return ctx.Err()
}

// pass drops what is below offset from the spans that are left.
func (r *reading) pass(offset int64) {
	for len(r.left) > 0 && r.left[0].End <= offset {
		r.left = r.left[1:]
	}
	if len(r.left) > 0 {
		r.left[0].Start = max(r.left[0].Start, offset)
	}
}

// stampOf returns when a message was last written or dead-lettered, as far as it
// tells, and else the start of 1970. It is the same on every read.
func stampOf(d *amqp091.Delivery) time.Time {
	died, _ := lastDeath(d.Headers)["time"].(time.Time)
	return slices.MaxFunc([]time.Time{time.Unix(0, 0), meant(d.Timestamp), died}, time.Time.Compare)
}
