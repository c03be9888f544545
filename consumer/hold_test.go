package consumer_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/consumer/consumertest"
	"github.com/mulligan/mulligan/consumer/health"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/identity"
)

// held returns the one message that the consumer holds. The consumer must still
// be running, and be degraded.
func held(t *testing.T, k *kit) consumer.Unsettled {
	t.Helper()
	require.NoError(t, k.Err())
	var found []consumer.Unsettled
	for _, p := range k.Consumer.Status().Partitions {
		for _, m := range p.Oldest {
			if m.Activity == consumer.Held {
				found = append(found, m)
			}
		}
	}
	require.Len(t, found, 1)

	report := healthOf(t, k.Consumer)
	assert.True(t, report.Ready && report.Degraded)
	return found[0]
}

func healthOf(t *testing.T, c *consumer.Consumer) (report health.Report) {
	t.Helper()
	answer := httptest.NewRecorder()
	health.Handler(c).ServeHTTP(answer, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/ready", nil))
	require.NoError(t, json.Unmarshal(answer.Body.Bytes(), &report))
	return report
}

func handled(k *kit) (values []string) {
	for _, ev := range k.Events(consumer.Handled) {
		values = append(values, string(ev.Message.Value))
	}
	return values
}

// limitTopic has topic refuse what is larger than the limit that it returns.
func limitTopic(k *kit, topic string, bytes int64) *atomic.Int64 {
	limit := new(atomic.Int64)
	limit.Store(bytes)
	k.Broker.FailWrites(func(m broker.Message) error {
		if m.Topic == topic && int64(m.Size()) > limit.Load() {
			return broker.ErrTooLarge
		}
		return nil
	})
	return limit
}

var large = strings.Repeat("x", 2000)

// fault is a way for the decision on one message to fail until it is mended.
type fault struct {
	event  consumer.EventKind
	reason string
	policy func(broken func() bool) errorpolicy.MovePolicy
	write  error // that D answers meanwhile
}

func hookThat(fails func(context.Context) error) func(func() bool) errorpolicy.MovePolicy {
	return func(broken func() bool) errorpolicy.MovePolicy {
		return move("D").Publish("N", func(ctx context.Context, f errorpolicy.Failure) (*broker.Message, error) {
			if broken() {
				return nil, fails(ctx)
			}
			return notify(ctx, f)
		})
	}
}

func filterThat(fails func()) func(func() bool) errorpolicy.MovePolicy {
	return func(broken func() bool) errorpolicy.MovePolicy {
		return move("D").ApplyWhen(func(errorpolicy.Failure) bool {
			if broken() {
				fails()
			}
			return true
		})
	}
}

func transformThat(fails func() error) func(func() bool) errorpolicy.MovePolicy {
	return func(broken func() bool) errorpolicy.MovePolicy {
		return move("D").Transform(func(_ errorpolicy.Failure, m broker.Message) (broker.Message, error) {
			if broken() {
				return m, fails()
			}
			return m, nil
		})
	}
}

func plainMove(func() bool) errorpolicy.MovePolicy { return move("D") }

var faults = map[string]fault{
	"the copy is too large":   {consumer.WriteRefused, `cannot write to "D"`, plainMove, broker.ErrTooLarge},
	"the copy is invalid":     {consumer.WriteRefused, `cannot write to "D"`, plainMove, errorpolicy.Unrecoverable(broker.ErrInvalidMessage)},
	"a hook fails":            {consumer.HookFailed, `"N": B`, hookThat(func(context.Context) error { return errB }), nil},
	"a hook gives up":         {consumer.HookFailed, `"N": B`, hookThat(func(context.Context) error { return errorpolicy.Unrecoverable(errB) }), nil},
	"a hook panics":           {consumer.HookFailed, "panic: hook", hookThat(func(context.Context) error { panic("hook") }), nil},
	"a hook times out":        {consumer.HookFailed, "deadline exceeded", hookThat(func(ctx context.Context) error { return sleep(ctx, time.Hour) }), nil},
	"a hook returns a nil *T": {consumer.HookFailed, "a nil", hookThat(func(context.Context) error { return (*wrapper)(nil) }), nil},
	"a filter panics":         {consumer.HookFailed, "panic: filter", filterThat(func() { panic("filter") }), nil},
	"a filter calls Goexit":   {consumer.HookFailed, "Goexit", filterThat(runtime.Goexit), nil},
	"a Transform fails":       {consumer.HookFailed, `"D": B`, transformThat(func() error { return errB }), nil},
	"a Transform panics":      {consumer.HookFailed, "panic: transform", transformThat(func() error { panic("transform") }), nil},
}

// withFault runs test once the message "bad", with key a, has met the fault. A Skip
// follows the policy that is at fault.
func withFault(t *testing.T, test func(t *testing.T, k *kit, f fault, s *faultScene)) {
	t.Helper()
	for name, f := range faults {
		t.Run(name, func(t *testing.T) {
			inEachOrder(t, func(t *testing.T, order consumer.Order) {
				s := &faultScene{order: order, log: new(logbook)}
				s.handler = &spy{answer: func(_ context.Context, m broker.Message) error {
					if string(m.Value) == "bad" && !s.cured.Load() {
						return errA
					}
					return nil
				}}
				broken := func() bool { return !s.mended.Load() }
				cfg := config(s.handler.handle, f.policy(broken).ApplyTo(is(errA)), skip())
				cfg.Order, cfg.ExecutionTimeout, cfg.Logger = order, 10*time.Millisecond, s.log.logger()
				consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
					k.Broker.FailWrites(func(broker.Message) error {
						if broken() {
							return f.write
						}
						return nil
					})
					k.Broker.Append("T", message("a", "bad"))
					k.Advance(20 * time.Millisecond)
					test(t, k, f, s)
				})
			})
		})
	}
}

