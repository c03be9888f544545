package stranded

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/moveheader"
)

// maxUnconfirmedBytes bounds what a takeover has queued in its writer.
const maxUnconfirmedBytes = 4 << 20

// outcome counts what became of the copies that a takeover found.
type outcome struct {
	written, withoutRoute, refused int
	refusal                        error // the last
}

// rewrite writes copies of one partition again, addressed to this group, and waits
// for the broker's answers.
func (c *client) rewrite(ctx context.Context, topic string, partition int, copies []found, result *outcome) error {
	var spans []broker.Span
	for _, f := range copies {
		switch last := len(spans) - 1; {
		case !f.hasRoute:
			result.withoutRoute++
		case last >= 0 && spans[last].End == f.offset:
			spans[last].End++
		default:
			spans = append(spans, broker.Span{Partition: partition, Start: f.offset, End: f.offset + 1})
		}
	}
	if len(spans) == 0 {
		return nil
	}
	writer := c.log.NewWriter(c.Request.Notify)
	defer writer.Close()
	partitioned, ok := writer.(broker.PartitionWriter)
	if !ok {
		return fmt.Errorf("the writer of %s cannot choose a partition: %w", c.log.System(), errors.ErrUnsupported)
	}
	w := &writes{room: semaphore.NewWeighted(maxUnconfirmedBytes), result: result}
	if err := c.log.Read(ctx, topic, spans, func(m *broker.Message) error {
		size := min(int64(m.Size()), maxUnconfirmedBytes) // never 0, as a copy has headers
		if err := w.room.Acquire(ctx, size); err != nil {
			return err
		}
		partitioned.WriteTo(partition, moveheader.TakeOver(m, c.Request.Group), receipt{writes: w, size: size})
		return nil
	}); err != nil {
		return err
	}
	return w.room.Acquire(ctx, maxUnconfirmedBytes)
}

// writes are those of one writer.
type writes struct {
	room *semaphore.Weighted

	mu     sync.Mutex
	result *outcome
}

type receipt struct {
	moveheader.DetailDropper // makes room for the new header
	*writes
	size int64
}

func (r receipt) Done(err error) {
	defer r.room.Release(r.size)
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case err == nil:
		r.result.written++
	case !errors.Is(err, broker.ErrClosed):
		r.result.refused, r.result.refusal = r.result.refused+1, err
	}
}
