package kafka

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	kafkago "github.com/segmentio/kafka-go"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/pace"
	"github.com/mulligan/mulligan/internal/recordbatch"
)

const (
	// How long the broker may hold each of a leader's two fetches.
	tailWait    = 500 * time.Millisecond
	catchUpWait = 20 * time.Millisecond

	// quietAnswer is how long a fetch stays open with no messages.
	quietAnswer = 2 * time.Second

	// checksumTries is how often a bad CRC is blamed on the network.
	checksumTries = 3

	// maxRepairs bounds the connections that looking up offsets takes.
	maxRepairs = 4
)

// fetcher turns the open fetches of claims into requests to their leaders.
//
// Each leader has two requests at most. One is a long poll for the partitions
// that are read to their end. The other serves those that are behind, and those
// that ask while the long poll is out, so that an idle partition never makes a
// busy one wait.
type fetcher struct {
	*session
	reads   []read // by claim
	repairs chan struct{}

	mu      sync.Mutex
	leaders map[string]*leaderQueue
	stopped bool
}

// read is a claim's fetch state. One goroutine has it at a time.
type read struct {
	claim    int
	offset   int64 // as asked, or where a repair has put it
	maxBytes int
	deliver  func(broker.Batch)
	asked    time.Time

	end       int64   // as the leader last told; -1 before that
	largest   int     // batch of the last response
	expansion float64 // bytes retained for each byte fetched
	failures  int     // in a row
	badCRCs   int
	owed      bool // an answer, even with no messages
}

func (r *read) behind() bool { return r.offset < r.end || r.end < 0 || r.owed }

type leaderQueue struct {
	addr          string
	waiting       []*read
	polling       bool // the long poll is out
	borrowed      bool // the other request is out with reads that belong in the long poll
	idle          bool // the last long poll waited long
	tail, catchUp sync.Cond
}

func newFetcher(s *session) *fetcher {
	f := &fetcher{session: s, reads: make([]read, len(s.claims)), repairs: make(chan struct{}, maxRepairs), leaders: make(map[string]*leaderQueue)}
	for i := range f.reads {
		f.reads[i] = read{claim: i, end: -1, expansion: 1}
	}
	return f
}

func (f *fetcher) ask(claim int, offset int64, maxBytes int, deliver func(broker.Batch)) {
	r := &f.reads[claim]
	r.offset, r.maxBytes, r.deliver = offset, maxBytes, deliver
	r.owed, r.asked = maxBytes == 0, time.Now()
	if offset == broker.NoOffset {
		f.repair(r, nil)
		return
	}
	f.enqueue(r)
}

func (f *fetcher) enqueue(r *read) {
	c := f.claims[r.claim]
	leader, err := f.cluster.leader(c.Topic, c.Partition)
	if err != nil {
		f.repair(r, err)
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.stopped {
		return
	}
	q := f.leaders[leader]
	if q == nil {
		q = &leaderQueue{addr: leader}
		q.tail.L, q.catchUp.L = &f.mu, &f.mu
		f.leaders[leader] = q
		f.tasks.Go(func() { f.serve(q, true) })
		f.tasks.Go(func() { f.serve(q, false) })
	}
	q.waiting = append(q.waiting, r)
	if r.behind() || q.polling {
		q.catchUp.Signal()
	} else {
		q.tail.Signal()
	}
}

func (f *fetcher) serve(q *leaderQueue, tail bool) {
	var reads []*read
	for {
		if reads = f.take(q, tail, reads[:0]); len(reads) == 0 {
			return
		}
		wait, answered := catchUpWait, func() {}
		if tail {
			sent := time.Now()
			wait, answered = tailWait, func() {
				f.mu.Lock()
				defer f.mu.Unlock()
				q.polling, q.idle = false, time.Since(sent) > tailWait/2
			}
		}
		f.fetch(q.addr, reads, wait, answered)
	}
}

// take waits for reads that one of a leader's two requests should carry. It
// returns none when the session is over.
func (f *fetcher) take(q *leaderQueue, tail bool, reads []*read) []*read {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !tail && q.borrowed {
		q.borrowed = false
		q.tail.Signal()
	}
	for f.live.Err() == nil {
		if tail && q.idle && q.borrowed {
			q.tail.Wait() // or they would never rejoin, and be polled 50 times a second
			continue
		}
		q.waiting = slices.DeleteFunc(q.waiting, func(r *read) bool {
			mine := r.behind() != tail || !tail && q.polling
			if mine {
				reads, q.borrowed = append(reads, r), q.borrowed || !tail && !r.behind()
			}
			return mine
		})
		switch {
		case len(reads) > 0:
			q.polling = q.polling || tail
			return reads
		case tail:
			q.tail.Wait()
		default:
			q.catchUp.Wait()
		}
	}
	return nil
}

func (f *fetcher) stop() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.stopped = true
	for _, q := range f.leaders {
		q.tail.Signal()
		q.catchUp.Signal()
	}
}

// repair gets a read going that failed with cause, or has no offset yet. It
// works aside, so that the leader's other partitions do not wait.
func (f *fetcher) repair(r *read, cause error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.stopped || f.live.Err() != nil {
		return
	}
	f.tasks.Go(func() {
		for {
			if cause = f.mend(r, cause); cause == nil {
				f.enqueue(r)
				return
			}
			if f.live.Err() != nil {
				return
			}
		}
	})
}

// mend makes one try at removing cause, and returns what is still in the way.
func (f *fetcher) mend(r *read, cause error) error {
	c := f.claims[r.claim]
	outOfRange := hasCode(cause, kafkago.OffsetOutOfRange)
	if errors.Is(cause, recordbatch.ErrChecksum) {
		if r.badCRCs++; r.badCRCs >= checksumTries {
			cause = finalError{cause}
		}
	}
	failed := time.Now()
	if cause != nil && !outOfRange {
		cause = fmt.Errorf("read %s/%d: %w", c.Topic, c.Partition, cause)
		if !passing(cause) {
			f.fail(cause)
			return cause
		}
		// The first failure is most often a leader that has moved.
		if r.failures++; r.failures > 1 {
			f.notify(broker.Unavailable, c.Topic, cause)
		}
		pace.Sleep(f.live, pace.Delay(r.failures))
	}
	select {
	case f.repairs <- struct{}{}:
		defer func() { <-f.repairs }()
	case <-f.live.Done():
		return f.live.Err()
	}

	var offset int64
	var err error
	switch {
	case outOfRange:
		offset, err = f.resume(r.claim, r.offset)
	case cause == nil:
		offset, err = f.startOf(c)
	default:
		if err = f.cluster.refreshAfter(f.live, c.Topic, failed); err != nil {
			return err
		}
		if f.cluster.topic(c.Topic).missing() && r.end >= 0 {
			f.deleted(c.Topic)
		}
		if r.offset != broker.NoOffset {
			return nil
		}
		offset, err = f.startOf(c)
	}
	if err == nil {
		r.offset, r.owed = offset, true
	}
	return err
}
