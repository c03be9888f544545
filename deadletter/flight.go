package deadletter

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/mulligan/mulligan/broker"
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
	topic           *Topic
	entry           Entry
	copies, entries broker.Writer
	room            *semaphore.Weighted
	stop            context.CancelCauseFunc
	tell            func(done int)
	stall           *time.Timer

	mu        sync.Mutex
	flying    int
	confirmed []pick // and in no entry yet
	weight    int64  // of confirmed
	writing   bool   // an entry
	result    Result
	trouble   error // the first that is final
	passing   error // the last that is not
	landed    chan struct{}
	broken    chan struct{} // closed when nothing more can land
}

func newFlight(t *Topic, entry Entry, stop context.CancelCauseFunc, tell func(int)) *flight {
	f := &flight{topic: t, entry: entry, stop: stop, tell: tell, room: semaphore.NewWeighted(maxBytesInFlight), broken: make(chan struct{})}
	notice := func(n broker.Notice) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.passing = n.Err
	}
	f.copies, f.entries = t.outlet().NewWriter(notice), t.log.NewWriter(notice)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.stall = time.AfterFunc(patience, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.flying > 0 || f.writing {
			f.abort(errors.Join(fmt.Errorf("the broker confirmed nothing for %v", patience), f.passing))
		}
	})
	return f
}

// begin writes a record that tells of no letter, so that nothing is sent unless
// the journal can be written.
func (f *flight) begin(ctx context.Context) error {
	begun := make(chan struct{})
	f.mu.Lock()
	f.write([]record{{Version: journalVersion, Entry: f.entry, Topic: f.topic.cfg.Topic}}, func() { close(begun) })
	f.mu.Unlock()
	select {
	case <-begun:
	case <-ctx.Done():
	}
	return context.Cause(ctx)
}

// add waits for room, and sends the copy of a letter. With no copy, the letter goes
// straight to the journal.
func (f *flight) add(ctx context.Context, letter, redriven *broker.Message, partition int) error {
	c := &copyReceipt{f, pick{milli: letter.Time.UnixMilli(), offset: letter.Offset, partition: int32(letter.Partition)}, maxBytesInFlight / maxInFlight}
	if redriven != nil {
		c.weight = min(max(c.weight, int64(redriven.Size())), maxBytesInFlight)
	}
	if ctx.Err() != nil || !f.room.TryAcquire(c.weight) && f.room.Acquire(ctx, c.weight) != nil {
		return context.Cause(ctx)
	}
	f.mu.Lock()
	if f.flying++; f.flying == 1 {
		f.stall.Reset(patience)
	}
	f.mu.Unlock()
	if redriven == nil {
		c.Done(nil)
	} else if w, ok := f.copies.(broker.PartitionWriter); ok {
		w.WriteTo(partition, *redriven, c)
	} else {
		f.copies.Write(*redriven, c)
	}
	return nil
}

// copyReceipt follows the copy of one letter.
type copyReceipt struct {
	*flight
	letter pick
	weight int64
}

// Shrink gives up no header: without them the copy would be a new message, to
// every group.
func (*copyReceipt) Shrink(m broker.Message) (broker.Message, bool) { return m, false }

func (c *copyReceipt) Done(err error) {
	f := c.flight
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case err == nil:
		f.confirmed, f.weight = append(f.confirmed, c.letter), f.weight+c.weight
		f.flush()
	case !errors.Is(err, broker.ErrClosed):
		err = fmt.Errorf("the copy of %v: %w", broker.Position{Topic: f.topic.cfg.Topic, Partition: int(c.letter.partition), Offset: c.letter.offset}, err)
		if f.fail(err); !errors.Is(err, broker.ErrTooLarge) {
			f.stop(err) // the others would meet it too
		}
		f.result.Failed++
		f.release(1, c.weight)
	}
}

// The methods from here to land expect mu to be held.

func (f *flight) flush() {
	if f.writing || len(f.confirmed) == 0 {
		return
	}
	count, weight := len(f.confirmed), f.weight
	records := recordsOf(f.entry, f.topic.cfg.Topic, f.confirmed)
	f.confirmed, f.weight = f.confirmed[:0], 0
	f.write(records, func() {
		f.result.Done += count
		f.tell(f.result.Done)
		f.release(count, weight)
		f.flush()
	})
}

// write calls then, with mu held, once the journal has all the records.
func (f *flight) write(records []record, then func()) {
	f.writing = true
	receipt := &entryReceipt{f, len(records), then}
	for _, r := range records {
		r.Time = time.Now().UTC().Truncate(time.Millisecond)
		value, _ := json.Marshal(r) // no field of it can fail
		// One key keeps a topic's entries in one partition, and so in order.
		f.entries.Write(broker.Message{Topic: f.topic.cfg.Journal, Key: []byte(r.Topic), Value: value}, receipt)
	}
}

type entryReceipt struct {
	*flight
	left int
	then func()
}

func (*entryReceipt) Shrink(m broker.Message) (broker.Message, bool) { return m, false }

func (e *entryReceipt) Done(err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if errors.Is(err, broker.ErrClosed) {
		return
	}
	if err != nil {
		e.abort(fmt.Errorf("write the journal: %w", err))
	} else if e.left--; e.left == 0 {
		e.writing = false
		e.then()
	}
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

// land waits for the letters in flight, and ends the flight.
func (f *flight) land(ctx context.Context) (Result, error) {
	landed := make(chan struct{})
	f.mu.Lock()
	if f.flying == 0 {
		close(landed)
	} else {
		f.landed = landed
	}
	f.mu.Unlock()
	var late <-chan time.Time
	for ending, waiting := ctx.Done(), true; waiting; {
		select {
		case <-ending:
			ending, late = nil, time.After(grace)
			continue
		case <-landed:
		case <-f.broken:
		case <-late:
		}
		waiting = false
	}
	f.copies.Close() // first, as its receipts write entries
	f.entries.Close()

	f.mu.Lock()
	defer f.mu.Unlock()
	f.stall.Stop()
	if f.result.Unsure = f.flying; f.flying > 0 {
		f.fail(errors.Join(fmt.Errorf("%d letters were still under way", f.flying), context.Cause(ctx), f.passing))
	}
	return f.result, f.trouble
}
