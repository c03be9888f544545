package integration_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/identity"
)

func TestWithNoChainAFailureStopsTheConsumerUncommitted(t *testing.T) {
	s := newScene(t)
	orders := s.topic("orders", 1)
	s.send(orders, "m0", "m1", "m2")
	h := s.failing("m1")

	m := s.start(orders, h)

	m.assertStopped(errDeclined)
	assert.ErrorContains(t, m.err, orders+"/0/1")
	assert.Equal(t, []string{"m0", "m1"}, h.seen())
	s.assertCommit(orders, 1)
}

func TestBadMessagesAreSkippedAndTheRestHandledOnce(t *testing.T) {
	s := newScene(t)
	orders := s.topic("orders", 3)
	records := numbered(0, 20, 3)
	s.produce(orders, records...)
	bad := []string{"m4", "m11"}
	h := s.failing(bad...)

	m := s.start(orders, h, retry(2), errorpolicy.Skip())
	s.awaitNoLag(orders)
	m.stop()

	assert.ElementsMatch(t, missing(values(records), bad), h.handled())
	assert.Len(t, h.calls(), 18+6)
}

func TestADeadLetterKeepsItsBytesAndTellsItsStory(t *testing.T) {
	s := newScene(t)
	orders, dead := s.topic("orders", 2), s.topic("dead", 1)
	headers := []kgo.RecordHeader{{Key: "trace", Value: []byte{0xff, 0}}, {Key: "a", Value: []byte("1")}, {Key: "trace", Value: []byte("2")}}
	source := &kgo.Record{Partition: 1, Key: []byte{0xfe}, Value: []byte("m0"), Headers: headers}
	s.produce(orders, &kgo.Record{Partition: 1, Value: []byte("fine")}, source)
	h := s.failing("m0")

	m := s.start(orders, h, retry(1), errorpolicy.MoveMessage(dead))
	s.awaitNoLag(orders)
	m.stop()

	require.Equal(t, []string{"fine", "m0", "m0"}, h.seen())
	letter := s.only(dead)
	assert.Equal(t, source.Key, letter.Key)
	assert.Equal(t, source.Value, letter.Value)
	assert.Equal(t, headers, letter.Headers[:len(headers)])
	for key, want := range map[string]string{
		"x-message-id":               identity.Of(h.calls()[1].Message),
		"x-failed-attempts":          "2",
		"x-failure-reason":           "card declined",
		"x-source-topic":             orders,
		"x-source-partition":         "1",
		"x-source-offset":            "1",
		"x-source-consumer-group-id": s.group,
		"x-moved-to":                 dead,
	} {
		assert.Equal(t, want, header(letter, key), key)
	}
}

func TestAMoveIntoItsOwnTopicIsLimited(t *testing.T) {
	s := newScene(t)
	orders := s.topic("orders", 1)
	s.send(orders, "m0")
	h := s.failing()

	s.start(orders, h, errorpolicy.MoveMessage(orders).MaxFailedAttempts(10)).assertStopped(errDeclined)

	assert.Len(t, h.calls(), 11)
	s.assertCommit(orders, 10)
	records := s.read(orders)
	require.Len(t, records, 11)
	assert.Len(t, records[10].Headers, len(records[1].Headers), "a record does not grow with its hops")
}

func TestCountsTravelWithACopy(t *testing.T) {
	s := newScene(t)
	orders := s.topic("orders", 1)
	s.send(orders, "m0")
	h := s.failing()

	m := s.start(orders, h, retry(2), errorpolicy.MoveMessage(orders).MaxFailedAttempts(3), errorpolicy.Skip())
	s.awaitCommit(orders, 4)
	m.stop()

	assert.Equal(t, []int{1, 2, 3, 4, 5, 6}, h.attempts())
	failed := each(s.read(orders), func(r *kgo.Record) string { return header(r, "x-failed-attempts") })
	assert.Equal(t, []string{"", "3", "4", "5"}, failed)
}

func TestAnotherGroupsDeadLetterGetsAWholeBudget(t *testing.T) {
	s := newScene(t)
	orders, dead, buried := s.topic("orders", 1), s.topic("dead", 1), s.topic("buried", 1)
	s.send(orders, "m0")
	s.start(orders, s.failing(), retry(2), errorpolicy.MoveMessage(dead))
	repair, h := s.as("repair"), s.failing()

	repair.start(dead, h, retry(2), errorpolicy.MoveMessage(buried))
	repair.awaitCommit(dead, 1)

	assert.Equal(t, []int{4, 5, 6}, h.attempts())
	letter := s.only(buried)
	assert.Equal(t, "6", header(letter, "x-failed-attempts"))
	assert.Equal(t, orders, header(letter, "x-source-topic"))
}

