package amqp_test

import (
	"context"
	"crypto/tls"
	"flag"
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
)

var long = flag.Bool("long", false, "run the restart loops with 1,000 messages and the default prefetch")

// backlog returns how many messages a restart loop has, and a prefetch of about a quarter.
func backlog() (total, prefetch int) {
	if *long {
		return 1000, 256
	}
	return 120, 32
}

// ids empties a queue that has no consumer left, and returns its messages' ids in order.
func (s *scene) ids(queue string) (ids []string) {
	s.await("no consumer", func() bool { return s.look(queue).Consumers == 0 })
	for _, d := range s.take(queue) {
		ids = append(ids, d.MessageId)
	}
	return ids
}

func upTo(n int) (ids []string) {
	for i := range n {
		ids = append(ids, strconv.Itoa(i))
	}
	return ids
}

// wear delivers the first n messages of a queue and gives them back, so many times.
func (s *scene) wear(queue string, n, times int) {
	total := s.look(queue).Messages
	for range times {
		ch := s.channel()
		require.NoError(s, ch.Qos(n, 0, false))
		deliveries, err := ch.Consume(queue, "", false, false, false, false, nil)
		require.NoError(s, err)
		for range n {
			<-deliveries
		}
		require.NoError(s, ch.Close())
		s.holds(queue, total)
	}
}

// overfill publishes until the queue refuses, and returns the ids that it took.
func (s *scene) overfill(queue string, first int) (ids []string) {
	ch := s.channel()
	defer ch.Close()
	require.NoError(s, ch.Confirm(false))
	for i := first; ; i++ {
		id := strconv.Itoa(i)
		confirm, err := ch.PublishWithDeferredConfirm("", queue, true, false, amqp091.Publishing{MessageId: id, Body: []byte(id)})
		require.NoError(s, err)
		if !confirm.Wait() {
			return ids
		}
		ids = append(ids, id)
	}
}

func TestARestartLoopLosesNothingToTheDeliveryLimit(t *testing.T) {
	t.Parallel()
	total, prefetch := backlog()
	for name, c := range map[string]struct {
		prefix, user    string
		args            []any
		limit, restarts int
	}{
		"the default limit":                {restarts: 23},
		"a limit of 5 in an argument":      {args: []any{"x-delivery-limit", 5}, restarts: 9},
		"a limit of 1 in an argument":      {args: []any{"x-delivery-limit", 1}, restarts: 4},
		"a limit of 5 in a policy":         {prefix: limitedTo5, restarts: 9},
		"a limit that the user cannot see": {user: noConfigure, args: []any{"x-delivery-limit", 3}, restarts: 9},
		"a policy below the argument":      {prefix: limitedTo5, args: []any{"x-delivery-limit", -1}, limit: 5, restarts: 9},
		"an argument below DeliveryLimit":  {args: []any{"x-delivery-limit", 3}, limit: 20, restarts: 6},
	} {
		t.Run(name, func(t *testing.T) {
			s := parallel(t)
			b := s.broker(amqp.Config{URLs: s.as(c.user), DeliveryLimit: c.limit, Prefetch: prefetch})
			source := s.declare(s.nameWith(c.prefix+"test-"), "quorum", c.args...)
			s.publish(source, numbered(total)...)
			for range c.restarts {
				require.ErrorIs(t, s.run(b, source, failing).result(), errBad)
			}
			s.holds(source, total)
			assert.ElementsMatch(t, upTo(total), s.ids(source))
		})
	}
}

func TestARestartLoopLosesNothingFromAFullQueue(t *testing.T) {
	t.Parallel()
	total, prefetch := backlog()
	for name, args := range map[string][]any{
		"the default limit":      nil,
		"a limit of 5":           {"x-delivery-limit", 5},
		"single active consumer": {"x-delivery-limit", 2, "x-single-active-consumer", true},
	} {
		t.Run(name, func(t *testing.T) {
			s := parallel(t)
			source := s.queue("quorum", append(args, "x-max-length", total, "x-overflow", "reject-publish")...)
			b := s.broker(amqp.Config{Prefetch: prefetch})
			s.publish(source, numbered(total)...)
			want, restarts := upTo(total), 9
			if args == nil {
				restarts = 23
			}
			for range restarts {
				// A producer takes the room that the prefetch leaves, so the queue is
				// over its length once that is given back.
				require.ErrorIs(t, s.run(b, source, func(broker.Message) error {
					want = append(want, s.overfill(source, len(want))...)
					return errBad
				}).result(), errBad)
			}
			s.await("no consumer", func() bool { return s.look(source).Consumers == 0 })

			m := s.run(b, source, passing)
			var got []string
			for _, c := range m.called(len(want)) {
				got = append(got, string(c.Value))
			}
			assert.ElementsMatch(t, want, got)
		})
	}
}

