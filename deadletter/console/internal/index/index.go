// Package index keeps a small row in memory for each dead letter, so that a page
// can count, chart and list a topic without reading it again.
//
// An index reads only when it is looked at, and then only what is new.
package index

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mulligan/mulligan/deadletter"
)

const (
	fresh    = time.Second            // looks within it share a round of reading
	patience = 400 * time.Millisecond // of a look, with a round
	abandon  = 15 * time.Second       // with no look for this long, a round stops where it is
	forget   = 10 * time.Minute       // and the rows are let go
)

// Config says what an index holds.
type Config struct {
	Topic *deadletter.Topic
	Show  func(*deadletter.Letter) *deadletter.Letter // gives the letter that the rows, Keep and Name see
	Keep  func(*deadletter.Letter) bool               // nil keeps all
	Name  func(*deadletter.Letter) Name               // is asked about the first letter of a cause
	Turns chan struct{}                               // bounds the indexes that scan at once; may be nil
}

// Index is safe for concurrent use.
type Index struct {
	cfg    Config
	ctx    context.Context
	cancel context.CancelFunc
	rounds sync.WaitGroup

	mu      sync.Mutex
	held    table
	status  Status
	journal *deadletter.Journal
	looked  time.Time
	began   time.Time     // the last round
	stale   bool          // the next look must begin a round
	round   chan struct{} // closed when the round ends; nil if there is none
	idle    *time.Timer
}

// Status is how far an index has got.
type Status struct {
	Reading     bool  // there is much that it has yet to read
	Done, Total int64 // offsets of that
	Err         error // of the last round

	// Version changes with anything that a snapshot tells, and no two indexes
	// share one.
	Version uint64
}

var versions atomic.Uint64

// New does no I/O, and starts nothing.
func New(cfg Config) *Index {
	x := &Index{cfg: cfg}
	x.ctx, x.cancel = context.WithCancel(context.Background())
	x.reset()
	return x
}

// reset needs mu.
func (x *Index) reset() {
	x.held, x.journal = table{}, new(deadletter.Journal)
	x.status = Status{Reading: true, Version: versions.Add(1)}
}

// Look brings the index up to date, and returns what it holds. If that takes
// more than a moment it returns what there is, and the reading goes on.
func (x *Index) Look(ctx context.Context) *Snapshot {
	if round, began := x.begin(); round != nil {
		select {
		case <-round:
		case <-ctx.Done():
		case <-time.After(time.Until(began.Add(patience))):
		}
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	return &Snapshot{Status: x.status, Journal: x.journal, chunks: slices.Clone(x.held.chunks), sources: x.held.sources}
}

func (x *Index) begin() (round <-chan struct{}, began time.Time) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.ctx.Err() != nil {
		return nil, began
	}
	if x.looked = time.Now(); x.idle == nil {
		x.idle = time.AfterFunc(forget, x.letGo)
	}
	x.idle.Reset(forget)
	if x.round == nil && (x.stale || time.Since(x.began) >= fresh) {
		x.round, x.began, x.stale = make(chan struct{}), time.Now(), false
		x.rounds.Go(func() { x.end(x.read()) })
	}
	return x.round, x.began
}

func (x *Index) letGo() {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.round == nil {
		x.reset()
	}
}

// Name returns a cause's name. Among very many causes a rare one has none.
func (x *Index) Name(id deadletter.CauseID) (name Name, ok bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if c := x.held.names[id]; c != nil {
		return c.Name, true
	}
	return name, false
}

// Expire makes the next look read, however recent the last one was.
func (x *Index) Expire() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.stale = true
}

// Close returns once nothing is reading.
func (x *Index) Close() {
	x.mu.Lock()
	if x.cancel(); x.idle != nil {
		x.idle.Stop()
	}
	x.mu.Unlock()
	x.rounds.Wait()
}
