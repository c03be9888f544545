package deadletter_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/deadletter"
	"github.com/mulligan/mulligan/identity"
)

func TestALetterWithNoRoomForHeadersIsReadAndRedriven(t *testing.T) {
	inScene(t, func(s *scene) {
		s.b.Append("T", broker.Message{Key: []byte("k"), Value: make([]byte, 1000), Headers: headers("own", "kept")})
		original := s.b.Messages("T")[0]
		s.b.FailWrites(func(m broker.Message) error {
			if m.Topic != "D.journal" && m.Size() > original.Size()+120 {
				return broker.ErrTooLarge
			}
			return nil
		})
		billing, audit := &recorder{err: assert.AnError}, new(recorder)
		for round := range 3 {
			s.consume("billing", "T", billing.handle)
			open := s.letters(deadletter.Filter{States: []deadletter.State{deadletter.Open}})
			require.Len(s, open, 1)
			l := open[0]
			require.Len(s, l.Message.Headers, 2)
			assert.Equal(s, []any{deadletter.Mulligan, original.Position(), "billing", identity.Of(original), round, 2},
				[]any{l.Format, l.Origin, l.Group, l.MessageID, l.Redrives, l.Attempts})
			assert.Empty(s, l.Damage)
			assert.Equal(s, deadletter.Result{Done: 1}, s.do(redriveAll))
		}
		s.consume("billing", "T", billing.handle)
		s.assertRefused(redriveAll, 1, "redriven 3 times")

		require.Len(s, billing.seen, 8)
		for _, m := range billing.seen {
			assert.Equal(s, []any{identity.Of(original), original.Position(), "kept"}, []any{identity.Of(m), m.Origin(), m.Headers.Get("own")})
		}
		s.consume("audit", "T", audit.handle)
		assert.Len(s, audit.seen, 1)

		s.b.FailWrites(nil)
		s.do(forceAll)
		roomy := s.b.Messages("T")[4].Headers
		assert.Equal(s, []string{identity.Of(original), "billing", "4"},
			[]string{roomy.Get(broker.HeaderMessageID), roomy.Get(broker.HeaderRetryGroup), roomy.Get(broker.HeaderRedriveCount)})
	})
}

func TestAShortHeaderOfAnotherMessageIsDamage(t *testing.T) {
	s := newScene(t)
	s.b.Append("D", broker.Message{Headers: headers("x-moved", "00000000,T,0,7,1000,billing")})
	assert.Equal(t, []string{"x-moved"}, s.letters(deadletter.Filter{})[0].Damage)
	s.assertRefused(redriveAll, 1, "do not say where it came from")
}
