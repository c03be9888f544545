package deadletter

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/pace"
)

// Each process measures these on its own clock. No time that another wrote is used.
const (
	// renewAfter is how long a holder goes without writing to the journal.
	renewAfter = 2 * time.Second

	// A holder stops leaseLife after it began the last write that was confirmed.
	// Another run takes over once it has seen no new record for takeOverAfter.
	leaseLife     = 20 * time.Second
	takeOverAfter = 30 * time.Second

	leasePoll   = 250 * time.Millisecond
	releaseWait = 5 * time.Second
)

var errLeaseExpired = fmt.Errorf("this run could not write to the journal for %v, so it lost its lease and stopped", leaseLife)

// lease is one run's right to act on a topic. It writes all that run's records to
// the journal, and each that is confirmed renews it.
type lease struct {
	topic  *Topic
	entry  Entry
	run    string
	epoch  int64
	writer broker.Writer

	// held ends, with the reason, once the run may send no more copies.
	held context.Context
	lose context.CancelCauseFunc

	mu       sync.Mutex
	renewed  time.Time
	expiry   *time.Timer
	renewal  *time.Timer // nil until the claim has won
	earlier  bounds
	writeErr error // the last passing failure
	closed   bool
}

// acquire returns the topic's lease, and the journal with all that earlier runs did.
func (t *Topic) acquire(ctx context.Context, entry Entry, onWait func(Holder)) (*lease, *Journal, error) {
	for {
		j, err := t.awaitLease(ctx, onWait)
		if err != nil {
			return nil, nil, err
		}
		held, err := t.Spans(ctx)
		if err != nil {
			return nil, nil, err
		}
		l := newLease(t, entry, j.lease.epoch+1)
		l.learn(j, held)
		j, won, err := l.claim(ctx)
		if won {
			l.learn(j, held)
			return l, j, nil
		}
		if l.release(); err != nil {
			return nil, nil, err
		}
	}
}

// awaitLease returns the journal once its lease is free or its holder is silent for
// too long. A holder that writes meanwhile is alive, and that is a [BusyError].
func (t *Topic) awaitLease(ctx context.Context, onWait func(Holder)) (*Journal, error) {
	var first *leaseState
	for {
		asked := time.Now()
		j, err := t.Journal(ctx)
		if err != nil {
			return nil, err
		}
		holder, taken := j.lease.holder("")
		switch {
		case !taken || asked.Sub(j.lease.seen) >= takeOverAfter:
			return j, nil
		case first == nil:
			if first = &j.lease; onWait != nil {
				onWait(holder)
			}
		case j.lease.epoch != first.epoch || j.lease.records > first.records:
			return nil, &BusyError{holder}
		}
		if !pace.Sleep(ctx, leasePoll) {
			return nil, context.Cause(ctx)
		}
	}
}

func newLease(t *Topic, entry Entry, epoch int64) *lease {
	l := &lease{topic: t, entry: entry, run: rand.Text(), epoch: epoch, renewed: time.Now()}
	l.held, l.lose = context.WithCancelCause(context.Background())
	l.writer = t.log.NewWriter(func(n broker.Notice) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.writeErr = n.Err
	})
	l.expiry = time.AfterFunc(leaseLife, func() { _ = l.check() })
	return l
}

// learn notes which letters the journal has told of, for the records to come.
func (l *lease) learn(j *Journal, held []broker.Span) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.earlier.add(j.told.within(held)...)
	l.earlier.add(j.lost...)
}

// claim writes a claim, and reads the journal until it finds it there. So nothing
// is sent unless the journal can be written.
func (l *lease) claim(ctx context.Context) (_ *Journal, won bool, _ error) {
	ctx, stop := l.bind(ctx)
	defer stop(nil)
	select {
	case <-l.writeStep(claim):
	case <-ctx.Done():
	}
	for wait := time.Duration(0); l.check() == nil && pace.Sleep(ctx, wait); wait = leasePoll {
		j, err := l.topic.Journal(ctx)
		if err != nil {
			return nil, false, err
		}
		if decided, won := j.lease.outcome(l.run, l.epoch); decided {
			if won {
				l.startRenewing()
			}
			return j, won, nil
		}
	}
	<-ctx.Done()
	return nil, false, context.Cause(ctx)
}

