package kafka

import (
	"slices"
	"sync"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/pace"
)

const (
	// How long the broker may hold a long poll, and any other fetch.
	tailWait    = 500 * time.Millisecond
	catchUpWait = 20 * time.Millisecond

	rejoinWait = 2 * time.Millisecond

	// quietAnswer is how long a fetch stays open with no messages.
	quietAnswer = 2 * time.Second
)

// fetcher turns the open fetches of claims into requests to their leaders.
// Each leader has one request for each role, so that an idle partition never
// makes a busy one wait.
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
	deliver  func(broker.Fetched)
	asked    time.Time

	end       int64   // as the leader last told; -1 before that
	largest   int     // batch of the last response, or a guess at one that did not fit
	expansion float64 // bytes retained for each byte fetched
	failures  int     // in a row
	badCRCs   int
	owed      bool // an answer, even with no messages
}

func (r *read) behind() bool { return r.offset < r.end || r.end < 0 || r.owed }

type leaderQueue struct {
	addr     string
	waiting  []*read
	polling  bool // the long poll is out
	borrowed bool // the catch-up request is out with reads that belong in the long poll
	idle     bool // the last long poll waited long
	wake     [roles]sync.Cond
}

// role is the job of one of a leader's requests.
type role int

const (
	tail    role = iota // a long poll for the partitions that are read to their end
	catchUp             // those that are behind, and those that ask while the long poll is out
	overlap             // more that are behind, so that the broker works while we read
	roles
)

func (q *leaderQueue) takes(as role, r *read) bool {
	return r.behind() != (as == tail) || as == catchUp && q.polling
}

func (q *leaderQueue) wakeAll() {
	for as := range roles {
		q.wake[as].Signal()
	}
}

func newFetcher(s *session) *fetcher {
	f := &fetcher{session: s, reads: make([]read, len(s.claims)), repairs: make(chan struct{}, maxRepairs), leaders: make(map[string]*leaderQueue)}
	for i := range f.reads {
		f.reads[i] = read{claim: i, end: -1, expansion: 1}
	}
	return f
}

func (f *fetcher) ask(claim int, offset int64, maxBytes int, deliver func(broker.Fetched)) {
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
		f.leaders[leader] = q
		for as := range roles {
			q.wake[as].L = &f.mu
			f.tasks.Go(func() { f.serve(q, as) })
		}
	}
	q.waiting = append(q.waiting, r)
	for as := range roles {
		if q.takes(as, r) {
			q.wake[as].Signal()
		}
	}
}

func (f *fetcher) serve(q *leaderQueue, as role) {
	var reads []*read
	for {
		if reads = f.take(q, as, reads[:0]); len(reads) == 0 {
			return
		}
		wait, answered := catchUpWait, func() {}
		if as == tail {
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

// take waits for reads that a request should carry. It returns none when the
// session is over.
func (f *fetcher) take(q *leaderQueue, as role, reads []*read) []*read {
	f.mu.Lock()
	defer f.mu.Unlock()
	if as == catchUp && q.borrowed {
		q.borrowed = false
		q.wake[tail].Signal()
	}
	for ; f.live.Err() == nil; q.wake[as].Wait() {
		if as == tail && q.idle && q.borrowed {
			continue // or they would never rejoin, and be polled 50 times a second
		}
		if as == catchUp && len(q.waiting) > 0 && !slices.ContainsFunc(q.waiting, (*read).behind) {
			// A busy long poll is back in a moment, and one request is cheaper than two.
			f.mu.Unlock()
			pace.Sleep(f.live, rejoinWait)
			f.mu.Lock()
			if f.live.Err() != nil {
				break
			}
		}
		q.waiting = slices.DeleteFunc(q.waiting, func(r *read) bool {
			mine := q.takes(as, r)
			if mine {
				reads, q.borrowed = append(reads, r), q.borrowed || as == catchUp && !r.behind()
			}
			return mine
		})
		if len(reads) > 0 {
			q.polling = q.polling || as == tail
			return reads
		}
	}
	return nil
}

func (f *fetcher) stop() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.stopped = true
	for _, q := range f.leaders {
		q.wakeAll()
	}
}
