package consumer_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/consumer/consumertest"
	"github.com/mulligan/mulligan/errorpolicy"
)

// In these tests T is the source, R a retry topic, D a dead-letter topic and N
// one for notifications.

type kit = consumertest.Kit

var (
	errA = errors.New("A")
	errB = errors.New("B")

	chain = errorpolicy.Chain
	move  = errorpolicy.MoveMessage
	skip  = errorpolicy.Skip
	stop  = errorpolicy.Stop
	fixed = errorpolicy.Fixed
	is    = errorpolicy.Is

	orders = map[string]consumer.Order{"ByPartition": consumer.ByPartition, "ByKey": consumer.ByKey, "Unordered": consumer.Unordered}
)

func retry(n int) errorpolicy.RetryPolicy { return errorpolicy.Retry().MaxFailedAttempts(n) }

func config(h consumer.Handler, policies ...errorpolicy.Policy) consumer.Config {
	return consumer.Config{Group: "test", Topics: []string{"T"}, Handler: h, OnError: chain(policies...)}
}

func inEachOrder(t *testing.T, test func(*testing.T, consumer.Order)) {
	t.Helper()
	for name, order := range orders {
		t.Run(name, func(t *testing.T) { test(t, order) })
	}
}

// spy is a handler that notes its calls.
type spy struct {
	answer consumer.Handler

	mu    sync.Mutex
	calls []call
}

type call struct {
	broker.Message
	at time.Time
}

func (s *spy) handle(ctx context.Context, m broker.Message) error {
	s.mu.Lock()
	s.calls = append(s.calls, call{m, time.Now()})
	s.mu.Unlock()
	if s.answer == nil {
		return nil
	}
	return s.answer(ctx, m)
}

func (s *spy) seen() []call {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.calls)
}

func (s *spy) count() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.calls)
}

func (s *spy) values() []string {
	var all []string
	for _, c := range s.seen() {
		all = append(all, string(c.Value))
	}
	return all
}

// answering returns each error in turn, and then the last for ever.
func answering(errs ...error) *spy {
	s := new(spy)
	s.answer = func(context.Context, broker.Message) error { return errs[min(s.count(), len(errs))-1] }
	return s
}

// rejecting fails the messages with one of these values.
func rejecting(values ...string) *spy {
	return &spy{answer: func(_ context.Context, m broker.Message) error {
		if slices.Contains(values, string(m.Value)) {
			return errA
		}
		return nil
	}}
}

func notify(_ context.Context, f errorpolicy.Failure) (*broker.Message, error) {
	return &broker.Message{Topic: "ignored", Value: fmt.Appendf(nil, "attempt %d", f.Attempts)}, nil
}

func numbers(n int) []string {
	all := make([]string, n)
	for i := range all {
		all[i] = strconv.Itoa(i)
	}
	return all
}

// keyed returns n numbered messages that take turns among some keys.
func keyed(n, keys int) []broker.Message {
	all := make([]broker.Message, n)
	for i := range all {
		all[i] = message(strconv.Itoa(i%keys), strconv.Itoa(i))
	}
	return all
}

func message(key, value string) broker.Message {
	return broker.Message{Key: []byte(key), Value: []byte(value)}
}

func number(b []byte) int {
	n, _ := strconv.Atoi(string(b))
	return n
}

func valuesOf(messages []broker.Message) []string {
	var all []string
	for _, m := range messages {
		all = append(all, string(m.Value))
	}
	return all
}

func headersOf(messages []broker.Message, key string) []string {
	var all []string
	for _, m := range messages {
		all = append(all, m.Headers.Get(key))
	}
	return all
}

// sleep is a handler's work, which heeds its context.
func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// launch starts another consumer. The function that it returns shuts it down.
func launch(t *testing.T, b broker.Broker, cfg consumer.Config) (shutdown func() error) {
	t.Helper()
	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.DiscardHandler)
	}
	c, err := consumer.New(b, cfg)
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan error, 1)
	go func() { result <- c.Run(ctx) }()
	synctest.Wait()
	shutdown = sync.OnceValue(func() error {
		cancel()
		return <-result
	})
	t.Cleanup(func() { _ = shutdown() })
	return shutdown
}

// logbook is a log that a test can read.
type logbook struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (l *logbook) logger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }

func (l *logbook) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.buf.Write(p)
}

func (l *logbook) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.buf.String()
}