// bind returns a context that also ends when the lease is lost.
func (l *lease) bind(ctx context.Context) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	context.AfterFunc(l.held, func() { cancel(context.Cause(l.held)) })
	return ctx, cancel
}

func (l *lease) startRenewing() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.renewal = time.AfterFunc(renewAfter, func() {
		if l.check() == nil {
			l.writeStep(renew)
		}
	})
}

// check returns why the lease is lost, or nil. A process that was frozen learns it
// here even before its timers fire.
func (l *lease) check() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.checkLocked()
}

func (l *lease) checkLocked() error {
	// The monotonic clock may stand still while the machine sleeps.
	if now := time.Now(); max(now.Sub(l.renewed), now.Round(0).Sub(l.renewed)) >= leaseLife {
		l.lose(errors.Join(errLeaseExpired, l.writeErr))
	}
	if l.held.Err() == nil {
		return nil
	}
	return context.Cause(l.held)
}

// checkSuccessor returns an error, and gives the lease up, if j shows that another
// run has taken it.
func (l *lease) checkSuccessor(j *Journal) error {
	successor, taken := j.lease.successor(l.epoch)
	if !taken {
		return nil
	}
	err := fmt.Errorf("%v has taken over from this run", successor)
	l.lose(err)
	return err
}

// writeStep returns a channel that is closed when the write has ended.
func (l *lease) writeStep(step leaseStep) <-chan struct{} {
	ended := make(chan struct{})
	l.write([]record{{Version: journalVersion, Entry: l.entry, Topic: l.topic.cfg.Topic, Lease: step}}, func(error) { close(ended) })
	return ended
}

// writeEntries notes in the journal that the run has acted on letters.
func (l *lease) writeEntries(closed, leftOpen []pick, done func(error)) {
	trial := l.entry
	trial.LeftOpen = true
	l.write(append(recordsOf(l.entry, l.topic.cfg.Topic, closed), recordsOf(trial, l.topic.cfg.Topic, leftOpen)...), done)
}

// write calls done from another goroutine, once the journal has all the records or
// has refused one. After the release it does nothing.
func (l *lease) write(records []record, done func(error)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return
	}
	receipt := &journalReceipt{lease: l, began: time.Now(), left: len(records), done: done}
	for _, r := range records {
		r.Run, r.Epoch, r.Time = l.run, l.epoch, receipt.began.UTC().Truncate(time.Millisecond)
		if r.Lease == claim || r.Lease == release {
			r.Earlier = l.earlier
		} else if r.Offsets != "" {
			spans, _ := r.spans()
			r.Earlier = l.earlier.of(r.Partition)
			l.earlier.add(r.bound(spans))
		}
		value, _ := json.Marshal(r) // no field of it can fail
		// One key keeps a topic's records in one partition, and so in order.
		l.writer.Write(broker.Message{Topic: l.topic.cfg.Journal, Key: []byte(r.Topic), Value: value}, receipt)
	}
}

// release lets the next run begin at once. If it is not confirmed, that run waits
// as after a crash.
func (l *lease) release() {
	ended := l.writeStep(release)
	l.mu.Lock()
	l.closed = true
	l.mu.Unlock()
	select {
	case <-ended:
	case <-time.After(releaseWait):
	}
	l.writer.Close()
	l.lose(broker.ErrClosed)
	if l.expiry.Stop(); l.renewal != nil {
		l.renewal.Stop()
	}
}

// journalReceipt follows the records of one write.
type journalReceipt struct {
	lease *lease
	began time.Time
	done  func(error)

	left int // these two are guarded by the lease's mutex
	err  error
}

func (*journalReceipt) Shrink(m broker.Message) (broker.Message, bool) { return m, false }

func (r *journalReceipt) Done(err error) {
	l := r.lease
	l.mu.Lock()
	if err != nil {
		r.err = fmt.Errorf("write the journal: %w", err)
		l.lose(r.err)
	} else if l.checkLocked() == nil && !r.began.Before(l.renewed) {
		l.renewed = r.began
		if l.expiry.Reset(leaseLife - time.Since(r.began)); l.renewal != nil {
			l.renewal.Reset(renewAfter)
		}
	}
	r.left--
	last, err := r.left == 0, r.err
	l.mu.Unlock()
	if last {
		r.done(err)
	}
}
