package consumer_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/consumer/consumertest"
	"github.com/mulligan/mulligan/errorpolicy"
)

func TestChainOutcomes(t *testing.T) {
	type policies = []errorpolicy.Policy
	twoBudgets := policies{retry(2).ApplyTo(is(errA)), retry(3).ApplyTo(is(errB)), skip()}
	viaRetryTopic := policies{retry(1), move("R").MaxFailedAttempts(1).RetryAfter(fixed(time.Minute)).OutOfOrder(), move("D").Publish("N", notify)}
	nothing := func(context.Context, errorpolicy.Failure) (*broker.Message, error) { return nil, nil }
	panics := func(context.Context, errorpolicy.Failure) (*broker.Message, error) { panic("hook") }

	for _, row := range []struct {
		name     string
		chain    policies
		failures []error // the last repeats; default errA
		calls    int
		commit   int64
		stopped  bool
		steps    []int
		topics   map[string]int
	}{
		{name: "no chain stops", calls: 1, stopped: true},
		{name: "spent retries stop", chain: policies{retry(10)}, calls: 11, stopped: true},
		{name: "a retry that succeeds commits", chain: policies{retry(10)}, failures: []error{errA, errA, nil}, calls: 3, commit: 1},
		{name: "skip follows spent retries", chain: policies{retry(10), skip()}, calls: 11, commit: 1},
		{name: "each retry step has its own count", chain: policies{retry(2), retry(2), retry(2)},
			failures: []error{errA, errA, errA, errA, errA, nil}, calls: 6, commit: 1, steps: []int{1, 1, 2, 2, 3}},
		{name: "an error that no policy names stops", chain: policies{retry(3).ApplyTo(is(errA))}, failures: []error{errB}, calls: 1, stopped: true},
		{name: "matching sees through wrapping", chain: policies{retry(3).ApplyTo(is(errA))}, failures: []error{fmt.Errorf("x: %w", errA)}, calls: 4, stopped: true},
		{name: "a policy that does not match lends no attempts", chain: twoBudgets, failures: []error{errB}, calls: 4, commit: 1},
		{name: "one policy's failures do not spend another's", chain: twoBudgets, failures: []error{errB, errB, errA}, calls: 5, commit: 1},
		{name: "an unrecoverable error passes over retry", chain: policies{errorpolicy.Retry(), skip()}, failures: []error{errorpolicy.Unrecoverable(errA)}, calls: 1, commit: 1},
		{name: "an unrecoverable error passes over a retry topic", chain: viaRetryTopic, failures: []error{errorpolicy.Unrecoverable(errA)}, calls: 1, commit: 1, topics: map[string]int{"R": 0, "D": 1}},
		{name: "a move to the source counts across copies", chain: policies{move("T").MaxFailedAttempts(10)}, calls: 11, commit: 10, stopped: true, topics: map[string]int{"T": 11}},
		{name: "retry publishes each time", chain: policies{retry(2).Publish("N", notify), skip()}, calls: 3, commit: 1, topics: map[string]int{"N": 2, "ignored": 0}},
		{name: "retry, retry topic, dead letter, notification", chain: viaRetryTopic, calls: 3, commit: 1, topics: map[string]int{"R": 1, "D": 1, "N": 1}},
		{name: "success in the retry topic notifies nobody", chain: viaRetryTopic, failures: []error{errA, errA, nil}, calls: 3, commit: 1, topics: map[string]int{"D": 0, "N": 0}},
		{name: "a nil notification is not sent", chain: policies{skip().Publish("N", nothing)}, calls: 1, commit: 1, topics: map[string]int{"N": 0}},
		{name: "notifications add up", chain: policies{skip().Publish("N", notify).Publish("M", notify)}, calls: 1, commit: 1, topics: map[string]int{"N": 1, "M": 1}},
		{name: "stop publishes before it returns", chain: policies{stop().Publish("N", notify)}, calls: 1, stopped: true, topics: map[string]int{"N": 1}},
		{name: "stop stops although its hook panics", chain: policies{stop().Publish("N", panics)}, calls: 1, stopped: true},
		{name: "a chain of many steps counts each", chain: policies{retry(1), retry(1), retry(1), retry(1), retry(1), move("T").MaxFailedAttempts(1), skip()}, calls: 7, commit: 2},
	} {
		t.Run(row.name, func(t *testing.T) {
			inEachOrder(t, func(t *testing.T, order consumer.Order) {
				h := answering(append(row.failures, errA)[:max(1, len(row.failures))]...)
				cfg := config(h.handle, row.chain...)
				cfg.Order = order
				consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
					k.Send("T", "m0")
					k.Settle()
					assert.Equal(t, row.calls, h.count())
					assert.Equal(t, row.commit, k.Committed("T", 0))
					assert.Equal(t, row.stopped, k.Stopped())
					for topic, n := range row.topics {
						assert.Len(t, k.Broker.Messages(topic), n, topic)
					}
					for i, c := range h.seen() {
						assert.Equal(t, i+1, c.Attempt())
					}
					for i, step := range row.steps {
						assert.Equal(t, step, k.Events(consumer.Failed)[i].Decision.Number)
					}
				})
			})
		})
	}
}

