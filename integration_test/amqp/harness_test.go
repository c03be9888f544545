// Package amqp_test tests broker/amqp on the RabbitMQ that scripts/rabbitmq.sh starts.
package amqp_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"log/slog"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/amqp"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/integration_test/internal/relay"
)

const patience = 45 * time.Second

var errBad = errors.New("the order was refused")

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // the tests mostly wait; the command line still wins
	os.Exit(m.Run())
}

// need returns one of the variables that scripts/rabbitmq.sh prints.
func need(t *testing.T, name string) string {
	t.Helper()
	value := os.Getenv("MULLIGAN_AMQP_" + name)
	if value == "" {
		require.NotEqual(t, "1", os.Getenv("MULLIGAN_TEST_ALL"), "MULLIGAN_AMQP_%s is not set", name)
		t.Skipf("MULLIGAN_AMQP_%s is not set; see scripts/rabbitmq.sh", name)
	}
	return value
}

// script runs a command of scripts/rabbitmq.sh on the broker.
func script(t *testing.T, args ...string) {
	t.Helper()
	out, err := exec.Command("../../scripts/rabbitmq.sh", append([]string{"--port", need(t, "PORT")}, args...)...).CombinedOutput()
	require.NoError(t, err, "%s", out)
}

// scene looks at the broker through the bare client.
type scene struct {
	*testing.T
	url  string
	conn *amqp091.Connection
	junk []string
}

// alone is for a test that disturbs the whole broker.
func alone(t *testing.T) *scene {
	s := &scene{T: t, url: need(t, "URL")}
	t.Cleanup(func() {
		for _, name := range s.junk {
			s.remove(name)
		}
		if s.conn != nil {
			s.conn.Close()
		}
	})
	return s
}

func parallel(t *testing.T) *scene {
	t.Parallel()
	return alone(t)
}

func (s *scene) channel() *amqp091.Channel {
	var err error
	if s.conn == nil || s.conn.IsClosed() {
		s.conn, err = amqp091.Dial(s.url)
		require.NoError(s, err)
	}
	ch, err := s.conn.Channel()
	require.NoError(s, err)
	return ch
}

func (s *scene) remove(queue string) {
	ch := s.channel()
	defer ch.Close()
	_, err := ch.QueueDelete(queue, false, false, false)
	assert.NoError(s, err)
	assert.NoError(s, ch.ExchangeDelete(queue, false, false)) // a wait queue has one
}

// name returns a new name. Its queue goes with the test, and so do those with the suffixes.
func (s *scene) name(suffixes ...string) string { return s.nameWith("test-", suffixes...) }

func (s *scene) nameWith(prefix string, suffixes ...string) string {
	name := prefix + strings.ToLower(rand.Text()[:10])
	for _, suffix := range append(suffixes, "") {
		s.junk = append(s.junk, name+suffix)
	}
	return name
}

// declare takes the further arguments as keys and values.
func (s *scene) declare(name, kind string, args ...any) string {
	table := amqp091.Table{amqp091.QueueTypeArg: kind}
	for i := 0; i < len(args); i += 2 {
		table[args[i].(string)] = args[i+1]
	}
	ch := s.channel()
	defer ch.Close()
	_, err := ch.QueueDeclare(name, true, false, false, false, table)
	require.NoError(s, err)
	return name
}

func (s *scene) queue(kind string, args ...any) string { return s.declare(s.name(), kind, args...) }

func (s *scene) publish(queue string, messages ...amqp091.Publishing) {
	ch := s.channel()
	defer ch.Close()
	require.NoError(s, ch.Confirm(false))
	var confirms []*amqp091.DeferredConfirmation
	for _, p := range messages {
		p.DeliveryMode = amqp091.Persistent
		confirm, err := ch.PublishWithDeferredConfirm("", queue, true, false, p)
		require.NoError(s, err)
		confirms = append(confirms, confirm)
	}
	for _, confirm := range confirms {
		require.True(s, confirm.Wait())
	}
}

func numbered(n int) []amqp091.Publishing {
	messages := make([]amqp091.Publishing, n)
	for i := range messages {
		messages[i] = amqp091.Publishing{MessageId: strconv.Itoa(i), Body: []byte(strconv.Itoa(i))}
	}
	return messages
}

func (s *scene) look(queue string) amqp091.Queue {
	ch := s.channel()
	defer ch.Close()
	q, err := ch.QueueDeclarePassive(queue, true, false, false, false, nil)
	require.NoError(s, err)
	return q
}

