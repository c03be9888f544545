package trial

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// ErrBad is the failure of a bad message.
var ErrBad = errors.New("the order was refused")

// A Peer consumes until ctx ends, then commits and returns.
type Peer func(ctx context.Context, t *Trial) error

// Trial counts a peer's work, and times it.
type Trial struct {
	Spec

	// Called is closed once the handler has had its last call.
	Called chan struct{}

	start   sync.Once
	started chan struct{}
	began   reading

	due  []counter // calls to come: of good messages by partition, then of all bad ones
	open atomic.Int64

	unconfirmed atomic.Int64
	confirmed   chan struct{}

	mu     sync.Mutex
	delays []time.Duration
}

// counter has a cache line to itself, so that counting does not slow a peer.
type counter struct {
	atomic.Int64
	_ [120]byte
}

// Handle is the handler. attempt counts from 1, and matters only under
// RetryTopic and RetryOnce.
func (t *Trial) Handle(partition int, value []byte, attempt int) error {
	t.start.Do(t.begin)
	if t.Sleep > 0 {
		time.Sleep(t.Sleep)
	}
	if lotOf(value) < t.FailPercent {
		return t.handleBad(attempt)
	}
	if t.Live > 0 {
		t.noteDelay(value)
	}
	t.count(partition)
	return nil
}

func (t *Trial) handleBad(attempt int) error {
	if t.Policy == Stuck && time.Since(t.began.at) < t.Live {
		return ErrBad
	}
	t.count(t.Partitions)
	if t.Policy == Stuck || attempt > 1 && (t.Policy == RetryOnce || t.Policy == RetryTopic) {
		return nil
	}
	return ErrBad
}

func (t *Trial) count(i int) {
	if t.due[i].Add(-1) == 0 && t.open.Add(-1) == 0 {
		close(t.Called)
	}
}

func (t *Trial) noteDelay(value []byte) {
	delay := time.Since(sentAt(value))
	t.mu.Lock()
	defer t.mu.Unlock()
	t.delays = append(t.delays, delay)
}

// Confirm notes that the broker has confirmed all writes for n dead letters.
func (t *Trial) Confirm(n int64) {
	if t.unconfirmed.Add(-n) == 0 {
		close(t.confirmed)
	}
}

func (t *Trial) begin() {
	t.began = read()
	close(t.started)
}

func newTrial(s Spec) *Trial {
	t := &Trial{
		Spec: s, due: make([]counter, s.Partitions+1),
		Called: make(chan struct{}), started: make(chan struct{}), confirmed: make(chan struct{}),
	}
	for i, n := range append(slices.Clone(s.Good), s.Bad*s.CallsIfBad()) {
		if n > 0 {
			t.due[i].Store(n)
			t.open.Add(1)
		}
	}
	if s.Moves() && s.Bad > 0 {
		t.unconfirmed.Store(s.Bad)
	} else {
		close(t.confirmed)
	}
	if s.Live > 0 {
		t.delays = make([]time.Duration, 0, s.Messages())
	}
	return t
}

// Run times peer from its first delivery until its last call has returned and
// its last dead letter is confirmed. A pilot leaves the peer running.
func Run(s Spec, peer Peer) (Result, error) {
	t := newTrial(s)
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	returned, measured := make(chan error, 1), make(chan Result, 1)
	go func() { returned <- peer(ctx, t) }()
	go func() { measured <- t.measure() }()

	var result Result
	select {
	case err := <-returned:
		return Result{}, errors.Join(errors.New("the peer returned early"), err)
	case result = <-measured:
	}
	if s.Pilot > 0 {
		return result, nil
	}
	cancel()
	if err := <-returned; err != nil {
		return Result{}, err
	}
	if extra := -t.callsDue(); extra != 0 {
		return Result{}, fmt.Errorf("the handler had %d calls too many", extra)
	}
	return result, nil
}

func (t *Trial) callsDue() (n int64) {
	for i := range t.due {
		n += t.due[i].Load()
	}
	return n
}

func (t *Trial) measure() Result {
	<-t.started
	var cut <-chan time.Time
	if t.Pilot > 0 {
		cut = time.After(t.Pilot)
	}
	select {
	case <-t.Called:
		<-t.confirmed
	case <-cut:
		calls := t.Messages() + t.Bad*(t.CallsIfBad()-1)
		return t.began.until(read(), t.Messages()*(calls-t.callsDue())/calls)
	}

	began := t.began
	if t.Idle > 0 {
		time.Sleep(t.Idle * 3 / 5) // for the last commit
		began = read()
		time.Sleep(t.Idle)
	}
	result := began.until(read(), t.Messages())
	if warm := t.delays[len(t.delays)/5:]; len(warm) > 0 {
		slices.Sort(warm)
		result.P99 = warm[len(warm)*99/100]
	}
	return result
}

// reading is what the process has used up to one moment.
type reading struct {
	at             time.Time
	cpu            time.Duration
	allocs, memory uint64
}

func read() reading {
	at := time.Now()
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // fails only on bad arguments
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return reading{at, time.Duration(usage.Utime.Nano() + usage.Stime.Nano()), stats.Mallocs, stats.Sys}
}

func (r reading) until(end reading, messages int64) Result {
	return Result{Messages: messages, Elapsed: end.at.Sub(r.at), CPU: end.cpu - r.cpu, Allocs: end.allocs - r.allocs, Memory: end.memory}
}
