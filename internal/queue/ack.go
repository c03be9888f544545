package queue

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/mulligan/mulligan/broker"
)

func (in *Inbox[Tag]) settle(claim int, offset int64) {
	in.mu.Lock()
	defer in.mu.Unlock()
	t := &in.trays[claim]
	items := t.from(offset)
	if len(items) == 0 || items[0].offset != offset || items[0].settled {
		return
	}
	it := items[0]
	it.settled, it.message = true, broker.Message{}
	if !in.inOrder {
		t.fresh = append(t.fresh, it)
	}
	if !in.inOrder || it == t.items[0] {
		wake(in.toAck)
	}
}

// keepAcking sends acknowledgements as they come. While some are being sent, the
// next gather.
func (in *Inbox[Tag]) keepAcking(gap time.Duration) {
	var prefix, beyond []Tag
	for {
		var synced chan<- struct{}
		select {
		case <-in.linked.Done():
			return
		case <-in.toAck:
		case synced = <-in.toFlush:
		}
		for claim := range in.trays {
			if prefix, beyond = in.take(claim, prefix[:0], beyond[:0]); len(prefix)+len(beyond) == 0 {
				continue
			}
			if err := in.link.Ack(claim, prefix, beyond); err != nil {
				in.Fail(fmt.Errorf("acknowledge: %w", err))
				return
			}
			clear(prefix)
			clear(beyond)
		}
		if synced != nil {
			close(synced)
		}
		time.Sleep(gap)
	}
}

// take returns the tags to acknowledge now.
func (in *Inbox[Tag]) take(claim int, prefix, beyond []Tag) (_, _ []Tag) {
	in.mu.Lock()
	defer in.mu.Unlock()
	t := &in.trays[claim]
	for len(t.items) > 0 && t.items[0].settled {
		if it := t.items[0]; it.acked {
			t.holes--
		} else {
			prefix, it.acked = append(prefix, it.tag), true
		}
		t.items[0], t.items = nil, t.items[1:]
	}
	for _, it := range t.fresh {
		if !it.acked {
			beyond, it.acked = append(beyond, it.tag), true
			t.holes++
		}
	}
	clear(t.fresh)
	// One message may stay for hours while millions pass it.
	if t.fresh = t.fresh[:0]; t.holes > 64 && t.holes > len(t.items)/2 {
		t.items, t.holes = slices.DeleteFunc(t.items, func(it *item[Tag]) bool { return it.acked }), 0
	}
	return prefix, beyond
}

// flush returns once the broker has every acknowledgement that can be sent.
func (in *Inbox[Tag]) flush(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(in.linked, cancel)()

	sent := make(chan struct{})
	select {
	case in.toFlush <- sent:
	case <-ctx.Done():
	}
	select {
	case <-sent:
	case <-ctx.Done():
	}
	err := ctx.Err()
	if err == nil {
		if err = in.link.Sync(ctx); err != nil && ctx.Err() == nil {
			in.Fail(err)
		}
	}
	if why := context.Cause(in.linked); err != nil && why != nil {
		return fmt.Errorf("%w, as the connection is gone: %w", broker.ErrRevoked, why)
	}
	return err
}