func (s *scene) await(what string, holds func() bool) {
	s.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(20 * time.Millisecond) {
		require.True(s, time.Now().Before(deadline), "gave up waiting for %s", what)
	}
}

// holds waits until a queue has n messages ready.
func (s *scene) holds(queue string, n int) {
	s.Helper()
	s.await(strconv.Itoa(n)+" messages in "+queue, func() bool { return s.look(queue).Messages == n })
}

// emptied checks that a queue's consumers have gone, and given nothing back.
func (s *scene) emptied(queue string) {
	s.Helper()
	s.await("no consumer", func() bool { return s.look(queue).Consumers == 0 })
	assert.Empty(s, s.take(queue))
}

func (s *scene) take(queue string) (all []amqp091.Delivery) {
	ch := s.channel()
	defer ch.Close()
	for {
		d, ok, err := ch.Get(queue, true)
		require.NoError(s, err)
		if !ok {
			return all
		}
		all = append(all, d)
	}
}

func (s *scene) broker(cfg amqp.Config) *amqp.Broker {
	if cfg.URLs == nil {
		cfg.URLs = []string{s.url}
	}
	b, err := amqp.New(cfg)
	require.NoError(s, err)
	s.Cleanup(func() { b.Close() })
	return b
}

// relayed returns a link to the broker that can be broken, and its URL.
func (s *scene) relayed() (*relay.Relay, []string) {
	uri, err := amqp091.ParseURI(s.url)
	require.NoError(s, err)
	r := relay.Start(s, uri.Host+":"+strconv.Itoa(uri.Port))
	return r, []string{strings.Replace(s.url, uri.Host+":"+strconv.Itoa(uri.Port), r.Addr(), 1)}
}

// member is a running consumer.
type member struct {
	s      *scene
	cancel context.CancelFunc
	done   chan struct{}
	err    error

	mu    sync.Mutex
	calls []call
	log   bytes.Buffer
}

type call struct {
	broker.Message
	at time.Time
}

func failing(broker.Message) error { return errBad }
func passing(broker.Message) error { return nil }

func (s *scene) run(b broker.Broker, topic string, handle func(broker.Message) error, steps ...errorpolicy.Policy) *member {
	return s.runWith(b, consumer.Config{Group: "billing", Topics: []string{topic}, OnError: errorpolicy.Chain(steps...)}, handle)
}

func (s *scene) runWith(b broker.Broker, cfg consumer.Config, handle func(broker.Message) error) *member {
	ctx, cancel := context.WithCancel(s.Context())
	m := &member{s: s, cancel: cancel, done: make(chan struct{})}
	cfg.Logger = slog.New(slog.NewTextHandler(m, nil))
	cfg.Handler = func(_ context.Context, message broker.Message) error {
		m.mu.Lock()
		m.calls = append(m.calls, call{message, time.Now()})
		m.mu.Unlock()
		return handle(message)
	}
	c, err := consumer.New(b, cfg)
	require.NoError(s, err)
	go func() {
		defer close(m.done)
		m.err = c.Run(ctx)
	}()
	s.Cleanup(func() {
		if <-m.done; s.Failed() {
			s.Logf("Run returned %v, and logged:\n%.4000s", m.err, m.logged())
		}
	})
	return m
}

func (m *member) Write(p []byte) (int, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.log.Write(p)
}

func (m *member) logged() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.log.String()
}

func (m *member) says(text string) {
	m.s.Helper()
	m.s.await("the log to say "+text, func() bool { return strings.Contains(m.logged(), text) })
}

func (m *member) seen() []call {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.calls
}

func (m *member) called(n int) []call {
	m.s.Helper()
	m.s.await(strconv.Itoa(n)+" calls", func() bool { return len(m.seen()) >= n })
	return m.seen()
}

// result waits for Run to return by itself.
func (m *member) result() error {
	m.s.Helper()
	select {
	case <-m.done:
	case <-time.After(patience):
		require.FailNow(m.s, "Run did not return")
	}
	return m.err
}

func (m *member) stop() {
	m.s.Helper()
	m.cancel()
	require.NoError(m.s, m.result())
}

func retry(n int, wait time.Duration) errorpolicy.Policy {
	return errorpolicy.Retry().MaxFailedAttempts(n).Backoff(errorpolicy.Fixed(wait))
}
