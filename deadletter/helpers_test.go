package deadletter_test

import (
	"context"
	"fmt"
	"log/slog"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/memory"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/deadletter"
	"github.com/mulligan/mulligan/errorpolicy"
)

// scene is a source topic T and a dead-letter topic D.
type scene struct {
	*testing.T
	b     *memory.Broker
	topic *deadletter.Topic
}

func newScene(t *testing.T) *scene {
	s := &scene{T: t, b: memory.New()}
	s.b.CreateTopic("T", 3)
	s.b.CreateTopic("D", 3)
	s.reopen()
	return s
}

func inScene(t *testing.T, test func(s *scene)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(newScene(t)) })
}

// reopen forgets all but what the broker has, as a new process would.
func (s *scene) reopen() { s.open(s.b) }

// open is reopen for a broker that wraps the scene's.
func (s *scene) open(log broker.Log) {
	var err error
	s.topic, err = deadletter.New(log, deadletter.Config{Topic: "D"})
	require.NoError(s, err)
}

// consume runs a group on a topic until all is quiet. Each message gets two calls.
func (s *scene) consume(group, topic string, handler consumer.Handler) {
	c, err := consumer.New(s.b, consumer.Config{
		Group: group, Topics: []string{topic}, Handler: handler, Concurrency: 1, Logger: slog.New(slog.DiscardHandler),
		OnError: errorpolicy.Chain(errorpolicy.Retry().MaxFailedAttempts(1).Backoff(errorpolicy.Fixed(0)), errorpolicy.MoveMessage("D")),
	})
	require.NoError(s, err)
	ctx, cancel := context.WithTimeout(s.Context(), time.Minute)
	defer cancel()
	require.NoError(s, c.Run(ctx))
}

// recorder is a handler that keeps what it is given.
type recorder struct {
	mu   sync.Mutex
	seen []broker.Message
	err  error
}

func (r *recorder) handle(_ context.Context, m broker.Message) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.seen = append(r.seen, m)
	return r.err
}

func (r *recorder) calls() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.seen)
}

func headers(pairs ...string) broker.Headers {
	var hs broker.Headers
	for i := 0; i < len(pairs); i += 2 {
		hs = append(hs, broker.Header{Key: pairs[i], Value: []byte(pairs[i+1])})
	}
	return hs
}

// fill appends n letters from T, a second apart, with 7 keys. Their values count
// up, and their errors have three causes in turn.
func (s *scene) fill(n int) {
	first, start := len(s.b.Messages("D")), time.Now().Add(-time.Duration(n)*time.Second)
	for i := first; i < first+n; i++ {
		s.b.Append("D", broker.Message{
			Key: []byte("k" + strconv.Itoa(i%7)), Value: []byte(strconv.Itoa(i)), Time: start.Add(time.Duration(i-first) * time.Second),
			Headers: headers("x-message-id", "id"+strconv.Itoa(i), "x-source-topic", "T", "x-source-consumer-group-id", "billing",
				"x-failure-reason", fmt.Sprintf([]string{"order %d not found", "Timeout after %dms", "card %d declined"}[i%3], i)),
		})
	}
}

func (s *scene) letters(f deadletter.Filter) []deadletter.Letter {
	var all []deadletter.Letter
	require.NoError(s, s.topic.Scan(s.Context(), f, nil, func(l *deadletter.Letter) error {
		all = append(all, l.Clone())
		return nil
	}))
	return all
}

func (s *scene) count(state deadletter.State) int {
	return len(s.letters(deadletter.Filter{States: []deadletter.State{state}}))
}

func (s *scene) plan(req deadletter.Request) *deadletter.Plan {
	p, err := s.topic.Plan(s.Context(), req, nil)
	require.NoError(s, err)
	return p
}

func (s *scene) do(req deadletter.Request) deadletter.Result {
	result, err := s.plan(req).Run(s.Context(), "ana", nil)
	require.NoError(s, err)
	return result
}

var (
	redriveAll      = deadletter.Request{Action: deadletter.Redrive}
	forceAll        = deadletter.Request{Action: deadletter.Redrive, Force: true}
	dismissAll      = deadletter.Request{Action: deadletter.Dismiss}
	restoreRedriven = deadletter.Request{Action: deadletter.Restore, Filter: deadletter.Filter{States: []deadletter.State{deadletter.Redriven}}}
)

// assertRefused checks that req takes no letter, and refuses n for one reason.
func (s *scene) assertRefused(req deadletter.Request, n int, reason string) {
	s.Helper()
	plan := s.plan(req)
	assert.Zero(s, plan.Count)
	require.Len(s, plan.Refused, 1)
	assert.Equal(s, n, plan.Refused[0].Count)
	assert.Contains(s, plan.Refused[0].Reason, reason)
}

// start runs a member of billing until stop is called or the test ends, and returns
// once all is quiet. Its failures go to D, after the steps.
func (s *scene) start(handler consumer.Handler, topics []string, steps ...errorpolicy.Policy) (stop func()) {
	c, err := consumer.New(s.b, consumer.Config{
		Group: "billing", Topics: topics, Handler: handler, Logger: slog.New(slog.DiscardHandler),
		OnError: errorpolicy.Chain(append(steps, errorpolicy.MoveMessage("D"))...),
	})
	require.NoError(s, err)
	ctx, cancel := context.WithCancel(s.Context())
	ended := make(chan error)
	go func() { ended <- c.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		assert.NoError(s, <-ended)
	})
	s.Cleanup(stop)
	time.Sleep(time.Minute)
	return stop
}

// failInBilling has billing move n messages of T to D. Their values count up.
func (s *scene) failInBilling(n int) {
	for i := range n {
		s.b.Append("T", broker.Message{Key: []byte("k" + strconv.Itoa(i%7)), Value: []byte(strconv.Itoa(i))})
	}
	s.start((&recorder{err: assert.AnError}).handle, []string{"T"})()
}

func numberOf(m broker.Message) int {
	n, _ := strconv.Atoi(string(m.Value))
	return n
}

// assertAllArrived checks that T has the values from 0 to n-1, each key's first
// arriving in order, and returns how many are repeats.
func (s *scene) assertAllArrived(n int) (repeats int) {
	seen, last := make(map[int]bool), make(map[string]int)
	for _, m := range s.b.Messages("T") {
		number := numberOf(m)
		if seen[number] {
			repeats++
			continue
		}
		require.GreaterOrEqual(s, number, last[string(m.Key)], "the order of key %s", m.Key)
		seen[number], last[string(m.Key)] = true, number
	}
	assert.Equal(s, n, len(seen)) //nolint:testifylint // Len would print them all
	return repeats
}
