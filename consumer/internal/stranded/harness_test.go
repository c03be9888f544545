package stranded_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/memory"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/consumer/internal/stranded"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/internal/moveheader"
)

const (
	source, retry = "orders", "orders.retry"
	partitions    = 3
	wait          = time.Hour
)

// world is a broker in virtual time, and what its consumers have handled.
type world struct {
	*testing.T
	*memory.Broker
	sent int

	mu      sync.Mutex
	handled map[string][]broker.Message // by group
}

func inWorld(t *testing.T, test func(w *world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, Broker: memory.New(), handled: make(map[string][]broker.Message)}
		w.CreateTopic(source, partitions)
		w.CreateTopic(retry, partitions)
		test(w)
	})
}

func advance(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// send appends n messages with distinct keys. Each fails its first attempt.
func (w *world) send(topic string, n int) {
	for range n {
		w.sent++
		w.Append(topic, broker.Message{Key: []byte(strconv.Itoa(w.sent)), Value: []byte("order")})
	}
}

func (w *world) handledBy(group string) []broker.Message {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.handled[group])
}

// run starts a real consumer that moves each new message to the retry topic, and
// handles each copy. It tells f, if that is not nil, what it passes over.
func (w *world) run(group string, f *finder, changes ...func(*consumer.Config)) (stop func()) {
	cfg := consumer.Config{
		Group: group, Topics: []string{source}, Logger: slog.New(slog.DiscardHandler),
		OnError: errorpolicy.Chain(errorpolicy.MoveMessage(retry).RetryAfter(errorpolicy.Fixed(wait))),
		Handler: func(_ context.Context, m broker.Message) error {
			if m.Attempt() == 1 {
				return assert.AnError
			}
			w.mu.Lock()
			defer w.mu.Unlock()
			w.handled[group] = append(w.handled[group], m.Clone())
			return nil
		},
		Observer: func(e consumer.Event) {
			if e.Kind == consumer.PassedOver && f != nil {
				f.PassedOver(e.Message.Position(), moveheader.AddressOf(&e.Message))
			}
		},
	}
	for _, change := range changes {
		change(&cfg)
	}
	c, err := consumer.New(w.Broker, cfg)
	require.NoError(w, err)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(w, c.Run(ctx)) })
	stop = func() { synctest.Wait(); cancel(); running.Wait() }
	w.Cleanup(stop)
	synctest.Wait()
	return stop
}

func reading(topics ...string) func(*consumer.Config) {
	return func(cfg *consumer.Config) { cfg.Topics = topics }
}

func withoutRetryStep(cfg *consumer.Config) { cfg.OnError = errorpolicy.Chain(errorpolicy.Skip()) }

// leaveCopies has a group move n new messages, and stop while the copies wait.
func (w *world) leaveCopies(group string, n int, changes ...func(*consumer.Config)) {
	stop := w.run(group, nil, changes...)
	w.send(source, n)
	stop()
}

// copyOffsets gives a group the offsets of another, without their metadata, as Kafka's tools do.
func (w *world) copyOffsets(from, to string) {
	sub, err := w.Subscribe(w.Context(), broker.Request{Group: to, Topics: []string{source, retry}})
	require.NoError(w, err)
	session, err := sub.Join(w.Context())
	require.NoError(w, err)
	for i, c := range session.Claims() {
		if offset := w.Committed(from, c.Topic, c.Partition); offset != broker.NoOffset {
			require.NoError(w, session.Commit(w.Context(), []broker.Commit{{Claim: i, Offset: offset}}))
		}
	}
	require.NoError(w, sub.Close(w.Context()))
}

// takenOver returns the copies that a takeover has written.
func (w *world) takenOver() []broker.Message {
	return slices.DeleteFunc(w.Messages(retry), func(m broker.Message) bool { return m.Headers.Get(broker.HeaderTakenOverFrom) == "" })
}

