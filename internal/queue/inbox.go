package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/mulligan/mulligan/broker"
)

// Inbox holds the deliveries of one connection until they are acknowledged. Its
// tags die with it, so none is ever used on a later connection.
type Inbox[Tag any] struct {
	claims    []broker.Claim
	inOrder   bool
	maxWindow int
	link      Link[Tag]
	opened    time.Time

	linked context.Context // until the connection is lost or closed
	unlink context.CancelCauseFunc
	live   context.Context // until the member must stop; nil before it joins
	tasks  sync.WaitGroup

	toDeliver, toAck chan struct{}
	toFlush          chan chan<- struct{}

	mu    sync.Mutex
	trays []tray[Tag] // by claim
}

// tray is the deliveries of one claim.
type tray[Tag any] struct {
	items []*item[Tag] // by offset, from the first that is not acknowledged
	fresh []*item[Tag] // settled since the last acknowledgement
	holes int          // items that are acknowledged
	next  int64

	window      int
	waitsForAll bool
	roundStart  int64 // the last offset that arrived with nothing unacknowledged before it
	paused      bool  // the link is not reading

	fetch    *fetch
	answered bool // lately, so that a fetch may wait for messages
}

type item[Tag any] struct {
	message        broker.Message
	offset         int64
	tag            Tag
	settled, acked bool
}

func newInbox[Tag any](claims []broker.Claim, p Protocol[Tag]) *Inbox[Tag] {
	in := &Inbox[Tag]{claims: claims, inOrder: p.InOrder, maxWindow: p.MaxWindow, trays: make([]tray[Tag], len(claims))}
	for i := range claims {
		in.trays[i].window, in.trays[i].waitsForAll = p.Window, p.WaitsForAll
	}
	in.toDeliver, in.toAck, in.toFlush = make(chan struct{}, 1), make(chan struct{}, 1), make(chan chan<- struct{})
	in.linked, in.unlink = context.WithCancelCause(context.Background())
	return in
}

func wake(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Claims returns what the link is to subscribe to.
func (in *Inbox[Tag]) Claims() []broker.Claim { return in.claims }

// Context ends when the connection is lost or closed.
func (in *Inbox[Tag]) Context() context.Context { return in.linked }

// Fail says that the connection is lost. Unless err is [Final], another follows.
func (in *Inbox[Tag]) Fail(err error) { in.unlink(err) }

// Push adds a delivery, in the order of its claim's arrivals. It does not block,
// so only the broker's window bounds what is held.
func (in *Inbox[Tag]) Push(claim int, m broker.Message, tag Tag) {
	in.push(claim, &item[Tag]{message: m, tag: tag})
}

// PushSettled adds a delivery that is not for the consumer, to be acknowledged in its turn.
// The protocol must be InOrder.
func (in *Inbox[Tag]) PushSettled(claim int, tag Tag) {
	in.push(claim, &item[Tag]{tag: tag, settled: true})
	wake(in.toAck)
}

func (in *Inbox[Tag]) push(claim int, it *item[Tag]) {
	in.mu.Lock()
	t := &in.trays[claim]
	if len(t.items) == 0 {
		t.roundStart = t.next
	}
	it.offset, it.message.Offset, it.message.Partition = t.next, t.next, broker.NoPartition
	t.items, t.next = append(t.items, it), t.next+1
	if t.window < in.maxWindow && t.unacked() > t.window {
		t.window, t.waitsForAll = in.maxWindow, false
	}
	awaited := t.fetch != nil
	in.mu.Unlock()
	if awaited {
		wake(in.toDeliver)
	}
}

// SetPaused says whether the link has stopped reading a claim until more of it is
// acknowledged.
func (in *Inbox[Tag]) SetPaused(claim int, paused bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.trays[claim].paused = paused
}

// WindowState implements [broker.Windowed].
func (in *Inbox[Tag]) WindowState(claim int) broker.WindowState {
	in.mu.Lock()
	defer in.mu.Unlock()
	t := &in.trays[claim]
	window, unacked := t.window, t.unacked()
	switch {
	case unacked == 0:
	// A broker takes a moment to fill the places that acknowledgements have freed.
	case t.paused, window > 0 && unacked >= window-window/10:
		return broker.WindowFull
	case t.waitsForAll && t.next-t.roundStart >= int64(window):
		return broker.WindowFull
	case t.waitsForAll:
		return broker.WindowClosed
	}
	return broker.WindowOpen
}

// Exhausted implements [broker.Windowed].
func (in *Inbox[Tag]) Exhausted(claim int, offset int64) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	t := &in.trays[claim]
	if offset < t.next {
		return false
	}
	// Those that are about to be acknowledged do not count.
	staying := t.unacked() - len(t.fresh)
	for i := 0; in.inOrder && i < len(t.items) && t.items[i].settled; i++ {
		staying--
	}
	return staying > 0 && (t.paused || t.waitsForAll || t.window > 0 && staying >= t.window)
}

func (t *tray[Tag]) unacked() int { return len(t.items) - t.holes }

// from returns the items from offset on.
func (t *tray[Tag]) from(offset int64) []*item[Tag] {
	// Unless some were swept out, it stands at a known distance from the end.
	i := len(t.items) - int(t.next-offset)
	if i < 0 || i >= len(t.items) || t.items[i].offset != offset {
		i, _ = slices.BinarySearchFunc(t.items, offset, func(it *item[Tag], offset int64) int { return cmp.Compare(it.offset, offset) })
	}
	return t.items[i:]
}

func (in *Inbox[Tag]) open(link Link[Tag], ackGap time.Duration) {
	in.link, in.opened = link, time.Now()
	in.tasks.Go(func() { in.keepAcking(ackGap) })
}

// join starts a session, which ends with ctx or with the connection.
func (in *Inbox[Tag]) join(ctx context.Context, system string) {
	live, stop := context.WithCancelCause(ctx)
	in.live = live
	in.tasks.Go(func() {
		in.keepDelivering()
		why := context.Cause(in.linked)
		if why == nil || passing(why) {
			why = broker.ErrRevoked
		}
		stop(fmt.Errorf("%s: %w", system, why))
	})
}

// close sends the acknowledgements that are due, if it can, and hangs up.
func (in *Inbox[Tag]) close(ctx context.Context) error {
	lost := in.linked.Err() != nil
	err := in.flush(ctx)
	in.unlink(broker.ErrRevoked)
	closeErr := in.link.Close(ctx)
	in.tasks.Wait()
	if lost || errors.Is(err, broker.ErrRevoked) {
		return nil
	}
	return cmp.Or(err, closeErr)
}
