package stranded_test

import (
	"context"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/internal/moveheader"
)

// rename starts the group "new" at the offsets of "old".
func (w *world) rename(f *finder) (stop func()) {
	w.copyOffsets("old", "new")
	stop = w.run("new", f)
	f.assign(w.Context())
	return stop
}

// leaveCopiesAmongFinished leaves 20 copies that wait, and behind them 10 that only
// the group's ledger shows to be finished.
func (w *world) leaveCopiesAmongFinished(group string) {
	w.leaveCopies(group, 20)
	stop := w.run(group, nil, func(cfg *consumer.Config) {
		cfg.OnError = errorpolicy.Chain(errorpolicy.MoveMessage(retry).RetryAfter(errorpolicy.Fixed(time.Second)))
	})
	w.send(source, 10)
	advance(time.Minute)
	stop()
	require.Len(w, w.handledBy(group), 10)
	require.Equal(w, 30, w.Lag(group, retry))
}

func TestTheCopiesOfARenamedGroupAreReportedOnceWithTheirCount(t *testing.T) {
	inWorld(t, func(w *world) {
		w.leaveCopiesAmongFinished("old")
		f := w.start("new")
		w.rename(f)
		advance(2 * time.Second)
		w.assertReport(f, retry, 20, `add "old" to FormerGroups`)

		describes := f.describes.Load()
		advance(time.Hour)
		w.assertReport(f, retry, 20)
		assert.Equal(w, describes, f.describes.Load(), "nothing is left to watch")
	})
}

func TestCopiesThatWerePassedOverJustBeforeAShutdownAreReported(t *testing.T) {
	inWorld(t, func(w *world) {
		w.leaveCopies("old", 20)
		f := w.start("new")
		w.rename(f)()
		f.Close(w.Context())
		w.assertReport(f, retry, 20)
	})
}

func TestTheCopiesOfADeletedGroupAreCountedFromWhereThisGroupStarted(t *testing.T) {
	inWorld(t, func(w *world) {
		stop := w.run("old", nil)
		w.send(source, 9)
		advance(2 * wait)
		w.send(source, 20)
		stop()
		f := w.start("new")
		f.deleted.Store(new("old"))
		w.rename(f)
		advance(time.Hour)
		w.assertReport(f, retry, 20, "FormerGroups", "offset "+strconv.FormatInt(w.Committed("old", retry, 1), 10)+" in partition 1")
	})
}

func TestARollingRenameIsReportedOnceTheOldGroupHasGone(t *testing.T) {
	inWorld(t, func(w *world) {
		stopOld := w.run("old", nil)
		w.send(source, 20)
		advance(time.Minute)
		f := w.start("new")
		w.rename(f)
		advance(10 * time.Minute)
		w.Rebalance("new")
		f.assign(w.Context(), 0)
		w.assertQuiet(f)
		assert.Zero(w, f.messagesRead.Load())

		stopOld()
		advance(time.Minute)
		w.assertReport(f, retry, 20)
	})
}

func TestALiveGroupIsNotReportedThroughARebalanceOrARestart(t *testing.T) {
	inWorld(t, func(w *world) {
		// This member keeps the group in a rebalance until it leaves.
		slow, err := w.Subscribe(w.Context(), broker.Request{Group: "other", Topics: []string{"elsewhere"}})
		require.NoError(w, err)
		w.leaveCopies("other", 20)
		_, err = slow.Join(w.Context())
		require.NoError(w, err)
		stop := w.run("other", nil)
		f := w.start("new")
		w.copyOffsets("other", "new")
		w.run("new", f)
		advance(5 * time.Minute)

		require.NoError(w, slow.Close(w.Context()))
		stop()
		advance(25 * time.Second)
		w.run("other", nil)
		advance(wait)
		require.Len(w, w.handledBy("other"), 20)
		w.assertQuiet(f)

		describes := f.describes.Load()
		assert.Less(w, describes, int64(wait/(10*time.Second)))
		advance(time.Hour)
		assert.Equal(w, describes, f.describes.Load(), "its commit has passed the copies")
	})
}

