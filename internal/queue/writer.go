package queue

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/pace"
)

// Publisher is a connection that writes to one topic. One goroutine uses it.
type Publisher interface {
	// Publish sends the messages in order, waits for the broker's answers or the end
	// of ctx, and puts each outcome in errs, which is all nil and of the same
	// length. Nil means confirmed. An outcome that is unknown is a passing error,
	// after which the publisher is closed. One that is [Final], or matches
	// [broker.ErrTooLarge], must be the fault of that message or of the topic.
	Publish(ctx context.Context, messages []broker.Message, errs []error)

	// Close frees everything, and does not wait for a broker that is silent.
	Close()
}

// ResendWatcher is a [broker.Receipt] that is told when its message is to be sent again,
// and so may be stored twice.
type ResendWatcher interface{ Resending() }

// Dial returns a publisher for a topic. ctx bounds only the call.
type Dial func(ctx context.Context, topic string) (Publisher, error)

const (
	maxRound      = 1024
	maxRoundBytes = 4 << 20

	// safeSize is a message that any broker is likely to take.
	safeSize = 4 << 10
)

// writer has a line for each topic, so that one in trouble holds up no other.
type writer struct {
	system string
	dial   Dial
	notify func(broker.Notice)
	open   context.Context
	cancel context.CancelFunc
	tasks  sync.WaitGroup

	mu    sync.Mutex
	lines map[string]*line
}

// line writes to one topic in rounds, and settles each before the next.
type line struct {
	*writer
	topic string

	// Guarded by the writer's mutex.
	queued   []write
	flushing bool

	// Owned by the flushing goroutine.
	publisher Publisher
	failures  int // in a row
	proven    int // the largest size that the broker has taken
}

type write struct {
	message broker.Message
	receipt broker.Receipt
}

// NewWriter returns the writer of a broker that has this system and dial.
func NewWriter(system string, dial Dial, notify func(broker.Notice)) broker.Writer {
	open, cancel := context.WithCancel(context.Background())
	return &writer{system: system, dial: dial, notify: notify, open: open, cancel: cancel, lines: make(map[string]*line)}
}

func (w *writer) Write(m broker.Message, r broker.Receipt) {
	m = m.Clone()
	w.mu.Lock()
	defer w.mu.Unlock()
	l := w.lines[m.Topic]
	if l == nil {
		l = &line{writer: w, topic: m.Topic, proven: safeSize}
		w.lines[m.Topic] = l
	}
	if l.queued = append(l.queued, write{m, r}); !l.flushing {
		l.flushing = true
		w.tasks.Go(l.flush)
	}
}

func (w *writer) Close() {
	w.cancel()
	w.tasks.Wait()
	for _, l := range w.lines {
		l.hangUp()
	}
}

func (l *line) hangUp() {
	if l.publisher != nil {
		l.publisher.Close()
		l.publisher = nil
	}
}

func (l *line) flush() {
	for {
		l.mu.Lock()
		left := l.queued
		l.queued, l.flushing = nil, len(left) > 0
		l.mu.Unlock()
		if len(left) == 0 {
			return
		}
		for len(left) > 0 {
			n := l.roundOf(left)
			again := l.send(left[:n])
			// What must be sent again keeps its place.
			copy(left[n-again:n], left[:again])
			clear(left[:n-again])
			left = left[n-again:]
		}
	}
}

// roundOf returns how many of writes go together. A message goes alone if it may
// be what the broker minds, because a broker may answer that by hanging up.
func (l *line) roundOf(writes []write) int {
	n, bytes := 0, 0
	for n < min(len(writes), maxRound) && bytes < maxRoundBytes && l.failures == 0 && writes[n].message.Size() <= l.proven {
		n, bytes = n+1, bytes+writes[n].message.Size()
	}
	return max(n, 1)
}

// send makes one try. It moves the writes that need another to the front of
// round, and returns how many they are.
func (l *line) send(round []write) (again int) {
	var trouble error
	for i, err := range l.publish(round) {
		w := round[i]
		if err != nil {
			err = fmt.Errorf("%s: write to %q: %w", l.system, l.topic, err)
		}
		switch {
		case err == nil:
			l.proven = max(l.proven, w.message.Size())
		case errors.Is(err, broker.ErrTooLarge):
			if smaller, ok := w.receipt.Shrink(w.message); ok {
				round[again], again = write{smaller, w.receipt}, again+1
				continue
			}
		case !passing(err):
		case l.open.Err() != nil:
			err = fmt.Errorf("%s: the writer was %w before the broker confirmed the message", l.system, broker.ErrClosed)
		default:
			if watcher, ok := w.receipt.(ResendWatcher); ok {
				watcher.Resending()
			}
			round[again], again, trouble = w, again+1, err
			continue
		}
		w.receipt.Done(err)
	}
	if trouble == nil {
		l.failures = 0
		return again
	}
	l.hangUp()
	// The first failure is most often a connection that ended while it was idle.
	if l.failures++; l.failures > 1 {
		if l.notify != nil {
			l.notify(broker.Notice{Kind: broker.WriteFailed, Topic: l.topic, Err: trouble})
		}
		pace.Sleep(l.open, pace.Delay(l.failures-1))
	}
	return again
}

func (l *line) publish(round []write) []error {
	errs, messages := make([]error, len(round)), make([]broker.Message, len(round))
	err := l.open.Err()
	if err == nil && l.publisher == nil {
		var p Publisher
		if p, err = l.dial(l.open, l.topic); err == nil {
			l.publisher = p
		}
	}
	for i := range round {
		errs[i], messages[i] = err, round[i].message
	}
	if err == nil {
		l.publisher.Publish(l.open, messages, errs)
	}
	return errs
}
