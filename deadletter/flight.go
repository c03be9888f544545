package deadletter

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/moveheader"
)

const (
	// At most so many letters and bytes are sent and not yet in the journal.
	maxInFlight      = 16_384
	maxBytesInFlight = 32 << 20

	// grace is what the letters in flight get once a run is to end, and patience
	// how long it goes on with no answer from the broker.
	grace    = 10 * time.Second
	patience = time.Minute
)

// flight follows letters from the write of their copy to that of their entry in
// the journal. While one entry is being written, the next gathers.
type flight struct {
	topic  *Topic
	lease  *lease
	sizes  *sizeGuard
	copies broker.Writer
	room   *semaphore.Weighted
	share  int64 // the least room that a letter takes
	stop   context.CancelCauseFunc
	tell   func(done int)
	stall  *time.Timer

	mu               sync.Mutex
	flying           int
	closed, leftOpen []pick // confirmed, and in no entry yet
	weight           int64  // of those
	writing          bool   // an entry
	result           Result
	trouble          error // the first that is final
	passing          error // the last that is not
	landed           chan struct{}
	broken           chan struct{} // closed when nothing more can land
}

// outgoing is the copy of a letter.
type outgoing struct {
	broker.Message
	key        keyID // 0 if it has none
	partition  int
	leavesOpen bool
	probe      *probe // nil if its size is known to fit
}

func newFlight(t *Topic, l *lease, maxLetters int64, stop context.CancelCauseFunc, tell func(int)) *flight {
	f := &flight{topic: t, lease: l, stop: stop, tell: tell, room: semaphore.NewWeighted(maxBytesInFlight), broken: make(chan struct{})}
	f.share = maxBytesInFlight / maxLetters
	f.copies = t.outlet().NewWriter(func(n broker.Notice) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.passing = n.Err
	})
	f.mu.Lock()
	defer f.mu.Unlock()
	f.stall = time.AfterFunc(patience, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.flying > 0 {
			f.abort(errors.Join(fmt.Errorf("the broker confirmed nothing for %v", patience), f.passing))
		}
	})
	return f
}

// add waits for room, and sends the copy of a letter. With no copy, the letter goes
// straight to the journal.
func (f *flight) add(ctx context.Context, letter *broker.Message, out *outgoing) error {
	c := &copyReceipt{flight: f, weight: f.share}
	c.letter = pick{milli: letter.Time.UnixMilli(), offset: letter.Offset, partition: int32(letter.Partition)}
	if out != nil {
		c.weight = min(max(c.weight, int64(out.Size())), maxBytesInFlight)
		c.key, c.leavesOpen, c.probe = out.key, out.leavesOpen, out.probe
	}
	if ctx.Err() != nil || !f.room.TryAcquire(c.weight) && f.room.Acquire(ctx, c.weight) != nil {
		return context.Cause(ctx)
	}
	if err := f.lease.check(); err != nil {
		return err
	}
	f.mu.Lock()
	if f.flying++; f.flying == 1 {
		f.stall.Reset(patience)
	}
	f.mu.Unlock()
	if out == nil {
		c.Done(nil)
	} else if w, ok := f.copies.(broker.PartitionWriter); ok {
		w.WriteTo(out.partition, out.Message, c)
	} else {
		f.copies.Write(out.Message, c)
	}
	return nil
}

// copyReceipt follows the copy of one letter.
type copyReceipt struct {
	*flight
	letter     pick
	key        keyID
	weight     int64
	probe      *probe
	leavesOpen bool
	shortened  bool
}

// Shrink falls back to the short header, which keeps the copy's identity and its
// group. Without that the copy would be a new message, to every group.
func (c *copyReceipt) Shrink(m broker.Message) (broker.Message, bool) {
	c.shortened = true
	return moveheader.Shorten(m, c.topic.cfg.MessageIDHeader)
}

func (c *copyReceipt) Done(err error) {
	f := c.flight
	if c.probe != nil {
		defer c.probe.end(err == nil, c.shortened) // after the run is stopped, if it must be
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case err == nil:
		if f.weight += c.weight; c.leavesOpen {
			f.leftOpen = append(f.leftOpen, c.letter)
		} else {
			f.closed = append(f.closed, c.letter)
		}
		f.flush()
	case errors.Is(err, broker.ErrClosed):
		f.result.Unsure++
		f.release(1, c.weight)
	default:
		err = fmt.Errorf("the copy of %v: %w", broker.Position{Topic: f.topic.cfg.Topic, Partition: int(c.letter.partition), Offset: c.letter.offset}, err)
		if f.fail(err); errors.Is(err, broker.ErrInvalidMessage) {
			f.sizes.holdBack(c.key)
		} else if !errors.Is(err, broker.ErrTooLarge) {
			f.stop(err) // the others would meet it too
		}
		f.result.Failed++
		f.release(1, c.weight)
	}
}

// The methods from here to land expect mu to be held.

func (f *flight) flush() {
	count, weight := len(f.closed)+len(f.leftOpen), f.weight
	if f.writing || count == 0 {
		return
	}
	f.lease.writeEntries(f.closed, f.leftOpen, func(err error) {
		f.mu.Lock()
		defer f.mu.Unlock()
		if err != nil {
			f.abort(err)
			return
		}
		f.writing = false
		f.result.Done += count
		f.tell(f.result.Done)
		f.release(count, weight)
		f.flush()
	})
	f.writing, f.closed, f.leftOpen, f.weight = true, f.closed[:0], f.leftOpen[:0], 0
}

func (f *flight) release(count int, weight int64) {
	f.room.Release(weight)
	f.stall.Reset(patience)
	if f.flying -= count; f.flying == 0 && f.landed != nil {
		close(f.landed)
		f.landed = nil
	}
}

func (f *flight) fail(err error) {
	if f.trouble == nil {
		f.trouble = err
	}
}

func (f *flight) abort(err error) {
	select {
	case <-f.broken:
	default:
		if f.trouble != nil {
			err = errors.Join(err, f.trouble)
		}
		f.trouble = err
		f.stop(err)
		close(f.broken)
	}
}

// land waits for the letters in flight, releases the lease, and ends the flight.
func (f *flight) land(ctx context.Context) (Result, error) {
	f.awaitLanding(ctx)
	f.mu.Lock()
	if unsure := f.result.Unsure + f.flying; unsure > 0 {
		f.fail(errors.Join(fmt.Errorf("%d letters were still under way", unsure), context.Cause(ctx), f.passing))
	}
	err := f.trouble
	f.mu.Unlock()
	f.lease.release()

	f.mu.Lock()
	defer f.mu.Unlock()
	f.stall.Stop()
	f.result.Unsure += f.flying
	return f.result, err
}

// awaitLanding closes the writer of the copies: at once if the lease is lost, since
// another run may soon send what is still queued there.
func (f *flight) awaitLanding(ctx context.Context) {
	abandon := sync.OnceFunc(f.copies.Close)
	defer abandon()
	landed := make(chan struct{})
	f.mu.Lock()
	if f.flying == 0 {
		close(landed)
	} else {
		f.landed = landed
	}
	f.mu.Unlock()
	var late <-chan time.Time
	for ending, lost := ctx.Done(), f.lease.held.Done(); ; {
		select {
		case <-ending:
			ending, late = nil, time.After(grace)
		case <-lost:
			lost = nil
			abandon()
		case <-landed:
			return
		case <-f.broken:
			return
		case <-late:
			return
		}
	}
}