func TestALiveGroupThatReadsOnlyOtherTopicsIsReported(t *testing.T) {
	inWorld(t, func(w *world) {
		w.leaveCopies("old", 20)
		w.run("old", nil, withoutRetryStep)
		f := w.start("new")
		w.rename(f)
		advance(time.Minute)
		w.assertReport(f, retry, 20)
	})
}

func TestCopiesFromAnotherRouteCostNoRequestAndAreNotCounted(t *testing.T) {
	inWorld(t, func(w *world) {
		stop := w.run("old", nil, reading(source, "refunds"))
		w.send("refunds", 5)
		stop()
		f := w.start("new")
		stop = w.rename(f)
		advance(time.Minute)
		stop()
		w.assertQuiet(f)
		assert.EqualValues(w, 1, f.describes.Load(), "of its own group")
		assert.Zero(w, f.messagesRead.Load())

		w.leaveCopies("old", 20, reading(source, "refunds"))
		w.rename(f)
		advance(time.Minute)
		w.assertReport(f, retry, 20)
	})
}

func TestARedrivenLetterIsReportedOnlyIfItsGroupsCommitIsBehindIt(t *testing.T) {
	for group, stranded := range map[string]bool{"old": true, "long-gone": false} {
		inWorld(t, func(w *world) {
			w.leaveCopies("old", 6, withoutRetryStep)
			redrive := &moveheader.Redrive{To: source, For: group, Count: 1, Origin: broker.Position{Topic: source}}
			w.Append(source, new(moveheader.Stamper).StampRedrive(redrive, &broker.Message{Value: []byte("order")}, nil))
			w.send(source, 100)
			f := w.start("new")
			w.rename(f)
			advance(time.Minute)
			if stranded {
				w.assertReport(f, source, 1, "set its offsets in this topic back")
			} else {
				w.assertQuiet(f)
			}
			assert.LessOrEqual(w, f.messagesRead.Load(), int64(1))
		})
	}
}

func TestACheckWaitsOutAnOutage(t *testing.T) {
	inWorld(t, func(w *world) {
		w.leaveCopies("old", 20)
		f := w.start("new")
		f.describe.Store(&errAway)
		w.rename(f)
		advance(10 * time.Minute)
		f.describe.Store(nil)
		advance(time.Minute)
		w.assertReport(f, retry, 20)
		w.assertWarning(f, errAway.Error())
	})
}

func TestAGroupThatMayNotBeDescribedIsOneWarning(t *testing.T) {
	inWorld(t, func(w *world) {
		w.leaveCopies("old", 20)
		f := w.start("new")
		f.describe.Store(&errDenied)
		w.rename(f)
		advance(time.Hour)
		w.assertWarning(f, "FormerGroups")
		assert.EqualValues(w, 2, f.describes.Load())
	})
}

func TestManyGroupNamesTakeBoundedMemoryAndLeaveRoomForLaterOnes(t *testing.T) {
	inWorld(t, func(w *world) {
		f := w.start("new")
		for i := range 10_000 {
			f.PassedOver(broker.Position{Topic: retry}, moveheader.Address{Group: strconv.Itoa(i), Route: source, Due: time.Now()})
		}
		advance(time.Minute)
		assert.LessOrEqual(w, f.describes.Load(), int64(256))

		w.leaveCopies("old", 20)
		w.rename(f)
		advance(time.Minute)
		w.assertReport(f, retry, 20)
	})
}

func TestPassingOverAllocatesNothing(t *testing.T) {
	inWorld(t, func(w *world) {
		f, at, to := w.start("new"), broker.Position{Topic: retry}, moveheader.Address{Group: "other", Route: source, Due: time.Now()}
		f.PassedOver(at, to)
		synctest.Wait()
		assert.Zero(w, testing.AllocsPerRun(100, func() {
			at.Offset++
			f.PassedOver(at, to)
		}))
		ended, cancel := context.WithCancel(w.Context())
		cancel()
		f.Close(ended)
		assert.Zero(w, f.describes.Load())
	})
}
