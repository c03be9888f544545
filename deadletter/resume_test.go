package deadletter_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/deadletter"
	"github.com/mulligan/mulligan/errorpolicy"
)

func TestACancelledRunResumesAndRepeatsNothing(t *testing.T) {
	inScene(t, func(s *scene) {
		s.fill(100)
		ctx, cancel := context.WithTimeout(s.Context(), 4050*time.Millisecond)
		defer cancel()
		s.b.FailWrites(func(broker.Message) error { time.Sleep(157 * time.Millisecond); return nil })
		var told int64
		result, err := s.plan(deadletter.Request{Action: deadletter.Redrive, Rate: 10}).Run(ctx, "ana", func(done, _ int64) { told = done })
		require.ErrorIs(s, err, context.DeadlineExceeded)
		sent := len(s.b.Messages("T"))
		assert.InDelta(s, 35, sent, 4, "a key's first copies wait for each other, which takes some of the time")
		assert.Equal(s, deadletter.Result{Done: sent}, result)
		assert.EqualValues(s, sent, told)

		s.reopen()
		assert.Equal(s, 100-sent, s.do(redriveAll).Done)
		assert.Zero(s, s.assertAllArrived(100))
	})
}

func TestWithNoJournalOnlyTheWindowIsSent(t *testing.T) {
	inScene(t, func(s *scene) {
		s.fill(20_000)
		var entries atomic.Int32
		s.b.FailWrites(func(m broker.Message) error {
			if m.Topic == "D.journal" && entries.Add(1) > 1 {
				return errors.New("no leader")
			}
			return nil
		})
		result, err := s.plan(redriveAll).Run(s.Context(), "ana", nil)
		assert.ErrorContains(s, err, "no leader")
		assert.Equal(s, deadletter.Result{Unsure: 16_384}, result)

		s.b.FailWrites(nil)
		s.do(redriveAll)
		assert.Equal(s, 16_384, s.assertAllArrived(20_000))
	})
}

func TestNothingIsSentUnlessTheJournalCanBeWritten(t *testing.T) {
	s := newScene(t)
	s.fill(5)
	s.b.FailWrites(func(m broker.Message) error {
		if m.Topic == "D.journal" {
			return errorpolicy.Unrecoverable(errors.New("not authorized"))
		}
		return nil
	})
	_, err := s.plan(redriveAll).Run(t.Context(), "ana", nil)
	assert.EqualError(t, err, "write the journal: not authorized")
	assert.Empty(t, s.b.Messages("T"))
}

func TestACopyThatIsTooLargeCostsOnlyItself(t *testing.T) {
	s := newScene(t)
	s.fill(9)
	s.b.FailWrites(func(m broker.Message) error {
		if string(m.Value) == "4" {
			return broker.ErrTooLarge
		}
		return nil
	})
	result, err := s.plan(redriveAll).Run(t.Context(), "ana", nil)
	open := s.letters(deadletter.Filter{States: []deadletter.State{deadletter.Open}})
	require.Len(t, open, 1)
	assert.ErrorIs(t, err, broker.ErrTooLarge)
	assert.ErrorContains(t, err, open[0].Message.Position().String())
	assert.Equal(t, deadletter.Result{Done: 8, Failed: 1}, result)
}

// Each run dies at a random write, after which the broker takes no other.
func TestCrashesMissNothingAndKeepOrder(t *testing.T) {
	for seed := range uint64(30) {
		inScene(t, func(s *scene) {
			random := rand.New(rand.NewPCG(seed, 0))
			s.fill(200)
			unsure := 0
			for s.count(deadletter.Open) > 0 {
				var left atomic.Int64
				left.Store(random.Int64N(300))
				s.b.FailWrites(func(broker.Message) error {
					if time.Sleep(time.Millisecond); left.Add(-1) < 0 {
						return errors.New("dead")
					}
					return nil
				})
				result, _ := s.plan(redriveAll).Run(s.Context(), "ana", nil)
				unsure += result.Unsure
				s.reopen()
			}
			assert.LessOrEqual(s, s.assertAllArrived(200), unsure, "seed %d", seed)
		})
	}
}