func TestAProducerThatKeepsAQueueFullDoesNotHoldUpARenewal(t *testing.T) {
	s := parallel(t)
	const length = 20
	source := s.queue("quorum", "x-max-length", length, "x-overflow", "reject-publish")
	s.publish(source, numbered(length)...)
	s.wear(source, length, 3)

	ctx, stop := context.WithCancel(t.Context())
	var producer sync.WaitGroup
	defer producer.Wait()
	defer stop()
	ch := s.channel()
	producer.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(time.Millisecond) {
			assert.NoError(t, ch.Publish("", source, false, false, amqp091.Publishing{}))
		}
	})
	s.await("a full queue", func() bool { return s.look(source).Messages > length })

	// As with a distant broker, the producer refills the queue in the time of a connect.
	slow := mutualTLS(t)
	slow.VerifyConnection = func(tls.ConnectionState) error {
		time.Sleep(300 * time.Millisecond)
		return nil
	}
	m := s.run(s.broker(amqp.Config{URLs: []string{need(t, "TLS_URL")}, TLS: slow, Prefetch: length}), source, passing)
	s.await("the renewed messages", func() bool {
		handled := make(map[string]bool)
		for _, c := range m.seen() {
			if len(c.Value) > 0 {
				handled[string(c.Value)] = true
			}
		}
		return len(handled) == length
	})
}

func TestAUserWhoMayNotWriteReadsNothingThatHasALimit(t *testing.T) {
	for _, user := range []string{readOnly, noWrite} {
		t.Run(user, func(t *testing.T) {
			s := parallel(t)
			source, b := s.queue("quorum"), s.broker(amqp.Config{URLs: s.as(user)})
			s.publish(source, numbered(3)...)
			err := s.run(b, source, failing).result()
			for _, part := range []string{source, "write permission on amq.default", "NoDeliveryLimit"} {
				assert.ErrorContains(t, err, part)
			}
			left := s.take(source)
			require.Len(t, left, 3)
			assert.False(t, left[0].Redelivered)
		})
	}
}

func TestAQueueWithNoLimitKeepsItsOrderAndNeedsNoWrite(t *testing.T) {
	t.Parallel()
	total, prefetch := backlog()
	for name, c := range map[string]struct {
		user, kind string
		args       []any
		limit      int
	}{
		"made by CreateTopics":           {},
		"made by CreateTopics, no write": {user: noWrite},
		"classic, read-only":             {user: readOnly, kind: "classic"},
		"a limit of -1, no write":        {user: noWrite, kind: "quorum", args: []any{"x-delivery-limit", -1}},
		"said to have none, read-only":   {user: readOnly, limit: amqp.NoDeliveryLimit},
	} {
		t.Run(name, func(t *testing.T) {
			s := parallel(t)
			source := s.name()
			if c.kind == "" {
				require.NoError(t, s.broker(amqp.Config{CreateTopics: true}).Prepare(t.Context(), []broker.Destination{{Topic: source}}))
			} else {
				s.declare(source, c.kind, c.args...)
			}
			s.publish(source, numbered(total)...)
			s.wear(source, prefetch, 21)
			b := s.broker(amqp.Config{URLs: s.as(c.user), DeliveryLimit: c.limit, Prefetch: prefetch})
			m := s.run(b, source, failing)
			require.ErrorIs(t, m.result(), errBad)
			assert.NotContains(t, m.logged(), "at risk")
			s.holds(source, total)
			assert.Equal(t, upTo(total), s.ids(source))
		})
	}
}

func TestOrderIsKeptUntilAKnownLimitIsNear(t *testing.T) {
	for name, c := range map[string]struct {
		args         []any
		limit, count int
		first, says  string
	}{
		"unknown, after two restarts": {count: 2, first: "0"},
		"unknown, after three":        {count: 3, first: "1", says: "set amqp.Config.DeliveryLimit"},
		"in an argument":              {args: []any{"x-delivery-limit", 20}, count: 14, first: "0"},
		"in the config":               {limit: 20, count: 14, first: "0"},
		"near":                        {limit: 20, count: 15, first: "1"},
		"overruled":                   {args: []any{"x-delivery-limit", 3}, limit: amqp.NoDeliveryLimit, count: 3, first: "0", says: "x-delivery-limit 3"},
	} {
		t.Run(name, func(t *testing.T) {
			s := parallel(t)
			source := s.queue("quorum", c.args...)
			s.publish(source, numbered(2)...)
			s.wear(source, 1, c.count)
			m := s.run(s.broker(amqp.Config{DeliveryLimit: c.limit}), source, passing)
			assert.Equal(t, c.first, string(m.called(2)[0].Value))
			assert.Contains(t, m.logged(), c.says)
		})
	}
}

