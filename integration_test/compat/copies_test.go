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