func TestATransformChangesTheCopy(t *testing.T) {
	s := newScene(t)
	orders, dead := s.topic("orders", 1), s.topic("dead", 1)
	s.send(orders, "card 4111")
	redact := func(_ errorpolicy.Failure, m broker.Message) (broker.Message, error) {
		m.Value, m.Headers = []byte("card ****"), m.Headers.With("redacted", []byte("yes"))
		return m, nil
	}

	s.start(orders, s.failing(), errorpolicy.MoveMessage(dead).Transform(redact))
	s.awaitCommit(orders, 1)

	letter := s.only(dead)
	assert.Equal(t, "card ****", string(letter.Value))
	assert.Equal(t, "yes", header(letter, "redacted"))
}

func TestEachRetryPublishes(t *testing.T) {
	s := newScene(t)
	orders, alerts := s.topic("orders", 1), s.topic("alerts", 1)
	s.send(orders, "m0")
	h := s.failing()

	s.start(orders, h, errorpolicy.Retry().MaxFailedAttempts(2).Publish(alerts, notify), errorpolicy.Skip())
	s.awaitCommit(orders, 1)

	assert.Len(t, h.calls(), 3)
	assert.Equal(t, []string{"failed: m0", "failed: m0"}, values(s.read(alerts)))
}

func TestARetryTopicDelaysTheLastChance(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		failures     int
		dead, alerts []string
	}{
		"which fails":    {3, []string{"m0"}, []string{"failed: m0"}},
		"which succeeds": {2, nil, nil},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			orders, later, dead, alerts := s.topic("orders", 1), s.topic("later", 1), s.topic("dead", 1), s.topic("alerts", 1)
			s.send(orders, "m0", "m1")
			h := s.handler(func(c call) error { return declineIf(c.value == "m0" && c.nth <= tc.failures) })

			m := s.start(orders, h, retry(1),
				errorpolicy.MoveMessage(later).MaxFailedAttempts(1).RetryAfter(errorpolicy.Fixed(time.Second)),
				errorpolicy.MoveMessage(dead).Publish(alerts, notify))
			s.awaitNoLag(orders, later)
			m.stop()

			require.Equal(t, []string{"m0", "m0", "m1", "m0"}, h.seen())
			second, third := h.calls()[1], h.calls()[3]
			assert.Equal(t, later, third.Topic)
			assert.GreaterOrEqual(t, third.began.Sub(second.began), time.Second)
			assert.Equal(t, identity.Of(second.Message), identity.Of(third.Message))
			assert.Equal(t, second.Position(), third.Origin())
			assert.Equal(t, tc.dead, values(s.read(dead)))
			assert.Equal(t, tc.alerts, values(s.read(alerts)))
		})
	}
}

func TestAHookThatReturnsNilPublishesNothing(t *testing.T) {
	s := newScene(t)
	orders, dead, alerts := s.topic("orders", 1), s.topic("dead", 1), s.topic("alerts", 1)
	s.send(orders, "m0")
	silent := func(context.Context, errorpolicy.Failure) (*broker.Message, error) { return nil, nil }

	s.start(orders, s.failing(), errorpolicy.MoveMessage(dead).Publish(alerts, silent))
	s.awaitCommit(orders, 1)

	assert.Equal(t, []string{"m0"}, values(s.read(dead)))
	assert.Empty(t, s.read(alerts))
}

func TestAHookThatPanicsHoldsItsMessageUncommitted(t *testing.T) {
	s := newScene(t)
	orders, alerts := s.topic("orders", 1), s.topic("alerts", 1)
	s.send(orders, "m0")
	broken := func(context.Context, errorpolicy.Failure) (*broker.Message, error) { panic("no template") }

	m := s.start(orders, s.failing(), errorpolicy.Skip().Publish(alerts, broken))
	m.log.await("level=ERROR", "no template")
	m.awaitHeld()
	m.stop()

	s.assertCommit(orders, 0)
	assert.Empty(t, s.read(alerts))
}

func TestMalformedJSONIsDeadLetteredWithoutACall(t *testing.T) {
	s := newScene(t)
	orders, dead := s.topic("orders", 1), s.topic("dead", 1)
	s.send(orders, "1", "\xff\xfe\x00", "3")
	h := s.succeeding()

	s.startWith(consumer.Config{
		Topics:  []string{orders},
		Handler: consumer.JSON(func(ctx context.Context, m broker.Message, _ int) error { return h.handle(ctx, m) }),
		OnError: errorpolicy.Chain(retry(3), errorpolicy.MoveMessage(dead)),
	})
	s.awaitCommit(orders, 3)

	assert.Equal(t, []string{"1", "3"}, h.seen())
	letter := s.only(dead)
	assert.Equal(t, []byte{0xff, 0xfe, 0}, letter.Value)
	assert.Equal(t, "1", header(letter, "x-failed-attempts"))
}