type faultScene struct {
	order         consumer.Order
	handler       *spy
	log           *logbook
	mended, cured atomic.Bool // the decision's fault, and the handler's
}

func TestADecisionThatCannotBeCarriedOutHoldsItsLaneUntilItCan(t *testing.T) {
	withFault(t, func(t *testing.T, k *kit, f fault, s *faultScene) {
		k.Broker.Append("T", message("a", "same key"), message("b", "other key"))
		k.Advance(10 * time.Minute)
		assert.Contains(t, held(t, k).Error, f.reason)
		assert.ElementsMatch(t, map[consumer.Order][]string{
			consumer.ByKey: {"other key"}, consumer.Unordered: {"same key", "other key"},
		}[s.order], handled(k))
		assert.EqualValues(t, 0, k.Committed("T", 0))
		assert.Empty(t, k.Broker.Messages("D"))
		assert.Contains(t, s.log.String(), "level=ERROR")
		assert.Greater(t, len(k.Events(f.event)), 5, "it is tried again")
		assert.Less(t, len(k.Events(f.event)), 500, "with backoff")

		s.mended.Store(true)
		k.Settle()
		assert.Equal(t, []string{"bad"}, valuesOf(k.Broker.Messages("D")))
		assert.Equal(t, []string{"1"}, headersOf(k.Broker.Messages("D"), "x-failed-attempts"))
		assert.Equal(t, 3, s.handler.count(), "the handler is not called for it again")
		assert.Equal(t, []errorpolicy.Action{errorpolicy.ActionMove}, k.Decisions())
	})
}

func TestACopyThatWasRefusedTellsTheSameHistoryAsOneThatWasNot(t *testing.T) {
	for _, retries := range []int{1, 6} {
		var policies []errorpolicy.Policy
		for i := range retries {
			policies = append(policies, errorpolicy.Retry().MaxFailedAttempts(i+1).Backoff(errorpolicy.Fixed(time.Second)))
		}
		letter := func(refusals int) (headers broker.Headers) {
			consumertest.Run(t, config(answering(errA).handle, append(policies, move("D"))...), func(t *testing.T, k *kit) {
				k.FailWrites("D", refusals, errorpolicy.Unrecoverable(broker.ErrInvalidMessage))
				k.Send("T", "m0")
				k.Settle()
				require.Len(t, k.Events(consumer.WriteRefused), refusals)
				require.Len(t, k.Broker.Messages("D"), 1)
				headers = k.Broker.Messages("D")[0].Headers
			})
			return headers
		}
		assert.Equal(t, letter(0), letter(3))
	}
}

func TestARefusedCopyKeepsTheExactTimeOfItsFirstFailure(t *testing.T) {
	var elapsed []time.Duration
	note := func(f errorpolicy.Failure) bool { elapsed = append(elapsed, f.Elapsed); return true }
	consumertest.Run(t, config(answering(errA).handle, move("D").ApplyWhen(note)), func(t *testing.T, k *kit) {
		k.FailWrites("D", 1, errorpolicy.Unrecoverable(broker.ErrInvalidMessage))
		k.Advance(444 * time.Nanosecond)
		k.Send("T", "m0")
		k.Advance(100 * time.Millisecond)
		require.NoError(t, k.Consumer.Release(held(t, k).Position, consumer.TryNow))
		k.Settle()
		assert.Equal(t, []time.Duration{0, 100 * time.Millisecond}, elapsed)
	})
}

