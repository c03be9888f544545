package compat_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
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

// The working tree marks such a message in the ledger with empty ranges: one if its
// letter was refused, and two if the letter is stored and its notification was refused.
func TestAMessageWhoseWriteWasRefusedIsNotPassedOver(t *testing.T) {
	for refusing, lettersStored := range map[string]int64{"dlq": 0, "notifications": 1} {
		for _, order := range []string{"partition", "key", "none"} {
			t.Run(refusing+",order="+order, func(t *testing.T) {
				flags := []string{"-order", order, "-reject", "declined", "-notify"}
				bothWays(t, func(t *testing.T, s *service, writer, reader version) {
					notifications := s.createTopic("notifications")
					s.configure(s.name+"."+refusing, "max.message.bytes", "64") // no record is that small
					s.send(s.orders, "ana:before", "bo:declined", "bo:behind", "cy:after")
					// A second letter from the second run would show that the ledger has no mark.
					calls := s.runUntilRefused(writer, flags...)
					if writer == current {
						calls = append(calls, s.runUntilRefused(writer, flags...)...)
					}
					require.Equal(t, lettersStored, s.size(t, s.dlq))
					s.configure(s.name+"."+refusing, "max.message.bytes", "1000000")

					calls = append(calls, s.start(reader, flags...).finish()...)

					assert.Subset(t, handled(calls), []string{"ana:before", "bo:behind", "cy:after"})
					assert.Positive(t, s.size(t, s.dlq), "letters")
					assert.EqualValues(t, 1, s.size(t, notifications), "notifications")
					if reader == released && s.size(t, s.dlq) > 1 {
						t.Log("a rollback writes the letter again")
					}
				})
			})
		}
	}
}

// runUntilRefused runs a worker until the broker refuses one of its writes as too
// large, and returns its calls. The release then ends by itself.
func (s *service) runUntilRefused(v version, flags ...string) []call {
	s.t.Helper()
	w := s.start(v, flags...)
	s.await(func(c *assert.CollectT) { assert.Contains(c, readFile(c, w.log), broker.ErrTooLarge.Error()) })
	if v == current {
		return w.stop()
	}
	require.Equal(s.t, 1, w.exitCode(), "the worker's exit code")
	return w.calls(s.t)
}
