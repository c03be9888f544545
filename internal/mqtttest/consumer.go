package mqtttest

import (
	"context"
	"crypto/rand"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/mqtt"
	"github.com/mulligan/mulligan/consumer"
)

// Patience is how long anything that must happen may take.
const Patience = 30 * time.Second

// Group is that of every consumer that names none.
const Group = "g"

// Unique returns a new topic.
func Unique() string { return "t" + strings.ToLower(rand.Text()[:10]) }

// Open returns a broker that closes with the test.
func Open(t testing.TB, cfg mqtt.Config) *mqtt.Broker {
	t.Helper()
	b, err := mqtt.New(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { b.Close() })
	return b
}

// Keep makes the broker keep the group's messages for the filters from now on.
func Keep(t testing.TB, b broker.Broker, filters ...string) {
	t.Helper()
	sub, err := b.Subscribe(t.Context(), broker.Request{Group: Group, Topics: filters})
	require.NoError(t, err)
	require.NoError(t, sub.Close(t.Context()))
}

// Send publishes values, each with its topic as the key.
func Send(t testing.TB, b broker.Broker, topic string, values ...string) {
	t.Helper()
	messages := make([]broker.Message, len(values))
	for i, v := range values {
		messages[i] = broker.Message{Topic: topic, Key: []byte(topic), Value: []byte(v)}
	}
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	defer cancel()
	require.NoError(t, broker.Send(ctx, b, messages...))
}

// Numbers returns "0" up to n-1.
func Numbers(n int) []string {
	all := make([]string, n)
	for i := range all {
		all[i] = strconv.Itoa(i)
	}
	return all
}

// Values returns the messages' values as text.
func Values(messages []broker.Message) (values []string) {
	for _, m := range messages {
		values = append(values, string(m.Value))
	}
	return values
}

// Drain takes what the group's session holds for a topic, up to a marker that it sends.
func Drain(t testing.TB, b broker.Broker, topic string) []broker.Message {
	t.Helper()
	last := Unique()
	r := Run(t, b, consumer.Config{Topics: []string{topic}})
	r.Until("it has joined", func() bool { return len(r.Status().Partitions) > 0 })
	Send(t, b, topic, last)
	r.Until("the marker comes", func() bool { return slices.Contains(Values(r.Calls()), last) })
	require.NoError(t, r.Stop())
	calls := r.Calls()
	return calls[:len(calls)-1]
}

// Running is a consumer with a record of what it did.
type Running struct {
	*consumer.Consumer
	t      testing.TB
	cancel context.CancelFunc
	done   chan struct{}
	err    error

	mu     sync.Mutex
	calls  []broker.Message
	events map[consumer.EventKind][]consumer.Event
}

// Run starts a consumer. With no handler, every message succeeds.
func Run(t testing.TB, b broker.Broker, cfg consumer.Config) *Running {
	t.Helper()
	r := &Running{t: t, done: make(chan struct{}), events: make(map[consumer.EventKind][]consumer.Event)}
	if cfg.Group == "" {
		cfg.Group = Group
	}
	handle := cfg.Handler
	cfg.Handler = func(ctx context.Context, m broker.Message) error {
		r.mu.Lock()
		r.calls = append(r.calls, m)
		r.mu.Unlock()
		if handle == nil {
			return nil
		}
		return handle(ctx, m)
	}
	cfg.Logger, cfg.Observer = slog.New(slog.DiscardHandler), func(e consumer.Event) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.events[e.Kind] = append(r.events[e.Kind], e)
	}
	var err error
	r.Consumer, err = consumer.New(b, cfg)
	require.NoError(t, err)
	var ctx context.Context
	ctx, r.cancel = context.WithCancel(context.Background())
	go func() {
		defer close(r.done)
		r.err = r.Run(ctx)
	}()
	t.Cleanup(func() { _ = r.Stop() }) // a test that cares has asked already
	return r
}

// Calls returns the message of each call so far.
func (r *Running) Calls() []broker.Message {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clip(r.calls)
}

// Events returns those of a kind so far.
func (r *Running) Events(kind consumer.EventKind) []consumer.Event {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clip(r.events[kind])
}

// Until waits for a condition, and fails the test if the consumer ends first.
func (r *Running) Until(what string, holds func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(Patience); !holds(); time.Sleep(2 * time.Millisecond) {
		if r.Ended() {
			require.FailNow(r.t, "the consumer ended before "+what, "%v", r.err)
		}
		require.True(r.t, time.Now().Before(deadline), "timed out before %s, after %d calls", what, len(r.Calls()))
	}
}

// Await waits for n events of a kind.
func (r *Running) Await(n int, kind consumer.EventKind) {
	r.t.Helper()
	r.Until(strconv.Itoa(n)+" events "+kind.String(), func() bool { return len(r.Events(kind)) >= n })
}

// Ended reports whether Run has returned.
func (r *Running) Ended() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}

// Result waits for Run to return by itself.
func (r *Running) Result() error {
	r.t.Helper()
	select {
	case <-r.done:
	case <-time.After(Patience):
		require.FailNow(r.t, "the consumer still runs")
	}
	return r.err
}

// Stop shuts the consumer down, and returns what Run did.
func (r *Running) Stop() error {
	r.cancel()
	return r.Result()
}
