package deadletter_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/memory"
	"github.com/mulligan/mulligan/deadletter"
	"github.com/mulligan/mulligan/identity"
)

func TestOnlyTheGroupThatFailedHandlesTheCopy(t *testing.T) {
	inScene(t, func(s *scene) {
		own := broker.Headers{{Key: "b", Value: []byte{0xff}}, {Key: "a"}, {Key: "b", Value: []byte{}}}
		s.b.Append("T", broker.Message{Key: []byte{}, Headers: own})
		billing, audit := &recorder{err: errors.New("down")}, new(recorder)
		s.consume("billing", "T", billing.handle)
		s.consume("audit", "T", audit.handle)

		plan := s.plan(redriveAll)
		assert.Equal(s, []deadletter.Destination{{Topic: "T", Group: "billing", Count: 1, Readers: []string{"audit", "billing"}}}, plan.Destinations)
		require.Len(s, plan.Warnings, 2)
		assert.Contains(s, plan.Warnings[0], "also read by audit")
		assert.Contains(s, plan.Warnings[1], `"billing" has no members`)
		assert.Len(s, s.b.Messages("T"), 1, "a plan writes nothing")
		_, err := s.b.Spans(s.Context(), "D.journal")
		assert.ErrorIs(s, err, broker.ErrNoTopic)

		assert.Equal(s, deadletter.Result{Done: 1}, s.do(redriveAll))
		billing.err = nil
		s.consume("billing", "T", billing.handle)
		s.consume("audit", "T", audit.handle)
		assert.Len(s, audit.seen, 1)
		require.Len(s, billing.seen, 3)
		back := billing.seen[2]
		assert.Equal(s, []byte{}, back.Key)
		assert.Nil(s, back.Value)
		assert.Equal(s, own, back.Headers[:3])
		assert.Equal(s, 1, back.Attempt())
		assert.Equal(s, identity.Of(billing.seen[0]), identity.Of(back))
	})
}

func TestACopyToANamedTopicIsForEveryGroup(t *testing.T) {
	inScene(t, func(s *scene) {
		s.fill(1)
		s.b.CreateTopic("U", 1)
		s.do(deadletter.Request{Action: deadletter.Redrive, To: "U"})
		other := new(recorder)
		s.consume("other", "U", other.handle)
		assert.Len(s, other.seen, 1)
	})
}

func TestAMessageThatComesBackShowsItsHistoryUntilItIsRefused(t *testing.T) {
	inScene(t, func(s *scene) {
		s.b.Append("T", broker.Message{Key: []byte("k")})
		billing := &recorder{err: errors.New("down")}
		for range 3 {
			s.consume("billing", "T", billing.handle)
			assert.Equal(s, 1, s.do(deadletter.Request{Action: deadletter.Redrive, Note: "again"}).Done)
		}
		s.consume("billing", "T", billing.handle)
		assert.Len(s, billing.seen, 8, "each round has a whole budget")

		last := s.letters(deadletter.Filter{})[3]
		assert.Equal(s, []int{3, 2}, []int{last.Redrives, last.Attempts})
		stays, err := s.topic.History(s.Context(), &last)
		require.NoError(s, err)
		require.Len(s, stays, 4)
		for i, stay := range stays[:3] {
			assert.EqualValues(s, i, stay.Position.Offset)
			assert.Equal(s, "down", stay.Letter.Error)
			assert.Equal(s, []deadletter.Entry{{Action: deadletter.Redrive, By: "ana", Note: "again", Time: stay.Time.Add(time.Minute).UTC()}}, stay.Entries)
		}

		plan := s.plan(redriveAll)
		assert.Zero(s, plan.Count)
		assert.Equal(s, map[deadletter.State]int{deadletter.Redriven: 3}, plan.LeftOut)
		require.Len(s, plan.Refused, 1)
		assert.Equal(s, last.Message.Position(), plan.Refused[0].First)
		assert.Equal(s, 1, s.do(deadletter.Request{Action: deadletter.Redrive, Force: true}).Done, "force sends none of the others again")
	})
}

func TestRedrivesAreCountedThroughAnotherFramework(t *testing.T) {
	s := newScene(t)
	s.fill(1)
	s.do(redriveAll)
	back := s.b.Messages("T")[0]
	back.Headers = append(back.Headers, headers("kafka_dlt-original-topic", "T", "kafka_dlt-exception-message", "again")...)
	s.b.Append("D", back)

	l := s.letters(deadletter.Filter{Error: "again"})[0]
	assert.Equal(t, deadletter.Spring, l.Format)
	assert.Equal(t, 1, l.Redrives)
	stays, err := s.topic.History(t.Context(), &l)
	require.NoError(t, err)
	assert.Len(t, stays, 2)
}

func TestLettersWithNowhereToGoAreRefusedAndTheRestSent(t *testing.T) {
	s := newScene(t)
	s.fill(1)
	for _, hs := range []broker.Headers{
		nil,
		headers("topic_poisoned", "gone"),
		headers("topic_poisoned", "D"),
		headers("__dlq.errors.topic", "T"),
		headers("x-source-topic", "T", "x-source-partition", "0", "x-source-offset", "7", "x-moved-to", "D", "x-moved-checksum", "1"),
	} {
		s.b.Append("D", broker.Message{Headers: hs})
	}
	plan := s.plan(redriveAll)
	assert.Equal(t, 1, plan.Count)
	assert.Len(t, plan.Refused, 5)

	assert.Equal(t, 5, s.do(deadletter.Request{Action: deadletter.Redrive, To: "T"}).Done, "a pointer has nothing to send")
	for _, m := range s.b.Messages("T") {
		assert.Equal(t, m.Position(), m.Origin(), "borrowed headers lend no identity")
	}
}

