package stranded_test

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/memory"
	"github.com/mulligan/mulligan/consumer/internal/stranded"
	"github.com/mulligan/mulligan/internal/moveheader"
)

func TestATakeoverWorksAfterTheCommitHasPassedTheCopies(t *testing.T) {
	inWorld(t, func(w *world) {
		w.leaveCopiesAmongFinished("old")
		w.rename(w.start("new"))()
		require.Zero(w, w.Lag("new", retry))
		originals := make(map[string]broker.Message)
		for _, m := range w.Messages(retry) {
			originals[fmt.Sprintf("%v@%d", m.Position(), m.Time.UnixMilli())] = m
		}

		f := w.start("new", "old")
		w.run("new", f)
		f.assign(w.Context())
		require.Len(w, w.takenOver(), 20)
		assert.Equal(w, 20, f.taken)
		advance(wait - 2*time.Minute)
		assert.Empty(w, w.handledBy("new"), "none runs early")
		advance(90 * time.Second)
		require.Len(w, w.handledBy("new"), 20)
		for _, m := range w.handledBy("new") {
			from := m.Headers.Get(broker.HeaderTakenOverFrom)
			require.Contains(w, originals, from)
			original := originals[from]
			assert.Equal(w, original.Partition, m.Partition)
			assert.Equal(w, original.Origin(), m.Origin())
			assert.Equal(w, original.Headers.Get(broker.HeaderRetryAt), m.Headers.Get(broker.HeaderRetryAt))
			assert.Equal(w, 2, m.Attempt())
			delete(originals, from)
		}
		w.assertQuiet(f)
	})
}

func TestEachOwnerTakesOverItsOwnPartitionsAndNothingTwice(t *testing.T) {
	inWorld(t, func(w *world) {
		w.leaveCopies("old", 20)
		inFirst := len(slices.DeleteFunc(w.Messages(retry), func(m broker.Message) bool { return m.Partition != 0 }))
		first := w.start("new", "old")
		first.assign(w.Context(), 0)
		assert.Len(w, w.takenOver(), inFirst)

		read := first.messagesRead.Load()
		first.assign(w.Context(), 0)
		assert.EqualValues(w, inFirst, first.messagesRead.Load()-read, "it reads only what is new")

		w.start("new", "old").assign(w.Context())
		assert.Len(w, w.takenOver(), 20)

		later := w.start("new")
		w.rename(later)
		advance(time.Minute)
		w.assertQuiet(later)
	})
}

func TestATakeoverThatIsCutShortIsFinishedByTheNextOwner(t *testing.T) {
	inWorld(t, func(w *world) {
		w.leaveCopies("old", 20)
		var writes atomic.Int64
		w.FailWrites(func(broker.Message) error {
			if writes.Add(1) > 9 {
				return errAway
			}
			return nil
		})
		session, end := context.WithCancel(w.Context())
		f := w.start("new", "old")
		f.assign(session)
		advance(time.Minute)
		end()
		advance(time.Minute)
		w.FailWrites(nil)
		advance(10 * time.Minute)
		require.Len(w, w.takenOver(), 9, "it writes nothing once it has lost the partitions")

		f.assign(w.Context())
		assert.Len(w, w.takenOver(), 20)
		w.assertQuiet(f)
	})
}

func TestATakeoverWaitsForTheFormerGroupToGoAndFollowsItsReturn(t *testing.T) {
	inWorld(t, func(w *world) {
		stopOld := w.run("old", nil)
		w.send(source, 20)
		advance(time.Minute)
		f := w.start("new", "old")
		w.copyOffsets("old", "new")
		w.run("new", f, withoutRetryStep, reading(retry))
		f.assign(w.Context())
		advance(time.Minute)
		assert.Empty(w, w.takenOver())

		stopOld()
		advance(time.Minute)
		assert.Len(w, w.takenOver(), 20)

		w.leaveCopies("old", 5)
		advance(time.Minute)
		assert.Len(w, w.takenOver(), 25)
		w.assertQuiet(f)
	})
}

func TestATakeoverKeepsTheCommitsOfAGroupThatIsDeletedMeanwhile(t *testing.T) {
	inWorld(t, func(w *world) {
		w.leaveCopiesAmongFinished("old")
		f := w.start("new", "old")
		f.deleted.Store(new("old"))
		f.assign(w.Context())
		assert.Len(w, w.takenOver(), 20)
	})
}

