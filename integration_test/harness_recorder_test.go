package integration_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/mulligan/mulligan/broker"
)

var errDeclined = errors.New("card declined")

// call is one call of a handler.
type call struct {
	broker.Message
	ctx   context.Context
	value string
	nth   int // among the recorder's calls with this value, from 1
	began time.Time
}

// recorder is a handler that remembers its calls. Members may share one.
type recorder struct {
	t      *testing.T
	decide func(call) error

	mu        sync.Mutex
	all       []call
	counts    map[string]int
	succeeded []string
}

func (s *scene) handler(decide func(call) error) *recorder {
	return &recorder{t: s.t, decide: decide, counts: map[string]int{}}
}

func (s *scene) succeeding() *recorder { return s.handler(func(call) error { return nil }) }

// failing always fails on these values, or on all if none is given.
func (s *scene) failing(values ...string) *recorder {
	return s.handler(func(c call) error { return declineIf(len(values) == 0 || slices.Contains(values, c.value)) })
}

func declineIf(bad bool) error {
	if bad {
		return errDeclined
	}
	return nil
}

func (r *recorder) handle(ctx context.Context, m broker.Message) error {
	c := call{Message: m, ctx: ctx, value: string(m.Value), began: time.Now()}
	r.mu.Lock()
	r.counts[c.value]++
	c.nth = r.counts[c.value]
	r.all = append(r.all, c)
	r.mu.Unlock()

	err := r.decide(c)
	if err == nil {
		r.mu.Lock()
		r.succeeded = append(r.succeeded, c.value)
		r.mu.Unlock()
	}
	return err
}

// calls returns the calls in the order they began.
func (r *recorder) calls() []call {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.all)
}

// seen returns the value of each call.
func (r *recorder) seen() []string { return each(r.calls(), func(c call) string { return c.value }) }

// attempts returns the attempt number of each call.
func (r *recorder) attempts() []int { return each(r.calls(), call.Attempt) }

// handled returns the value of each call that succeeded, in the order they ended.
func (r *recorder) handled() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.succeeded)
}

// awaitCalls waits until n calls have begun.
func (r *recorder) awaitCalls(n int) {
	r.t.Helper()
	await(r.t, func() error {
		r.mu.Lock()
		defer r.mu.Unlock()
		return unless(len(r.all) >= n, "%d calls, want %d", len(r.all), n)
	})
}

func each[T, U any](all []T, f func(T) U) []U {
	var results []U
	for _, v := range all {
		results = append(results, f(v))
	}
	return results
}
