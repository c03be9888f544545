package compat_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The release may ignore newer commit metadata, and so repeat work. These tests
// log such a cost, which belongs in the changelog, and fail on a loss.

func TestTheLedgerPassesOverOnlyFinishedWork(t *testing.T) {
	values := []string{"ana:1", "bo:stuck", "cy:1", "stuck", "no key", "cy:stuck", "bo:2", "ana:2", "cy:3", "stuck too", "last"}
	for order, test := range map[string]struct {
		calls      int // of the writer
		unfinished []string
	}{
		"key":  {9, []string{"bo:stuck", "stuck", "cy:stuck", "bo:2", "cy:3", "stuck too"}},
		"none": {11, []string{"bo:stuck", "stuck", "cy:stuck", "stuck too"}},
	} {
		t.Run("order="+order, func(t *testing.T) {
			bothWays(t, func(t *testing.T, s *service, writer, reader version) {
				s.send(s.orders, values...)
				w := s.start(writer, "-order", order, "-stick", "stuck")
				w.awaitCalls(test.calls)
				require.ElementsMatch(t, values, slices.Concat(handled(w.stop()), test.unfinished))
				s.send(s.orders, "ana:new")
				want := append(slices.Clone(test.unfinished), "ana:new")

				got := handled(s.start(reader, "-order", order).finish())

				assert.Subset(t, got, want, "unfinished work was passed over")
				if reader == current {
					assert.ElementsMatch(t, want, got, "finished work was repeated")
				} else if len(got) > len(want) {
					t.Logf("a rollback repeats %d finished messages", len(got)-len(want))
				}
			})
		})
	}
}

func TestTheCrashGuardCountsTheOtherVersionsCrashes(t *testing.T) {
	const crashesToCondemn = 4
	flags := []string{"-guard", "-crash", "fatal"}
	bothWays(t, func(t *testing.T, s *service, writer, reader version) {
		ids := s.send(s.orders, "before", "fatal", "after")
		var calls []call
		// After these, the record has both unclean ends and a suspect.
		for range crashesToCondemn - 1 {
			calls = append(calls, s.start(writer, flags...).awaitCrash()...)
		}

		crashes := 0
		condemned := func(c *assert.CollectT) { assert.Positive(c, s.size(c, s.dlq), "dead letters") }
		w := s.start(reader, flags...)
		for ; !w.awaitOrExit(condemned); w = s.start(reader, flags...) {
			calls = append(calls, w.awaitCrash()...)
			crashes++
			require.LessOrEqual(t, crashes, crashesToCondemn, "the message is never condemned")
		}
		calls = append(calls, w.finish()...)

		assert.Subset(t, handled(calls), []string{"before", "after"})
		letters := s.letters(reader)
		require.Len(t, letters, 1)
		assert.Equal(t, ids[1], letters[0].MessageID)
		if reader == current {
			assert.Equal(t, 1, crashes, "crashes after the upgrade")
		} else if crashes > 1 {
			t.Logf("a rollback costs %d more crashes", crashes-1)
		}
	})
}
