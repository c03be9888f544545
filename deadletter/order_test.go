package deadletter_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/deadletter"
	"github.com/mulligan/mulligan/errorpolicy"
)

// fillShuffled appends n letters in a random order. Letter i stood in partition i%3
// of T at offset i/3, with a random timestamp, and every other one has no key.
func (s *scene) fillShuffled(n, valueBytes int) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, i := range random.Perm(n) {
		m := broker.Message{Value: fmt.Appendf(nil, "%0*d", valueBytes, i), Headers: headers(
			"x-source-topic", "T", "x-source-partition", strconv.Itoa(i%3), "x-source-offset", strconv.Itoa(i/3),
			"x-source-timestamp", time.Unix(random.Int64N(1000), 0).Format(time.RFC3339),
		)}
		if i%2 == 0 {
			m.Key = []byte("k" + strconv.Itoa(i%12))
		}
		s.b.Append("D", m)
	}
}

// assertInOriginsOrder checks that T has each letter of fillShuffled where it stood.
func (s *scene) assertInOriginsOrder(n int) {
	copies := s.b.Messages("T")
	require.Equal(s, n, len(copies)) //nolint:testifylint // Len would print them all
	for _, m := range copies {
		require.Equal(s, int(m.Offset)*3+m.Partition, numberOf(m))
	}
}

func TestLettersAreRedrivenInTheirOriginsOrder(t *testing.T) {
	for name, redrive := range map[string]func(*scene){
		"at once":      func(s *scene) { s.do(redriveAll) },
		"with a limit": func(s *scene) { s.do(deadletter.Request{Action: deadletter.Redrive, Limit: 70}) },
		"with a rate, and interrupted": func(s *scene) {
			ctx, cancel := context.WithTimeout(s.Context(), 7*time.Second)
			defer cancel()
			_, _ = s.plan(deadletter.Request{Action: deadletter.Redrive, Rate: 10}).Run(ctx, "ana", nil)
		},
	} {
		t.Run(name, func(t *testing.T) {
			inScene(t, func(s *scene) {
				s.fillShuffled(600, 1)
				for s.count(deadletter.Open) > 0 {
					redrive(s)
					s.reopen()
				}
				s.assertInOriginsOrder(600)
			})
		})
	}
}

func TestTheOrderHoldsForMoreLettersThanAreKeptInMemory(t *testing.T) {
	s := newScene(t)
	s.fillShuffled(120, 400_000)
	s.do(redriveAll)
	s.assertInOriginsOrder(120)
}

func TestANamedDestinationGetsTheOriginsOrderToo(t *testing.T) {
	s := newScene(t)
	s.fillShuffled(600, 1)
	s.b.CreateTopic("U", 2)
	s.do(deadletter.Request{Action: deadletter.Redrive, To: "U"})
	last := make(map[string]broker.Message)
	for _, m := range s.b.Messages("U") {
		lane := fmt.Sprintf("%s/%d", m.Key, numberOf(m)%3)
		if before, ok := last[lane]; ok {
			require.Equal(t, before.Partition, m.Partition)
			require.Less(t, numberOf(before), numberOf(m))
		}
		last[lane] = m
	}
	assert.Len(t, last, 9)
}

func TestAKeysLettersThatCameByDifferentPathsGoBackInOrder(t *testing.T) {
	inScene(t, func(s *scene) {
		for i := range 10 {
			s.b.Append("T", broker.Message{Key: []byte("k"), Value: []byte(strconv.Itoa(i))})
		}
		s.start(func(_ context.Context, m broker.Message) error {
			if numberOf(m)%2 == 1 {
				return errorpolicy.Unrecoverable(assert.AnError)
			}
			return assert.AnError
		}, []string{"T"}, errorpolicy.MoveMessage("R").MaxFailedAttempts(1).RetryAfter(errorpolicy.Fixed(time.Second)))()
		require.Equal(s, 1, numberOf(s.b.Messages("D")[0]))

		s.do(redriveAll)
		require.Len(s, s.b.Messages("T"), 20)
		for i, m := range s.b.Messages("T")[10:] {
			assert.Equal(s, i, numberOf(m))
		}
	})
}