func TestCopiesAreTakenOverOnceThroughTwoRenames(t *testing.T) {
	inWorld(t, func(w *world) {
		w.leaveCopies("old", 20)
		f := w.start("new", "old")
		w.rename(f)()
		f.Close(w.Context())

		w.copyOffsets("new", "newest")
		w.start("newest", "old", "new").assign(w.Context())
		w.run("newest", nil)
		advance(2 * wait)
		assert.Len(w, w.handledBy("newest"), 20)
	})
}

func TestAFormerGroupsCopiesFromAnotherRouteAreLeftAndReported(t *testing.T) {
	inWorld(t, func(w *world) {
		w.send("refunds", 5)
		w.leaveCopies("old", 20, reading(source, "refunds"))
		f := w.start("new", "old")
		f.assign(w.Context())
		f.assign(w.Context())
		assert.Len(w, w.takenOver(), 20)
		w.assertReport(f, retry, 5, "does not have the route")
	})
}

func TestARefusedCopyCostsOnlyItselfAndIsTriedAgain(t *testing.T) {
	inWorld(t, func(w *world) {
		w.leaveCopies("old", 20)
		w.FailWrites(func(m broker.Message) error {
			if string(m.Key) == "7" || m.Headers.Get(broker.HeaderFailureReason) != "" {
				return broker.ErrTooLarge
			}
			return nil
		})
		f := w.start("new", "old")
		f.describe.Store(&errAway)
		f.assign(w.Context())
		f.describe.Store(nil)
		advance(10 * time.Minute)
		assert.Len(w, w.takenOver(), 19)
		w.assertReport(f, retry, 1, broker.ErrTooLarge.Error())
		w.assertWarning(f, errAway.Error())

		w.FailWrites(nil)
		advance(2 * time.Minute)
		assert.Len(w, w.takenOver(), 20)
	})
}

func TestMoreCopiesThanAScanRemembersAreEachTakenOverOnce(t *testing.T) {
	const many = 1<<17 + 5
	inWorld(t, func(w *world) {
		w.leaveCopies("old", 1)
		m := w.Messages(retry)[0]
		m.Headers = slices.DeleteFunc(slices.Clone(m.Headers), func(h broker.Header) bool {
			return !slices.Contains([]string{broker.HeaderMovedTo, broker.HeaderMovedChecksum, broker.HeaderRetryGroup, broker.HeaderRetryAt, broker.HeaderSourceTopic}, h.Key)
		})
		for range many - 1 {
			w.Append(retry, m)
		}
		// One on each side of the limit was taken over before.
		for _, m.Offset = range []int64{0, many - 1} {
			w.Append(retry, moveheader.TakeOver(&m, "new"))
		}
		f := w.start("new", "old")
		f.assign(w.Context())
		assert.Equal(w, many-2, f.taken)
	})
}

func TestWhichCopiesAreHandledAsOwn(t *testing.T) {
	inWorld(t, func(w *world) {
		w.leaveCopies("old", 20)
		f := w.start("new", "old", "deleted")
		assert.False(w, f.HandlesAsOwn("other", retry, true))
		assert.False(w, f.HandlesAsOwn("other", source, false))
		assert.False(w, f.HandlesAsOwn("old", retry, true), "it is written again")
		assert.True(w, f.HandlesAsOwn("old", retry, false))
		assert.True(w, f.HandlesAsOwn("old", source, true), "a source is not read from the former commit")
		assert.True(w, f.HandlesAsOwn("deleted", retry, true))

		denied := w.newFinder()
		denied.describe.Store(&errDenied)
		assert.True(w, w.startWith(denied, denied.config("new", "old")).HandlesAsOwn("old", retry, true))
		w.assertWarning(denied, "Describe")

		queues := w.newFinder()
		cfg := queues.config("new", "old")
		cfg.Broker = new(memory.Queues)
		w.startWith(queues, cfg).assign(w.Context())
		queues.PassedOver(broker.Position{Topic: retry}, moveheader.Address{Group: "other", Route: source})
		assert.True(w, queues.HandlesAsOwn("old", retry, true))
		assert.False(w, queues.HandlesAsOwn("other", retry, true))

		away := w.newFinder()
		away.describe.Store(&errAway)
		_, err := stranded.Start(w.Context(), away.config("new", "old"))
		assert.ErrorIs(w, err, errAway)
	})
}
