package deadletter_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/deadletter"
)

func TestATrialLeavesItsLettersOpenAndIsNotRepeated(t *testing.T) {
	inScene(t, func(s *scene) {
		s.failInBilling(8)
		s.b.CreateTopic("trial", 1)
		s.b.CreateTopic("other", 1)
		s.consume("tester", "trial", new(recorder).handle)
		trial := deadletter.Request{Action: deadletter.Redrive, To: "trial", Limit: 5}
		stale := s.plan(trial)
		assert.Equal(s, 5, stale.StayOpen)
		assert.Equal(s, 5, s.do(trial).Done)
		assert.Equal(s, 8, s.count(deadletter.Open))

		s.reopen()
		assert.Equal(s, 5, s.plan(trial).AlreadySent)
		assert.Equal(s, 3, s.do(trial).Done)
		result, err := stale.Run(s.Context(), "bob", nil)
		require.NoError(s, err)
		assert.Equal(s, deadletter.Result{Skipped: 5}, result)
		assert.Len(s, s.b.Messages("trial"), 8)
		assert.Equal(s, 8, s.plan(deadletter.Request{Action: deadletter.Redrive, To: "other"}).Count)

		assert.Equal(s, 8, s.do(redriveAll).Done)
		billing := new(recorder)
		s.start(billing.handle, []string{"T"})
		assert.Equal(s, 8, billing.calls())
	})
}

func TestALetterIsClosedWhereItsGroupReads(t *testing.T) {
	inScene(t, func(s *scene) {
		s.failInBilling(3)
		s.b.Append("D", broker.Message{Headers: headers("x-source-topic", "T", "x-source-consumer-group-id", "shipping")})
		s.b.Append("D", broker.Message{Headers: headers("topic_poisoned", "U")})
		s.b.Append("D", broker.Message{Headers: headers("topic_poisoned", "T")})
		s.start(new(recorder).handle, []string{"U"})

		assert.Equal(s, 6, s.do(deadletter.Request{Action: deadletter.Redrive, To: "U"}).Done)
		assert.Equal(s, 4, s.count(deadletter.Redriven), "billing's, and the one with no group that came from U")
	})
}

func TestRestoreReopensRedrivenLettersOnlyIfAskedTo(t *testing.T) {
	inScene(t, func(s *scene) {
		s.fill(9)
		s.b.CreateTopic("trial", 1)
		trial := deadletter.Request{Action: deadletter.Redrive, To: "trial"}
		s.do(trial)
		s.do(redriveAll)
		one := s.letters(deadletter.Filter{})[0].Message
		restore := deadletter.Request{Action: deadletter.Restore}
		assert.Zero(s, s.plan(restore).Count)
		restore.Filter.At = []broker.Span{{Partition: one.Partition, End: 100}}
		assert.Zero(s, s.plan(restore).Count)
		restore.Filter.At[0].End = 1
		assert.Equal(s, 1, s.do(restore).Done)

		time.Sleep(time.Second)
		assert.Contains(s, s.plan(restoreRedriven).Warnings[0], "8 of the chosen letters were redriven")
		assert.Equal(s, 8, s.do(restoreRedriven).Done)
		assert.Equal(s, 9, s.plan(trial).Count)
		assert.Equal(s, 9, s.do(redriveAll).Done)
	})
}