func TestAMessageWhoseDecisionCannotBeCarriedOutCanBeReleased(t *testing.T) {
	for name, how := range map[string]consumer.Release{"TryNow": consumer.TryNow, "NextStep": consumer.NextStep} {
		t.Run(name, func(t *testing.T) {
			withFault(t, func(t *testing.T, k *kit, _ fault, s *faultScene) {
				k.Broker.Append("T", message("a", "same key"))
				s.cured.Store(true)
				require.NoError(t, k.Consumer.Release(held(t, k).Position, how))
				k.Settle()
				assert.Empty(t, k.Broker.Messages("D"))
				assert.Contains(t, handled(k), "same key")
				assert.Equal(t, how == consumer.TryNow, len(handled(k)) == 2)
			})
		})
	}
}

func TestChainCodeThatBlocksIsReportedAndHoldsOnlyItsLane(t *testing.T) {
	deaf := func() error { time.Sleep(time.Hour); return errB }
	for name, policy := range map[string]func(func() bool) errorpolicy.MovePolicy{
		"a filter":       filterThat(func() { _ = deaf() }),
		"a Publish hook": hookThat(func(context.Context) error { return deaf() }),
		"a Transform":    transformThat(deaf),
	} {
		var calls atomic.Int32
		cfg := config(rejecting("bad").handle, policy(func() bool { return calls.Add(1) == 1 }))
		cfg.Order, cfg.ExecutionTimeout = consumer.ByKey, 5*time.Second
		consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
			k.Broker.Append("T", message("a", "bad"), message("a", "same key"), message("b", "other key"))
			k.Advance(7 * time.Second)
			assert.Equal(t, name+" is still running after ExecutionTimeout (5s)", held(t, k).Error)
			assert.Len(t, k.Events(consumer.HookFailed), 1)
			assert.Equal(t, []string{"other key"}, handled(k))
			k.Settle()
			assert.Len(t, k.Broker.Messages("D"), 1)
		})
	}
}

func TestAWriteThatNoMessageCouldMakeStillStopsTheConsumer(t *testing.T) {
	consumertest.Run(t, config(answering(errA).handle, move("D").ApplyTo(is(errA)), skip()), func(t *testing.T, k *kit) {
		k.FailWrites("D", 1, errorpolicy.Unrecoverable(errB))
		k.Send("T", "m0")
		k.Settle()
		require.True(t, k.Stopped())
		assert.ErrorIs(t, k.Err(), errB)
		assert.EqualValues(t, 0, k.Committed("T", 0))
	})
}

func TestANotificationThatIsTooLargeLeavesOneLetterThroughRestarts(t *testing.T) {
	quote := func(_ context.Context, f errorpolicy.Failure) (*broker.Message, error) {
		return &broker.Message{Value: append([]byte(large), f.Message.Value...)}, nil
	}
	inEachOrder(t, func(t *testing.T, order consumer.Order) {
		cfg := config(rejecting("1", "2", "4").handle, move("D").Publish("M", notify).Publish("N", quote))
		cfg.Order = order
		consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
			limit := limitTopic(k, "N", 1000)
			k.Broker.Append("T", keyed(6, 3)...)
			k.Advance(10 * time.Minute)
			assert.Len(t, k.Broker.Messages("M"), len(k.Broker.Messages("D")), "the other notification is not repeated with each try")
			for _, end := range []func(){k.Restart, k.Crash, k.Rebalance, k.Restart} {
				end()
				k.Advance(time.Minute)
			}
			assert.EqualValues(t, 1, k.Committed("T", 0))

			limit.Store(5000)
			k.Settle()
			assert.ElementsMatch(t, []string{"1", "2", "4"}, valuesOf(k.Broker.Messages("D")))
			assert.Len(t, k.Broker.Messages("N"), 3)
		})
	})
}

func TestNextStepGivesUpANotificationWhoseLetterIsStored(t *testing.T) {
	consumertest.Run(t, config(answering(errA).handle, move("D").Publish("N", notify)), func(t *testing.T, k *kit) {
		limitTopic(k, "N", 1)
		k.Send("T", "m0")
		k.Advance(time.Minute)
		require.NoError(t, k.Consumer.Release(held(t, k).Position, consumer.NextStep))
		k.Settle()
		assert.Len(t, k.Broker.Messages("D"), 1)
		assert.Empty(t, k.Broker.Messages("N"))
	})
}

