package integration_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/identity"
)

// viaRetryTopic moves a message to topic at most n times, with a short wait.
func viaRetryTopic(topic string, n int) errorpolicy.Policy {
	return errorpolicy.MoveMessage(topic).MaxFailedAttempts(n).RetryAfter(errorpolicy.Fixed(50 * time.Millisecond))
}

func TestOneGroupsRetriesAreNotAnothersMessages(t *testing.T) {
	t.Parallel()
	for _, via := range []string{"orders", "later"} {
		t.Run("through "+via, func(t *testing.T) {
			s := newScene(t)
			orders, later := s.topic("orders", 1), s.topic("later", 1)
			s.send(orders, "m0")
			step := viaRetryTopic(later, 2)
			if via == "orders" {
				step = errorpolicy.MoveMessage(orders).MaxFailedAttempts(2)
			}
			audit, billed, audited := s.as("audit"), s.handler(func(c call) error { return declineIf(c.nth < 3) }), s.succeeding()

			s.start(orders, billed, step)
			audit.start(orders, audited, step)
			s.awaitNoLag(orders, later)
			audit.awaitNoLag(orders, later)

			assert.Equal(t, []int{1, 2, 3}, billed.attempts())
			assert.Equal(t, []string{"m0"}, audited.seen())
		})
	}
}

func TestHeadersCopiedOntoANewMessageGiveItNoHistory(t *testing.T) {
	s := newScene(t)
	orders := s.topic("orders", 1)
	s.send(orders, "m0")
	step := errorpolicy.MoveMessage(orders).MaxFailedAttempts(1)
	billed := s.handler(func(c call) error {
		if c.value != "m0" || c.nth == 1 {
			return declineIf(c.value == "m0")
		}
		headers := each(c.Headers, func(h broker.Header) kgo.RecordHeader { return kgo.RecordHeader(h) })
		return s.client.ProduceSync(c.ctx, &kgo.Record{Topic: orders, Value: []byte("follow-up"), Headers: headers}).FirstErr()
	})
	audit, audited := s.as("audit"), s.succeeding()

	s.start(orders, billed, step)
	audit.start(orders, audited, step)
	s.awaitCommit(orders, 3)
	audit.awaitCommit(orders, 3)

	require.Equal(t, s.group, header(s.read(orders)[2], "x-retry-group"), "the headers were copied")
	require.Equal(t, []string{"m0", "m0", "follow-up"}, billed.seen())
	assert.Equal(t, []int{1, 2, 1}, billed.attempts())
	assert.Equal(t, []string{"m0", "follow-up"}, audited.seen())
	assert.Equal(t, []int{1, 1}, audited.attempts())
	first, followUp := billed.calls()[0], billed.calls()[2]
	assert.Equal(t, followUp.Position(), followUp.Origin())
	assert.NotEqual(t, identity.Of(first.Message), identity.Of(followUp.Message))
}

func TestADeadLetterFromARetryTopicIsForEveryGroup(t *testing.T) {
	s := newScene(t)
	orders, later, dead := s.topic("orders", 1), s.topic("later", 1), s.topic("dead", 1)
	s.send(orders, "m0")
	repair, h := s.as("repair"), s.succeeding()

	s.start(orders, s.failing(), viaRetryTopic(later, 1), errorpolicy.MoveMessage(dead))
	repair.start(dead, h)
	repair.awaitCommit(dead, 1)

	assert.Equal(t, []string{"m0"}, h.seen())
	assert.Equal(t, s.group, header(s.only(later), "x-retry-group"))
	letter := s.only(dead)
	assert.Empty(t, header(letter, "x-retry-group"))
	assert.Empty(t, header(letter, "x-retry-at"))
}
