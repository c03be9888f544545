package console

import (
	"context"
	"crypto/rand"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/mulligan/mulligan/deadletter"
)

const (
	maxJobs  = 16
	planLife = 15 * time.Minute // the readers and warnings of an older plan may be wrong
)

type stage string

const (
	planning  stage = "planning"
	previewed stage = "previewed"
	running   stage = "running"
	finished  stage = "finished"
	cancelled stage = "cancelled"
	failed    stage = "failed"
)

// job is an action from its preview to its end. A copy is a view of one moment.
type job struct {
	ID      string
	Stage   stage
	Request deadletter.Request
	Query   query  // what it is about
	Back    string // the link to where it was asked for
	only    choice // narrows the request's filter; may be nil

	Plan        *deadletter.Plan
	Done, Total int64
	By          string            // who ran it; empty if nobody did
	WaitsFor    deadletter.Holder // the last run of another process that it waited for
	Err         error
	outcome

	cancel  context.CancelFunc
	settled chan struct{} // closed when the work of this stage ends
	expiry  *time.Timer
}

// jobs holds the recent jobs, of which at most one runs.
type jobs struct {
	turns chan struct{} // to plan
	work  sync.WaitGroup

	mu     sync.Mutex
	recent []*job
	closed bool
}

var errNoJob = refuse(http.StatusNotFound, "the console no longer has this action; preview it again, and it will leave out what is already done")

// find needs mu.
func (js *jobs) find(is func(*job) bool) *job {
	if i := slices.IndexFunc(js.recent, is); i >= 0 {
		return js.recent[i]
	}
	return nil
}

func withID(id string) func(*job) bool { return func(j *job) bool { return j.ID == id } }

func isRunning(j *job) bool { return j.Stage == running }

// view returns the zero job if there is none.
func (js *jobs) view(is func(*job) bool) job {
	js.mu.Lock()
	defer js.mu.Unlock()
	if j := js.find(is); j != nil {
		return *j
	}
	return job{}
}

func (js *jobs) runningView() job { return js.view(isRunning) }

type planFunc func(context.Context, deadletter.Progress) (*deadletter.Plan, error)

// plan takes j on, and makes its plan in the background.
func (js *jobs) plan(ctx context.Context, j *job, plan planFunc) error {
	js.mu.Lock()
	defer js.mu.Unlock()
	if js.closed {
		return errClosed
	}
	if len(js.recent) == maxJobs {
		js.drop(js.find(func(j *job) bool { return !isRunning(j) }))
	}
	j.ID, js.recent = rand.Text(), append(js.recent, j)
	j.expiry = time.AfterFunc(planLife, func() {
		js.mu.Lock()
		defer js.mu.Unlock()
		if !isRunning(j) {
			js.drop(j)
		}
	})
	js.start(ctx, j, planning, previewed, func(ctx context.Context, progress deadletter.Progress) (func(), error) {
		select {
		case js.turns <- struct{}{}:
			defer func() { <-js.turns }()
		case <-ctx.Done():
			return func() {}, ctx.Err()
		}
		p, err := plan(ctx, progress)
		return func() { j.Plan = p }, err
	})
	return nil
}

// drop needs mu.
func (js *jobs) drop(j *job) {
	j.cancel()
	j.expiry.Stop()
	js.recent = slices.DeleteFunc(js.recent, func(other *job) bool { return other == j })
}

type runFunc func(context.Context, *deadletter.Plan, deadletter.Progress) (outcome, error)

// run carries out the plan that was previewed, once.
func (js *jobs) run(ctx context.Context, id, by, note string, run runFunc) error {
	js.mu.Lock()
	defer js.mu.Unlock()
	j := js.find(withID(id))
	switch {
	case js.closed:
		return errClosed
	case j == nil:
		return errNoJob
	case j.By != "":
		return nil // a second click
	case j.Stage != previewed:
		return refuse(http.StatusConflict, "this action has no preview to agree to; preview it again")
	case js.find(isRunning) != nil:
		return refuse(http.StatusConflict, "another action is under way; wait for it or cancel it, then try again")
	}
	plan := *j.Plan
	j.By, plan.Request.Note = by, note
	plan.Request.OnWait = func(h deadletter.Holder) {
		js.mu.Lock()
		defer js.mu.Unlock()
		j.WaitsFor = h
	}
	js.start(ctx, j, running, finished, func(ctx context.Context, progress deadletter.Progress) (func(), error) {
		o, err := run(ctx, &plan, progress)
		return func() { j.outcome = o; j.expiry.Reset(planLife) }, err
	})
	j.Total = int64(plan.Count)
	return nil
}

// start needs mu, and calls what work returns with mu held.
func (js *jobs) start(ctx context.Context, j *job, during, after stage, work func(context.Context, deadletter.Progress) (func(), error)) {
	ctx, cancel := context.WithCancel(ctx)
	j.Stage, j.Done, j.Total, j.cancel, j.settled = during, 0, 0, cancel, make(chan struct{})
	js.work.Go(func() {
		defer cancel()
		record, err := work(ctx, func(done, total int64) {
			js.mu.Lock()
			defer js.mu.Unlock()
			j.Done, j.Total = done, total
		})
		js.mu.Lock()
		defer js.mu.Unlock()
		record()
		switch {
		case ctx.Err() != nil && (err != nil || during == planning):
			j.Stage = cancelled
		case err != nil:
			j.Stage, j.Err = failed, err
		default:
			j.Stage = after
		}
		close(j.settled)
	})
}

func (js *jobs) stop(id string) {
	js.mu.Lock()
	defer js.mu.Unlock()
	if j := js.find(withID(id)); j != nil {
		if j.cancel(); j.Stage == previewed {
			j.Stage, j.Plan = cancelled, nil
		}
	}
}

func (js *jobs) close() {
	js.mu.Lock()
	js.closed = true
	js.mu.Unlock()
	js.work.Wait()
	js.mu.Lock()
	defer js.mu.Unlock()
	for len(js.recent) > 0 {
		js.drop(js.recent[0])
	}
}