// spy counts a finder's requests, and can change their answers.
type spy struct {
	*memory.Broker
	describes, messagesRead atomic.Int64

	deleted   atomic.Pointer[string] // a group
	describe  atomic.Pointer[error]
	readError error
}

func (s *spy) DescribeGroup(ctx context.Context, group string) (broker.Group, error) {
	s.describes.Add(1)
	if err := s.describe.Load(); err != nil {
		return broker.Group{}, *err
	}
	if deleted := s.deleted.Load(); deleted != nil && *deleted == group {
		return broker.Group{}, nil
	}
	return s.Broker.DescribeGroup(ctx, group)
}

func (s *spy) Read(ctx context.Context, topic string, spans []broker.Span, each func(*broker.Message) error) error {
	if s.readError != nil {
		return s.readError
	}
	return s.Broker.Read(ctx, topic, spans, func(m *broker.Message) error {
		s.messagesRead.Add(1)
		return each(m)
	})
}

var (
	errDenied = errors.Join(errors.ErrUnsupported, errors.New("denied"))
	errAway   = errors.New("the broker is away")
)

type report struct {
	topic string
	count int
	text  string
}

// finder is the part under test, and what it has told.
type finder struct {
	*stranded.Finder
	*spy

	mu       sync.Mutex
	reports  []report
	warnings []string
	taken    int
}

func (w *world) newFinder() *finder { return &finder{spy: &spy{Broker: w.Broker}} }

func (f *finder) config(group string, formerGroups ...string) stranded.Config {
	locked := func(change func()) {
		f.mu.Lock()
		defer f.mu.Unlock()
		change()
	}
	return stranded.Config{
		Broker: f.spy, FormerGroups: formerGroups,
		Request: broker.Request{
			Group: group, Topics: []string{source}, Destinations: []broker.Destination{{Topic: retry, Moves: true, Retry: true}},
			Notify: func(n broker.Notice) {
				if n.Kind == broker.UnsafeTopic {
					locked(func() { f.warnings = append(f.warnings, n.Err.Error()) })
				}
			},
		},
		Stranded: func(topic string, count int, err error) {
			locked(func() { f.reports = append(f.reports, report{topic, count, err.Error()}) })
		},
		TakenOver: func(_, _ string, count int) { locked(func() { f.taken += count }) },
	}
}

func (w *world) startWith(f *finder, cfg stranded.Config) *finder {
	var err error
	f.Finder, err = stranded.Start(w.Context(), cfg)
	require.NoError(w, err)
	w.Cleanup(func() { f.Close(context.Background()) })
	return f
}

func (w *world) start(group string, formerGroups ...string) *finder {
	f := w.newFinder()
	return w.startWith(f, f.config(group, formerGroups...))
}

// assign gives f partitions of the retry topic; with none named, all.
func (f *finder) assign(session context.Context, ids ...int) {
	var claims []broker.Claim
	for id := range partitions {
		if len(ids) == 0 || slices.Contains(ids, id) {
			claims = append(claims, broker.Claim{Topic: retry, Partition: id})
		}
	}
	f.Assigned(session, claims)
	synctest.Wait()
}

func (f *finder) told() (reports []report, warnings []string) {
	synctest.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.reports), slices.Clone(f.warnings)
}

func (w *world) assertQuiet(f *finder) {
	w.Helper()
	reports, warnings := f.told()
	assert.Empty(w, reports)
	assert.Empty(w, warnings)
}

// assertReport checks that f has made one report, and no other.
func (w *world) assertReport(f *finder, topic string, count int, parts ...string) {
	w.Helper()
	reports, _ := f.told()
	require.Len(w, reports, 1)
	assert.Equal(w, topic, reports[0].topic)
	assert.Equal(w, count, reports[0].count)
	for _, part := range append(parts, strconv.Itoa(count)+" copies") {
		assert.Contains(w, reports[0].text, part)
	}
}

func (w *world) assertWarning(f *finder, part string) {
	w.Helper()
	_, warnings := f.told()
	require.Len(w, warnings, 1)
	assert.Contains(w, warnings[0], part)
}