func TestBadMessagesCostOnlyTheirOwnCalls(t *testing.T) {
	inEachOrder(t, func(t *testing.T, order consumer.Order) {
		h := rejecting("4", "11")
		cfg := config(h.handle, retry(2), skip())
		cfg.Order = order
		consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
			k.Broker.CreateTopic("T", 3)
			k.Send("T", numbers(20)...)
			k.Settle()
			assert.ElementsMatch(t, append(numbers(20), "4", "4", "11", "11"), h.values())
		})
	})
}

func TestStoppedErrorNamesTheMessageAndWrapsTheCause(t *testing.T) {
	consumertest.Run(t, config(rejecting("bad").handle, retry(1), skip().ApplyTo(is(errB))), func(t *testing.T, k *kit) {
		k.Send("T", "good", "bad", "behind")
		k.Settle()
		require.ErrorIs(t, k.Err(), errA)
		assert.EqualError(t, k.Err(), "consumer stopped at T/0/1, which is not committed: A (attempts: 2; "+
			"step 1 (Retry) declined: its attempts are spent; step 2 (Skip) declined: ApplyTo does not match the error; no policy accepts the failure)")
		stopped, _ := errors.AsType[*consumer.StoppedError](k.Err())
		assert.Equal(t, "bad", string(stopped.Message.Value))
		assert.EqualValues(t, 1, k.Committed("T", 0))
	})
}

func TestCountsResetOnRebalanceAndRestart(t *testing.T) {
	for name, disturb := range map[string]func(*kit){"rebalance": (*kit).Rebalance, "restart": (*kit).Restart, "crash": (*kit).Crash} {
		t.Run(name, func(t *testing.T) {
			h := answering(errA)
			consumertest.Run(t, config(h.handle, retry(3).Backoff(fixed(time.Minute)), skip()), func(t *testing.T, k *kit) {
				k.Send("T", "m0")
				k.Advance(90 * time.Second)
				disturb(k)
				k.Settle()
				var attempts []int
				for _, c := range h.seen() {
					attempts = append(attempts, c.Attempt())
				}
				assert.Equal(t, []int{1, 2, 1, 2, 3, 4}, attempts)
			})
		})
	}
}

func TestRetryWaitsAsItsBackoffSays(t *testing.T) {
	cfg := config(answering(errA).handle, retry(2).Backoff(fixed(0)), retry(3).Backoff(errorpolicy.Linear(time.Hour, 2*time.Hour)), skip())
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		k.Send("T", "m0")
		k.Settle()
		var hours []float64
		for _, r := range k.Events(consumer.Failed) {
			hours = append(hours, r.At.Hours())
		}
		assert.Equal(t, []float64{0, 0, 0, 1, 3, 5}, hours)
	})
}