func TestADeliveryLimitOfZeroIsRefused(t *testing.T) {
	s := parallel(t)
	source := s.queue("quorum", "x-delivery-limit", 0)
	s.publish(source, numbered(1)...)
	assert.ErrorContains(t, s.run(s.broker(amqp.Config{}), source, failing).result(), "x-delivery-limit 0")
	s.holds(source, 1)
}

func TestAStartThatFailsLosesNothingToTheDeliveryLimit(t *testing.T) {
	s := parallel(t)
	source, stream, b := s.queue("quorum"), s.queue("stream"), s.broker(amqp.Config{})
	s.publish(source, numbered(1)...)
	_, err := b.Subscribe(t.Context(), broker.Request{Group: "billing", Topics: []string{source, stream}})
	require.ErrorContains(t, err, "it is a stream")
	assert.False(t, s.take(source)[0].Redelivered)
}

func TestAnAlarmUsesUpNoDeliveryLimit(t *testing.T) {
	s := alone(t)
	waiting, b, other := s.queue("quorum"), s.broker(amqp.Config{}), s.channel()
	s.publish(waiting, numbered(1)...)
	// The consumer gets its message for the last time once other is closed.
	start := func() (string, *member) {
		queue := s.queue("quorum", "x-delivery-limit", 1)
		s.publish(queue, numbered(1)...)
		_, _, err := other.Get(queue, false)
		require.NoError(t, err)
		m := s.run(b, queue, failing)
		s.await("the consumer", func() bool { return s.look(queue).Consumers > 1 })
		return queue, m
	}
	running, m := start()
	_, stopped := start()

	script(t, "ctl", "set_vm_memory_high_watermark", "absolute", "1")
	func() {
		defer script(t, "ctl", "set_vm_memory_high_watermark", "0.6")
		require.NoError(t, other.Close())
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := b.Subscribe(ctx, broker.Request{Group: "billing", Topics: []string{waiting}})
		assert.ErrorContains(t, err, "low on memory")
		m.says("low on memory")
		assert.Empty(t, m.seen(), "a handler could stop the consumer")

		stopped.says("low on memory")
		stopped.stop()
		assert.Regexp(t, dropped+".*count=1", stopped.logged())
	}()
	require.ErrorIs(t, m.result(), errBad)
	s.holds(running, 1)
	assert.False(t, s.take(waiting)[0].Redelivered)
}

func TestCollectReadsNothingUnlessItMayWrite(t *testing.T) {
	s := parallel(t)
	dead, stream := s.queue("quorum"), s.queue("stream")
	s.publish(dead, numbered(3)...)
	_, err := s.broker(amqp.Config{URLs: s.as(readOnly)}).Streams().Collect(t.Context(), dead, stream, nil)
	assert.ErrorContains(t, err, "write permission on amq.default")
	left := s.take(dead)
	require.Len(t, left, 3)
	assert.False(t, left[0].Redelivered)
}

func TestCollectTakesLettersNearTheLimitOneAtATime(t *testing.T) {
	s := parallel(t)
	link, urls := s.relayed()
	dead, stream, log := s.queue("quorum", "x-delivery-limit", 3), s.queue("stream"), s.broker(amqp.Config{URLs: urls}).Streams()
	s.publish(dead, numbered(40)...)
	s.wear(dead, 20, 2)
	_, err := log.Collect(t.Context(), dead, stream, func(int64, int64) { link.Cut() })
	require.Error(t, err)
	s.await("the letters to be back", func() bool { return s.look(dead).Messages >= 39 })
	for _, d := range s.take(dead) {
		if d.MessageId != "0" { // whose acknowledgement the cut may have lost
			assert.NotEqual(t, int64(3), d.Headers["x-delivery-count"], "letter %s", d.MessageId)
		}
	}
}

func TestCollectRefusesToReadALetterThatItCannotMoveNearTheLimit(t *testing.T) {
	s := parallel(t)
	dead, stream := s.declare(s.name(".collect-stopped"), "quorum", "x-delivery-limit", 5), s.queue("stream")
	s.publish(dead, append([]amqp091.Publishing{{MessageId: "large", Headers: amqp091.Table{"h": strings.Repeat("x", 127<<10)}}}, numbered(300)...)...)
	log := s.broker(amqp.Config{}).Streams()
	moved, err := log.Collect(t.Context(), dead, stream, nil)
	assert.ErrorIs(t, err, broker.ErrTooLarge)
	assert.Equal(t, 300, moved)
	for range 8 {
		s.holds(dead, 1)
		_, err = log.Collect(t.Context(), dead, stream, nil)
	}
	assert.ErrorContains(t, err, "is not read")
	assert.ErrorContains(t, err, dead+".collect-stopped")

	s.remove(dead + ".collect-stopped")
	assert.Equal(t, []string{"large"}, s.ids(dead))
	s.publish(dead, numbered(1)...)
	moved, err = log.Collect(t.Context(), dead, stream, nil)
	require.NoError(t, err)
	assert.Equal(t, 1, moved)
}
