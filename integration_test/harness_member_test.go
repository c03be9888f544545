package integration_test

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/kafka"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/errorpolicy"
)

const drainTimeout = 3 * time.Second

// member is a running consumer with connections of its own.
type member struct {
	*consumer.Consumer
	t        *testing.T
	log      *logBook
	shutDown context.CancelFunc
	done     chan struct{}
	err      error
}

// start runs a consumer of one topic under a chain.
func (s *scene) start(topic string, h *recorder, chain ...errorpolicy.Policy) *member {
	s.t.Helper()
	return s.startWith(consumer.Config{Topics: []string{topic}, Handler: h.handle, OnError: errorpolicy.Chain(chain...)})
}

// startWith runs a consumer in the scene's group, until the test ends at the
// latest. Unless config says otherwise, it commits and drains quickly.
func (s *scene) startWith(config consumer.Config) *member {
	s.t.Helper()
	ctx, cancel := context.WithCancel(s.t.Context())
	m := &member{t: s.t, log: newLogBook(s.t), shutDown: cancel, done: make(chan struct{})}
	config.Group = s.group
	config.Logger = slog.New(slog.NewTextHandler(m.log, nil))
	config.CommitInterval = cmp.Or(config.CommitInterval, 50*time.Millisecond)
	config.DrainTimeout = cmp.Or(config.DrainTimeout, drainTimeout)

	b, err := kafka.New(s.kafka)
	require.NoError(s.t, err)
	c, err := consumer.New(b, config)
	require.NoError(s.t, err)
	m.Consumer = c
	go func() {
		defer close(m.done)
		defer b.Close()
		m.err = c.Run(ctx)
	}()
	s.t.Cleanup(func() {
		if err := m.wait(); err != nil && s.t.Failed() {
			s.t.Log("a member returned:", err)
		}
	})
	return m
}

// wait returns what Run returns.
func (m *member) wait() error {
	m.t.Helper()
	receive(m.t, m.done, "Run to return")
	return m.err
}

// stop checks that the member still runs, and that it shuts down cleanly.
func (m *member) stop() {
	m.t.Helper()
	select {
	case <-m.done:
		require.Fail(m.t, "the member had ended by itself", "Run returned: %v", m.err)
	default:
	}
	m.shutDown()
	require.NoError(m.t, m.wait())
}

// assertStopped waits for the member to stop by itself, over this cause.
func (m *member) assertStopped(cause error) {
	m.t.Helper()
	var stopped *consumer.StoppedError
	assert.ErrorAs(m.t, m.wait(), &stopped)
	assert.ErrorIs(m.t, m.err, cause)
}

// logBook keeps a log, and shows its end if the test fails.
type logBook struct {
	t    *testing.T
	mu   sync.Mutex
	text strings.Builder
}

func newLogBook(t *testing.T) *logBook {
	l := &logBook{t: t}
	t.Cleanup(func() {
		if lines := l.lines(); t.Failed() && len(lines) > 0 {
			t.Log("a member's log ends:\n" + strings.Join(lines[max(0, len(lines)-15):], ""))
		}
	})
	return l
}

func (l *logBook) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

// lines returns the lines that hold all of these parts.
func (l *logBook) lines(parts ...string) []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(strings.Lines(l.text.String())), func(line string) bool {
		return slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) })
	})
}

func (l *logBook) await(parts ...string) {
	l.t.Helper()
	await(l.t, func() error { return unless(len(l.lines(parts...)) > 0, "no log line has %q", parts) })
}

// notify is a Publish hook that sends the failed message's value.
func notify(_ context.Context, f errorpolicy.Failure) (*broker.Message, error) {
	return &broker.Message{Value: append([]byte("failed: "), f.Message.Value...)}, nil
}

// retry is a Retry of at most n times that does not wait.
func retry(n int) errorpolicy.Policy {
	return errorpolicy.Retry().MaxFailedAttempts(n).Backoff(errorpolicy.Fixed(0))
}
