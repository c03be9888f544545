// Package consumertest runs your handler and chain on the real engine, over the
// memory broker, in virtual time: an hour of backoff takes milliseconds.
//
//	consumertest.Run(t, cfg, func(t *testing.T, k *consumertest.Kit) {
//		k.Send("orders", `{"id": 7}`)
//		k.Settle()
//		assert.Len(t, k.Broker.Messages("orders.dlq"), 1)
//	})
//
// The test runs in a testing/synctest bubble. Time stands still while anything
// waits on the network, or on a channel that was made outside Run, so give the
// handler fakes.
package consumertest

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/memory"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/consumer/internal/readonly"
	"github.com/mulligan/mulligan/errorpolicy"
)

// Kit is a consumer under test, and its broker.
type Kit struct {
	// Broker holds the topics and commits. Use it also to make topics with
	// several partitions, and to send messages with keys and headers.
	Broker *memory.Broker

	// Consumer is the running one. A restart replaces it.
	Consumer *consumer.Consumer

	// Patience is how much virtual time one Settle may take. Default 24 hours.
	Patience time.Duration

	t      *testing.T
	cfg    consumer.Config
	topics []string // that the consumer reads
	start  time.Time

	cancel context.CancelCauseFunc
	life   context.Context // ends when the consumer is told to stop
	ended  chan struct{}
	err    error

	mu      sync.Mutex
	records []TimedEvent
	news    chan struct{}
}

// Run starts a consumer with cfg, calls test, and shuts the consumer down. The
// Group may be empty. With no Logger nothing is logged; a failed test prints
// the trace of events instead. A handler that writes to a message's bytes fails
// the test.
func Run(t *testing.T, cfg consumer.Config, test func(t *testing.T, k *Kit)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		t.Helper()
		k := &Kit{Broker: memory.New(), Patience: 24 * time.Hour, t: t, cfg: cfg, start: time.Now(), news: make(chan struct{}, 1)}
		if cfg.Group == "" {
			k.cfg.Group = "test"
		}
		if cfg.Logger == nil {
			k.cfg.Logger = slog.New(slog.DiscardHandler)
		}
		for _, r := range append([]consumer.Route{{Topics: cfg.Topics, OnError: cfg.OnError}}, cfg.Routes...) {
			k.topics = append(k.topics, r.Topics...)
			for _, step := range r.OnError.Steps() {
				if step.RetryTopic {
					k.topics = append(k.topics, step.Topic)
				}
			}
		}
		k.begin()
		defer func() {
			if errors.Is(k.Shutdown(), consumer.ErrStuck) {
				time.Sleep(k.Patience) // a bubble must not end while a handler sleeps
			}
			if modified := k.Events(consumer.MessageModified); len(modified) > 0 {
				t.Errorf("the handler wrote to the bytes of %v, which are read-only; Clone the message first", modified[0].Message.Position())
			}
			if t.Failed() {
				t.Log("events:\n" + k.Trace())
			}
		}()
		test(t, k)
	})
}

func (k *Kit) begin() {
	k.t.Helper()
	life, cancel := context.WithCancelCause(context.Background())
	cfg, ended := k.cfg, make(chan struct{})
	cfg.Observer = func(ev consumer.Event) {
		k.record(ev)
		if ev.Kind == consumer.Failed && ev.Attempts >= maxAttempts {
			cancel(errEndless) // with no waits, time would never pass
		}
		if k.cfg.Observer != nil {
			k.cfg.Observer(ev)
		}
	}
	c, err := consumer.New(k.Broker, cfg)
	if err != nil {
		k.t.Fatal(err)
	}
	k.Consumer, k.life, k.cancel, k.ended = c, life, cancel, ended
	go func() {
		defer close(ended)
		k.err = c.Run(readonly.WithCheck(life))
	}()
	synctest.Wait()
}

// Send appends a message with each value, and no key, to a topic.
func (k *Kit) Send(topic string, values ...string) {
	messages := make([]broker.Message, len(values))
	for i, value := range values {
		messages[i].Value = []byte(value)
	}
	k.Broker.Append(topic, messages...)
}

// Advance lets d pass, and the consumer do all that it can by then.
func (k *Kit) Advance(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// Committed returns the group's committed offset in a partition.
func (k *Kit) Committed(topic string, partition int) int64 {
	return k.Broker.Committed(k.cfg.Group, topic, partition)
}

// FailWrites makes the next n tries at a write to topic fail with err. They are
// retried, unless err is [errorpolicy.Unrecoverable]. It replaces any earlier
// fault.
func (k *Kit) FailWrites(topic string, n int, err error) {
	var mu sync.Mutex
	k.Broker.FailWrites(func(m broker.Message) error {
		mu.Lock()
		defer mu.Unlock()
		if m.Topic != topic || n <= 0 {
			return nil
		}
		n--
		return err
	})
}

// Rebalance takes the partitions from the consumer and gives them back, which
// resets its attempt counts.
func (k *Kit) Rebalance() {
	synctest.Wait()
	k.Broker.Rebalance(k.cfg.Group)
	synctest.Wait()
}

// Shutdown drains the consumer, and returns what Run returned.
func (k *Kit) Shutdown() error {
	synctest.Wait()
	k.cancel(nil)
	<-k.ended
	return k.err
}

// Restart shuts the consumer down, if it is running, and starts a new one.
func (k *Kit) Restart() {
	k.t.Helper()
	_ = k.Shutdown()
	k.begin()
}

// Crash is a Restart in which nothing more is committed, as after SIGKILL: the
// work since the last commit is repeated.
func (k *Kit) Crash() {
	k.t.Helper()
	synctest.Wait()
	k.Broker.Crash(k.cfg.Group)
	k.Restart()
}

// Err returns what Run returned, or nil while the consumer is running.
func (k *Kit) Err() error {
	synctest.Wait()
	select {
	case <-k.ended:
		return k.err
	default:
		return nil
	}
}

// Stopped reports whether a message has stopped the consumer.
func (k *Kit) Stopped() bool {
	_, stopped := errors.AsType[*consumer.StoppedError](k.Err())
	return stopped
}

// Decisions returns what the chain decided for each failure so far.
func (k *Kit) Decisions() []errorpolicy.Action {
	var actions []errorpolicy.Action
	for _, r := range k.Events(consumer.Failed) {
		actions = append(actions, r.Decision.Action)
	}
	return actions
}

// Events returns the events so far of these kinds, or all with none given.
func (k *Kit) Events(kinds ...consumer.EventKind) []TimedEvent {
	k.mu.Lock()
	defer k.mu.Unlock()
	var found []TimedEvent
	for _, r := range k.records {
		if len(kinds) == 0 || slices.Contains(kinds, r.Kind) {
			found = append(found, r)
		}
	}
	return found
}
