package compat_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// wait is long enough for the next worker to start before a copy is due.
const wait = 4 * time.Second

func TestARetryCopyKeepsItsDueTimeCountsAndRoute(t *testing.T) {
	bothWays(t, func(t *testing.T, s *service, writer, reader version) {
		orders := s.send(s.orders, "ana:order", "bo:misfiled")
		refunds := s.send(s.refunds, "cy:refund")
		w := s.start(writer, "-fail", ".", "-forward", "misfiled", "-wait", wait.String(), "-stick-copies")
		s.awaitSize(s.retry, 3)
		before := w.stop()

		// This worker has no wait of its own, so only the copy can make it wait.
		after := s.start(reader, "-fail", ".").finish()

		for _, want := range []struct {
			identity, route, key, value string
			failures                    int
		}{
			{orders[0], "orders", "ana", "ana:order", 2},
			{refunds[0], "refunds", "cy", "cy:refund", 2},
			{orders[1], "refunds", "bo", "bo:misfiled", 3}, // its route is not that of its origin
		} {
			// The retry in place is spent, and one of the two moves is left.
			calls := callsOf(after, want.identity)
			require.Len(t, calls, 2, "calls for %s among %+v", want.value, after)
			for i, got := range calls {
				assert.Equal(t, call{
					Route: want.route, Topic: s.retry, Key: want.key, Value: want.value, Tenant: "acme",
					Identity: want.identity, Attempt: want.failures + 1 + i, Time: got.Time,
				}, got)
			}
			failed := callsOf(before, want.identity)[want.failures-1].Time
			assert.GreaterOrEqual(t, calls[0].Time.Sub(failed), wait, "the wait of %s", want.value)
		}
		assert.EqualValues(t, 3, s.size(t, s.dlq))
	})
}

func TestARetryCopyRunsOnlyInTheGroupThatMovedIt(t *testing.T) {
	bothWays(t, func(t *testing.T, s *service, writer, reader version) {
		s.send(s.orders, "order")
		w := s.start(writer, "-fail", ".", "-stick-copies")
		s.awaitSize(s.retry, 1)
		w.stop()

		own, other := s.start(reader), s.startIn(s.name+".audit", reader)

		assert.Equal(t, []string{"order"}, handled(own.finish()))
		calls := other.finish()
		require.Len(t, calls, 1, "the other group handles the order, and not the copy")
		assert.Equal(t, s.orders, calls[0].Topic)
	})
}

func TestACopyThatWasWrittenAgainBeforeRetentionRunsOnceWhenDue(t *testing.T) {
	const wait = 8 * time.Second
	bothWays(t, func(t *testing.T, s *service, writer, reader version) {
		s.configure(s.retry, "retention.ms", "6000")
		ids := s.send(s.orders, "order")
		w := s.start(writer, "-fail", ".", "-wait", wait.String(), "-stick-copies")
		s.awaitSize(s.retry, 1)
		failed := w.stop()[1].Time

		w = s.start(current, "-stick-copies")
		s.awaitSize(s.retry, 2)
		s.configure(s.retry, "retention.ms", "-1") // or Kafka could delete it while the next worker starts
		w.stop()

		calls := s.start(reader).finish()
		require.Len(t, calls, 1)
		assert.Equal(t, s.handledCopy(ids[0], calls[0].Time), calls[0])
		assert.GreaterOrEqual(t, calls[0].Time.Sub(failed), wait)
	})
}

func TestACopyThatWasTakenOverRunsOnceInItsNewGroup(t *testing.T) {
	bothWays(t, func(t *testing.T, s *service, writer, reader version) {
		ids := s.send(s.orders, "order")
		w := s.start(writer, "-fail", ".", "-wait", wait.String(), "-stick-copies")
		s.awaitSize(s.retry, 1)
		failed := w.stop()[1].Time

		renamed := s.name + ".payments"
		commits, err := s.admin.FetchOffsets(t.Context(), s.group)
		require.NoError(t, err)
		require.NoError(t, s.admin.CommitAllOffsets(t.Context(), renamed, commits.Offsets()))
		w = s.startIn(renamed, current, "-former", s.group, "-stick-copies")
		s.awaitSize(s.retry, 2)
		w.stop()

		// A rollback may keep the new name, or go back to the old one.
		for _, w := range []*worker{s.startIn(renamed, reader), s.start(reader)} {
			calls := w.finish()
			require.Len(t, calls, 1, w.group)
			assert.Equal(t, s.handledCopy(ids[0], calls[0].Time), calls[0], w.group)
			assert.GreaterOrEqual(t, calls[0].Time.Sub(failed), wait, w.group)
		}
	})
}

// handledCopy is the call that handles the first retry copy of "order".
func (s *service) handledCopy(identity string, at time.Time) call {
	return call{Route: "orders", Topic: s.retry, Value: "order", Tenant: "acme", Identity: identity, Attempt: 3, Time: at, Handled: true}
}