func TestAMirroredLetterGoesBack(t *testing.T) {
	inScene(t, func(s *scene) {
		s.b.Append("T", broker.Message{Value: []byte("v")})
		s.consume("billing", "T", (&recorder{err: errors.New("down")}).handle)
		s.b.Append("west.D", s.b.Messages("D")...)
		s.topic, _ = deadletter.New(s.b, deadletter.Config{Topic: "west.D"})
		assert.Equal(s, deadletter.Mulligan, s.letters(deadletter.Filter{})[0].Format)
		assert.Equal(s, 1, s.do(redriveAll).Done)
	})
}

func TestALimitTakesTheOldestAndKeepsEachKeysOrder(t *testing.T) {
	s := newScene(t)
	s.fill(900)
	late := s.b.Messages("D")[0]
	late.Value, late.Time = []byte("900"), time.Unix(1, 0) // its producer's clock was wrong
	s.b.Append("D", late)

	plan := s.plan(deadletter.Request{Action: deadletter.Redrive, Limit: 10})
	assert.Equal(t, []int{10, 891}, []int{plan.Count, plan.OverLimit})
	s.do(plan.Request)
	for _, m := range s.b.Messages("T") {
		assert.Less(t, numberOf(m), 10)
	}
	s.do(redriveAll)
	assert.Zero(t, s.assertAllArrived(901))
}

func TestTheRateIsKept(t *testing.T) {
	inScene(t, func(s *scene) {
		s.fill(301)
		start := time.Now()
		s.do(deadletter.Request{Action: deadletter.Redrive, Rate: 2})
		assert.Equal(s, 150*time.Second, time.Since(start))
	})
}

func TestARunTakesWhatWasPlannedAndNobodyElseHas(t *testing.T) {
	s := newScene(t)
	s.fill(9)
	plan, other := s.plan(redriveAll), *s
	s.fill(5)
	other.reopen()
	other.do(deadletter.Request{Action: deadletter.Dismiss, Filter: deadletter.Filter{MessageID: "id8"}})

	result, err := plan.Run(t.Context(), "ana", nil)
	require.NoError(t, err)
	assert.Equal(t, deadletter.Result{Done: 8, Skipped: 1}, result)
	result, err = plan.Run(t.Context(), "ana", nil)
	require.NoError(t, err)
	assert.Equal(t, deadletter.Result{Skipped: 9}, result)
	assert.Zero(t, s.assertAllArrived(8))
}

func TestADismissalIsUndone(t *testing.T) {
	s := newScene(t)
	s.fill(9)
	assert.Equal(t, 3, s.do(deadletter.Request{Action: deadletter.Dismiss, Filter: deadletter.Filter{Error: "card"}}).Done)
	assert.Equal(t, 6, s.do(redriveAll).Done)
	s.reopen()
	assert.Equal(t, 3, s.do(deadletter.Request{Action: deadletter.Restore}).Done)
	assert.Equal(t, []int{3, 6, 0}, []int{s.count(deadletter.Open), s.count(deadletter.Redriven), s.count(deadletter.Dismissed)})

	again := deadletter.Request{Action: deadletter.Redrive, Filter: deadletter.Filter{States: []deadletter.State{deadletter.Redriven}}}
	assert.Equal(t, 6, s.do(again).Done, "a state that is named is sent again")
}

func TestBadRequestsAreRefused(t *testing.T) {
	s := newScene(t)
	for cause, req := range map[string]deadletter.Request{
		"no action":           {},
		"limit":               {Action: deadletter.Redrive, Limit: -1},
		"rate":                {Action: deadletter.Redrive, Rate: -1},
		"for a redrive":       {Action: deadletter.Dismiss, To: "T"},
		"names a destination": {Action: deadletter.Redrive, Close: true},
		"its journal":         {Action: deadletter.Redrive, To: "D.journal"},
		`no such topic: "U`:   {Action: deadletter.Redrive, To: "U"},
		"not before":          {Action: deadletter.Redrive, Filter: deadletter.Filter{Since: time.Unix(2, 0), Until: time.Unix(1, 0)}},
	} {
		_, err := s.topic.Plan(t.Context(), req, nil)
		assert.ErrorContains(t, err, cause)
	}
}

func TestALetterFromAnotherBrokerGoesBackOnlyViaThatOne(t *testing.T) {
	s, devices := newScene(t), new(memory.Queues)
	s.fill(1)
	s.b.Append("D", broker.Message{Value: []byte("v"), Headers: headers("x-source-topic", "T", "x-failure-system", "memory", "x-failure-reason", "bad")})
	plan := s.plan(redriveAll)
	require.Len(t, plan.Refused, 1)
	assert.Contains(t, plan.Refused[0].Reason, "another broker")

	s.topic, _ = deadletter.New(s.b, deadletter.Config{Topic: "D", Via: devices})
	assert.Equal(t, deadletter.Result{Done: 1}, s.do(redriveAll))
	require.Len(t, devices.Messages("T"), 1)
	assert.Equal(t, "v", string(devices.Messages("T")[0].Value))
	assert.Empty(t, s.b.Messages("T"))
	assert.Equal(t, 1, s.count(deadletter.Redriven))
}
