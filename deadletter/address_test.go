package deadletter_test

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/deadletter"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/identity"
)

func TestARedriveGoesToWhoeverFailedLast(t *testing.T) {
	inScene(t, func(s *scene) {
		s.b.Append("T", broker.Message{Value: []byte("v")})
		s.b.CreateTopic("U", 1)
		first, second := &recorder{err: errors.New("down")}, &recorder{err: errors.New("down too")}
		s.consume("first", "T", first.handle)
		s.do(deadletter.Request{Action: deadletter.Redrive, To: "U", Close: true})

		c, err := consumer.New(s.b, consumer.Config{
			Group: "second", Topics: []string{"U"}, Handler: second.handle, Logger: slog.New(slog.DiscardHandler),
			OnError: errorpolicy.Chain(errorpolicy.MoveMessage("R").MaxFailedAttempts(2).RetryAfter(errorpolicy.Fixed(time.Second)), errorpolicy.MoveMessage("D")),
		})
		require.NoError(s, err)
		ctx, cancel := context.WithTimeout(s.Context(), time.Minute)
		defer cancel()
		require.NoError(s, c.Run(ctx))

		assert.Len(s, s.letters(deadletter.Filter{Source: "U", Group: "second"}), 1)
		s.do(redriveAll)
		second.err = nil
		s.consume("second", "U", second.handle)
		require.Len(s, second.seen, 4)
		assert.Equal(s, identity.Of(first.seen[0]), identity.Of(second.seen[3]))
		assert.Len(s, s.b.Messages("T"), 1)
	})
}

func TestACopyReturnsToItsPartitionAndAKeysCopiesStayTogether(t *testing.T) {
	s := newScene(t)
	for i, key := range [][]byte{[]byte("a"), []byte("b"), []byte("c"), nil, []byte("a")} {
		s.b.Append("D", broker.Message{Key: key, Value: []byte(strconv.Itoa(i)), Headers: headers("source_topic", "T", "source_partition", strconv.Itoa(i%3), "source_offset", "0")})
	}
	s.do(redriveAll)
	got := make(map[int]int)
	for _, m := range s.b.Messages("T") {
		got[numberOf(m)] = m.Partition
	}
	assert.Equal(t, map[int]int{0: 0, 1: 1, 2: 2, 3: 0, 4: 0}, got)
}

func TestLettersOfAGroupThatIsGoneAreRefused(t *testing.T) {
	inScene(t, func(s *scene) {
		s.fill(1)
		s.consume("billing-v2", "T", new(recorder).handle)
		plan := s.plan(redriveAll)
		assert.Zero(s, plan.Count)
		require.Len(s, plan.Refused, 1)
		assert.Contains(s, plan.Refused[0].Reason, `"billing", no longer reads "T"`)
		forced := s.plan(deadletter.Request{Action: deadletter.Redrive, Force: true})
		assert.Equal(s, 1, forced.Count)
		assert.Contains(s, forced.Warnings[0], "no other Mulligan group will handle")
	})
}

func TestAnotherTopicIsNotTakenForTheJournal(t *testing.T) {
	s := newScene(t)
	s.fill(1)
	s.b.Append("payments", broker.Message{Value: []byte(`{"cents":5}`)})
	dismiss := deadletter.Request{Action: deadletter.Dismiss}
	for journal, want := range map[string]string{"T": "is no journal", "payments": "none is an entry"} {
		s.topic, _ = deadletter.New(s.b, deadletter.Config{Topic: "D", Journal: journal})
		_, err := s.topic.Plan(t.Context(), dismiss, nil)
		assert.ErrorContains(t, err, want)
	}
	s.topic, _ = deadletter.New(s.b, deadletter.Config{Topic: "D", Journal: "D.jornal"})
	assert.Equal(t, []string{`there is no journal "D.jornal" yet, so every letter counts as open`}, s.plan(dismiss).Warnings)
}