func TestAMessageThatARetryTopicRefusesGoesToALaterMoveAndNeverToASkip(t *testing.T) {
	skipA := skip().ApplyTo(is(errA))
	for name, first := range map[string]errorpolicy.Policy{"a retry topic": retryIn("R", time.Second), "its source": move("T").MaxFailedAttempts(3)} {
		t.Run(name, func(t *testing.T) {
			consumertest.Run(t, config(answering(errA).handle, first, retryIn("R2", time.Minute), skipA, move("D")), func(t *testing.T, k *kit) {
				limitSize(k, len(large)+200)
				k.Send("T", large)
				k.Settle()
				require.Equal(t, []string{large}, valuesOf(k.Broker.Messages("D")))
				source, letter := k.Broker.Messages("T")[0], k.Broker.Messages("D")[0]
				assert.Equal(t, source.Position(), letter.Origin())
				assert.Equal(t, identity.Of(source), identity.Of(letter))
				assert.Empty(t, k.Broker.Messages("R2"))
				assert.ErrorIs(t, k.Events(consumer.Escalated)[0].Err, broker.ErrTooLarge)
				assert.Len(t, k.Events(consumer.HeadersDropped), 1)
			})
			consumertest.Run(t, config(answering(errA).handle, first, skip()), func(t *testing.T, k *kit) {
				limitSize(k, len(large)+200)
				k.Send("T", large)
				k.Advance(time.Hour)
				assert.Contains(t, held(t, k).Error, "too large")
				assert.EqualValues(t, 0, k.Committed("T", 0))
			})
		})
	}
}

func TestAHandlerReadsALetterWithTheShortHeaderAsAnyOther(t *testing.T) {
	consumertest.Run(t, config(answering(errA).handle, move("D")), func(t *testing.T, k *kit) {
		h := new(spy)
		launch(t, k.Broker, consumer.Config{Group: "other", Topics: []string{"D"}, Handler: h.handle})
		limitSize(k, len(large)+100)
		k.Send("T", large)
		k.Settle()
		require.Equal(t, 1, h.count())
		got := h.seen()[0].Message
		assert.Equal(t, identity.Of(k.Broker.Messages("T")[0]), got.Headers.Get("x-message-id"))
		assert.Equal(t, "T", got.Headers.Get("x-source-topic"))
		assert.Equal(t, 2, got.Attempt())
	})
}

func TestAMatcherThatPanicsHoldsItsBatch(t *testing.T) {
	var mended atomic.Bool
	s := &sink{answer: func(*sink, []broker.Message) error {
		if mended.Load() {
			return nil
		}
		return errA
	}}
	cfg := s.config(consumer.ByPartition, skip())
	cfg.Batch.RetryWhole = []errorpolicy.Matcher{errorpolicy.Where("panics", func(error) bool { panic("matcher") })}
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		k.Send("T", numbers(5)...)
		k.Advance(time.Minute)
		assert.Contains(t, held(t, k).Error, "panic: matcher")
		mended.Store(true)
		k.Settle()
		assert.Equal(t, numbers(5), s.written)
	})
}

// wrapper is an error whose methods panic on a nil pointer.
type wrapper struct{ cause error }

func (w *wrapper) Error() string { return w.cause.Error() }
func (w *wrapper) Unwrap() error { return w.cause }

func TestAWrappedNilPointerIsAnOrdinaryFailure(t *testing.T) {
	var slip *wrapper
	for name, fail := range map[string]func() error{
		"wrapped":           func() error { return fmt.Errorf("%w: %w", slip, errB) },
		"wrapped by a type": func() error { return &wrapper{fmt.Errorf("%w: %w", errB, &wrapper{slip})} },
		"in a panic":        func() error { panic(fmt.Errorf("%w: %w", slip, errB)) },
	} {
		t.Run(name, func(t *testing.T) {
			cfg := config(func(context.Context, broker.Message) error { return fail() },
				skip().ApplyTo(is(errA)), retry(1).ApplyTo(is(errB)), move("D"))
			consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
				k.Send("T", "m0")
				k.Settle()
				assert.Equal(t, []errorpolicy.Action{errorpolicy.ActionRetry, errorpolicy.ActionMove}, k.Decisions())
				assert.Contains(t, k.Broker.Messages("D")[0].Headers.Get("x-failure-reason"), "a nil *consumer_test.wrapper")
			})
		})
	}
}
