package deadletter_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/deadletter"
	"github.com/mulligan/mulligan/errorpolicy"
)

func TestATransformedLetterIsRefusedUnlessForcedAndKeepsItsMark(t *testing.T) {
	inScene(t, func(s *scene) {
		s.b.Append("T", broker.Message{Value: []byte("4111")})
		billing := &recorder{err: assert.AnError}
		s.start(billing.handle, []string{"T"}, errorpolicy.MoveMessage("D").ApplyTo(errorpolicy.Is(assert.AnError)).Transform(func(_ errorpolicy.Failure, m broker.Message) (broker.Message, error) {
			m.Value = []byte("****")
			return m, nil
		}))()
		assert.Equal(s, []string{"value"}, s.letters(deadletter.Filter{})[0].Transformed)
		s.assertRefused(redriveAll, 1, "a Transform changed its value")
		s.assertRefused(deadletter.Request{Action: deadletter.Redrive, To: "T"}, 1, "a Transform changed its value")

		assert.Contains(s, s.plan(forceAll).Warnings[0], "a Transform changed 1 of")
		s.do(forceAll)
		s.start(billing.handle, []string{"T"})()
		assert.Equal(s, "value", billing.seen[1].Headers.Get(broker.HeaderTransformed))
		s.assertRefused(redriveAll, 1, "a Transform changed its value")
	})
}
