// Package workers runs jobs on a bounded number of long-lived goroutines.
package workers

import (
	"sync"
	"time"
)

// Job is work that can be submitted again and again.
type Job interface{ Run() }

// Pool runs jobs in the order they were submitted. It starts a goroutine only
// when none is idle, and survives a job that calls runtime.Goexit.
type Pool struct {
	limit int

	mu     sync.Mutex
	work   sync.Cond
	exited sync.Cond
	jobs   []Job
	next   int // index of the first job that no worker has taken
	alive  int
	idle   int // waiting, and not yet signalled
	closed bool
}

// New returns a pool that runs at most limit jobs at once.
func New(limit int) *Pool {
	p := &Pool{limit: limit}
	p.work.L, p.exited.L = &p.mu, &p.mu
	return p
}

// Submit queues job. It never blocks.
func (p *Pool) Submit(job Job) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return
	}
	if p.next > len(p.jobs)/2 {
		left := copy(p.jobs, p.jobs[p.next:])
		clear(p.jobs[left:])
		p.jobs, p.next = p.jobs[:left], 0
	}
	p.jobs = append(p.jobs, job)
	if p.idle > 0 {
		p.idle--
		p.work.Signal()
	} else if p.alive < p.limit {
		p.alive++
		go p.serve()
	}
}

func (p *Pool) serve() {
	done := false
	defer func() {
		if !done {
			go p.serve()
		}
	}()
	for job := p.take(); job != nil; job = p.take() {
		job.Run()
	}
	done = true
}

func (p *Pool) take() Job {
	p.mu.Lock()
	defer p.mu.Unlock()
	for !p.closed {
		if p.next < len(p.jobs) {
			job := p.jobs[p.next]
			p.jobs[p.next] = nil
			p.next++
			return job
		}
		p.idle++
		p.work.Wait()
	}
	p.alive--
	p.exited.Broadcast()
	return nil
}

// Close drops the queued jobs, and waits until all workers have ended but for
// the given number, which are known to be stuck.
func (p *Pool) Close(stuck int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	p.work.Broadcast()
	for p.alive > stuck {
		p.exited.Wait()
	}
}

// Turn tells a job that loops when to make way for the others. It reads the
// clock seldom, as that costs about as much as a fast step. The zero value is
// ready.
type Turn struct {
	steps      int
	start      time.Time
	extensions int
	over       bool
}

const (
	turnTime      = time.Millisecond
	maxExtensions = 8
	slowTurn      = 50 * time.Millisecond
	turnSteps     = 16384 // ends a turn where the clock stands still, as in a synctest bubble
)

// Over counts a step that is about to begin, and reports whether the turn has
// lasted long enough.
func (t *Turn) Over() bool {
	t.steps++
	return (t.over || t.steps <= 4 || t.steps%16 == 0) && t.check()
}

func (t *Turn) check() bool {
	switch {
	case t.steps == 1:
		t.start = time.Now()
		return false
	case t.over:
		return true
	}
	t.over = t.steps >= turnSteps || time.Since(t.start) >= turnTime
	return t.over
}

// Extend starts a turn that is over again, unless it was slow or has been
// extended a few times.
func (t *Turn) Extend() bool {
	now := time.Now()
	if t.extensions == maxExtensions || now.Sub(t.start) >= slowTurn {
		return false
	}
	*t = Turn{steps: 1, start: now, extensions: t.extensions + 1}
	return true
}
