package stranded_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer"
)

// startWithoutRetryStep runs a consumer that no longer reads the retry topic.
func (w *world) startWithoutRetryStep(f *finder, group string, formerGroups ...string) (stop func()) {
	cfg := f.config(group, formerGroups...)
	cfg.Request.Destinations = nil
	w.startWith(f, cfg)
	stop = w.run(group, f, withoutRetryStep)
	f.Assigned(w.Context(), nil)
	return stop
}

func TestCopiesInATopicThatTheGroupHasLeftAreReportedAndTheRemedyWorks(t *testing.T) {
	inWorld(t, func(w *world) {
		w.leaveCopiesAmongFinished("g")
		f := w.newFinder()
		stop := w.startWithoutRetryStep(f, "g")
		w.assertReport(f, retry, 20, "until its lag is 0")

		read := f.messagesRead.Load()
		f.Assigned(w.Context(), nil)
		w.assertReport(f, retry, 20)
		assert.Equal(w, read, f.messagesRead.Load(), "a rebalance reads nothing again")
		stop()

		stop = w.run("g", nil, withoutRetryStep, reading(source, retry))
		advance(wait / 2)
		assert.Len(w, w.handledBy("g"), 10, "none runs early")
		advance(wait)
		assert.Len(w, w.handledBy("g"), 30)
		assert.Zero(w, w.Lag("g", retry))
		stop()

		f = w.newFinder()
		w.startWithoutRetryStep(f, "g")
		w.assertQuiet(f)
	})
}

func TestARemovedStepIsNotReportedWhileAnotherMemberStillHasIt(t *testing.T) {
	inWorld(t, func(w *world) {
		stopOld := w.run("g", nil)
		w.send(source, 20)
		advance(time.Minute)
		f := w.newFinder()
		w.startWithoutRetryStep(f, "g")
		w.assertQuiet(f)

		stopOld()
		advance(time.Second)
		f.Assigned(w.Context(), nil)
		w.assertReport(f, retry, 20)
	})
}

func TestARenameTogetherWithARemovedStepIsReported(t *testing.T) {
	for remedy, formerGroups := range map[string][]string{"FormerGroups": nil, "until its lag is 0": {"old"}} {
		inWorld(t, func(w *world) {
			w.leaveCopies("old", 20)
			w.copyOffsets("old", "new")
			f := w.newFinder()
			w.startWithoutRetryStep(f, "new", formerGroups...)
			advance(time.Minute)
			w.assertReport(f, retry, 20, remedy)
		})
	}
}

func TestLittleIsReadOfAnOrdinaryTopicThatTheGroupHasLeft(t *testing.T) {
	for _, c := range []struct{ size, sent, read int }{{1, 5000, 1000}, {512 << 10, 10, 2}} {
		inWorld(t, func(w *world) {
			w.leaveCopies("g", 0, withoutRetryStep, func(cfg *consumer.Config) {
				cfg.Topics = []string{"clicks"}
				w.send("clicks", 1)
			})
			for range c.sent {
				w.Append("clicks", broker.Message{Value: make([]byte, c.size)})
			}
			f := w.newFinder()
			w.startWithoutRetryStep(f, "g")
			w.assertQuiet(f)
			assert.EqualValues(w, c.read, f.messagesRead.Load())
		})
	}
}

func TestALeftTopicThatCannotBeReadIsOneWarning(t *testing.T) {
	inWorld(t, func(w *world) {
		w.leaveCopies("g", 20)
		f := w.newFinder()
		f.readError = assert.AnError
		w.startWithoutRetryStep(f, "g")
		advance(time.Minute)
		f.Assigned(w.Context(), nil)
		advance(time.Minute)
		w.assertWarning(f, retry)
	})
}