func TestAHookThatFailsIsRetriedWithoutTheHandler(t *testing.T) {
	h, tries := answering(errA), 0
	flaky := func(ctx context.Context, f errorpolicy.Failure) (*broker.Message, error) {
		if tries++; tries < 4 {
			return nil, errB
		}
		return notify(ctx, f)
	}
	consumertest.Run(t, config(h.handle, move("D").Publish("N", flaky)), func(t *testing.T, k *kit) {
		k.Send("T", "m0")
		k.Advance(0)
		assert.Empty(t, k.Broker.Messages("D"), "the notification is built before anything is written")
		k.Settle()
		assert.Equal(t, 1, h.count())
		assert.Len(t, k.Events(consumer.HookFailed), 3)
		assert.Len(t, k.Broker.Messages("D"), 1)
		assert.Equal(t, []string{"attempt 1"}, valuesOf(k.Broker.Messages("N")))
	})
}

func TestAPanicOrGoexitIsAFailureWithItsStack(t *testing.T) {
	h := &spy{answer: func(_ context.Context, m broker.Message) error {
		switch string(m.Value) {
		case "panic":
			panic(errB)
		case "exit":
			runtime.Goexit()
		}
		return nil
	}}
	cfg := config(h.handle, retry(1), move("D"))
	cfg.Concurrency = 1
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		k.Send("T", "panic", "exit", "good")
		k.Settle()
		assert.Equal(t, []string{"panic", "panic", "exit", "exit", "good"}, h.values())
		dead := k.Broker.Messages("D")
		assert.Equal(t, []string{"panic: B", "runtime.Goexit was called"}, headersOf(dead, "x-failure-reason"))
		for _, stack := range headersOf(dead, "x-failure-stack") {
			assert.Contains(t, stack, "chain_test.go")
		}
		assert.ErrorIs(t, k.Events(consumer.Failed)[0].Err, errB)
	})
}

func TestExecutionTimeout(t *testing.T) {
	h := &spy{answer: func(ctx context.Context, m broker.Message) error {
		<-ctx.Done()
		if string(m.Value) == "late but done" {
			return nil
		}
		return errA
	}}
	cfg := config(h.handle, retry(1).ApplyTo(is(context.DeadlineExceeded)).Backoff(fixed(0)), skip().ApplyTo(is(errA)))
	cfg.ExecutionTimeout = 10 * time.Second
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		k.Send("T", "late but done", "failed")
		k.Settle()
		assert.Equal(t, []string{"late but done", "failed", "failed"}, h.values())
		assert.Equal(t, 30*time.Second, k.Events(consumer.Failed)[1].At, "each attempt has its own deadline")
		assert.EqualValues(t, 2, k.Committed("T", 0))
	})
}

func TestJSONSendsWhatItCannotDecodeStraightOn(t *testing.T) {
	var got []int
	handler := consumer.JSON(func(_ context.Context, _ broker.Message, n int) error {
		got = append(got, n)
		return nil
	})
	consumertest.Run(t, config(handler, retry(3), move("D")), func(t *testing.T, k *kit) {
		k.Send("T", "1", "\xff\xfe\x00", "2")
		k.Settle()
		assert.Equal(t, []int{1, 2}, got)
		assert.Equal(t, []string{"\xff\xfe\x00"}, valuesOf(k.Broker.Messages("D")))
		assert.Equal(t, []string{"*json.SyntaxError"}, headersOf(k.Broker.Messages("D"), "x-failure-type"))
		assert.EqualValues(t, 3, k.Committed("T", 0))

		k.Broker.Append("T", broker.Message{Key: []byte("gone")})
		k.Settle()
		assert.Equal(t, []errorpolicy.Action{errorpolicy.ActionMove, errorpolicy.ActionMove}, k.Decisions())
		assert.ErrorIs(t, k.Events(consumer.Failed)[1].Err, consumer.ErrTombstone)
		assert.Nil(t, k.Broker.Messages("D")[1].Value)
	})
}

func TestADecodersErrorIsRetriedUnlessMarked(t *testing.T) {
	registry, got := answering(errA, nil), ""
	handler := consumer.Decode(
		func(ctx context.Context, m broker.Message) (string, error) {
			return string(m.Value), registry.handle(ctx, m)
		},
		func(_ context.Context, _ broker.Message, s string) error { got += s; return nil })
	consumertest.Run(t, config(handler, retry(1)), func(t *testing.T, k *kit) {
		k.Send("T", "m0")
		k.Settle()
		assert.Equal(t, 2, registry.count())
		assert.Equal(t, "m0", got)
	})
}