func TestLettersFromAQueueGoBackInTheOrderOfTheirFirstFailures(t *testing.T) {
	s := newScene(t)
	for _, i := range []int{3, 1, 0, 2} { // two sessions, each of which counts its deliveries from 0
		s.b.Append("D", broker.Message{Key: []byte("k"), Value: []byte(strconv.Itoa(i)), Headers: headers(
			"x-source-topic", "T", "x-source-partition", "-1", "x-source-offset", strconv.Itoa(i%2),
			"x-first-failure-time", time.Unix(int64(i/2), 0).Format(time.RFC3339),
		)})
	}
	s.do(redriveAll)
	assert.Zero(t, s.assertAllArrived(4))
}

func TestAKeyFromSeveralPartitionsKeepsItsOrderInOneOfThem(t *testing.T) {
	for _, limit := range []int{0, 1} {
		s := newScene(t)
		for _, i := range []int{1, 0, 2} {
			s.b.Append("D", broker.Message{Key: []byte("k"), Value: []byte(strconv.Itoa(i)), Headers: headers(
				"x-source-topic", "T", "x-source-partition", strconv.Itoa(2-i), "x-source-offset", strconv.Itoa(9-i),
				"x-source-timestamp", time.Unix(int64(i), 0).Format(time.RFC3339),
			)})
		}
		for range 3 {
			s.do(deadletter.Request{Action: deadletter.Redrive, Limit: limit, Filter: deadletter.Filter{States: []deadletter.State{deadletter.Open}}})
		}
		assert.Zero(t, s.assertAllArrived(3))
	}
}

func TestNoLaterCopyOfAKeyPassesOneThatIsTooLarge(t *testing.T) {
	inScene(t, func(s *scene) {
		s.fill(30)
		s.b.Append("D", broker.Message{Key: []byte("k1"), Value: make([]byte, 2000), Headers: headers("x-source-topic", "T", "x-message-id", "large")})
		time.Sleep(time.Hour)
		s.fill(70)
		s.b.FailWrites(func(m broker.Message) error {
			if time.Sleep(time.Millisecond); m.Topic == "T" && m.Size() > 1000 {
				return broker.ErrTooLarge
			}
			return nil
		})
		for _, want := range []deadletter.Result{{Done: 90, Failed: 1, HeldBack: 10}, {Failed: 1, HeldBack: 10}} {
			result, err := s.plan(redriveAll).Run(s.Context(), "ana", nil)
			assert.ErrorIs(s, err, broker.ErrTooLarge)
			assert.Equal(s, want, result)
		}

		s.do(deadletter.Request{Action: deadletter.Dismiss, Filter: deadletter.Filter{MessageID: "large"}})
		assert.Equal(s, deadletter.Result{Done: 10}, s.do(redriveAll))
		assert.Zero(s, s.assertAllArrived(100))
	})
}

func TestACopyThatIsInvalidHoldsBackOnlyItsKey(t *testing.T) {
	inScene(t, func(s *scene) {
		s.fill(70)
		s.b.FailWrites(func(m broker.Message) error {
			if m.Topic == "T" && string(m.Value) == "1" {
				return broker.ErrInvalidMessage
			}
			return nil
		})
		result, err := s.plan(deadletter.Request{Action: deadletter.Redrive, Rate: 10}).Run(s.Context(), "ana", nil)
		assert.ErrorIs(s, err, broker.ErrInvalidMessage)
		assert.Equal(s, deadletter.Result{Done: 60, Failed: 1, HeldBack: 9}, result)

		s.b.FailWrites(nil)
		assert.Equal(s, deadletter.Result{Done: 10}, s.do(redriveAll))
		assert.Zero(s, s.assertAllArrived(70))
	})
}
