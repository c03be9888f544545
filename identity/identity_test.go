package identity_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/identity"
)

func withID(id, value string) broker.Message {
	return broker.Message{Topic: "T", Partition: broker.NoPartition, Value: []byte(value), Headers: broker.Headers{{Key: "x-message-id", Value: []byte(id)}}}
}

func TestTheBrokersIdentifierComesBeforeTheHeader(t *testing.T) {
	m := withID("id-1", "")
	assert.Equal(t, "id-1", identity.Of(m))
	assert.NotContains(t, identity.FromHeader(m, "uuid"), "id-1")

	m.Partition, m.Offset, m.Time = 3, 42, time.UnixMilli(1700)
	assert.Equal(t, "T/3/42@1700", identity.Of(m))
}

func TestMessagesWithNoIDThatWereBuiltByHandHaveDifferentIdentities(t *testing.T) {
	first, otherValue, later := withID("", "a"), withID("", "b"), withID("", "a")
	later.Offset++
	assert.NotEmpty(t, identity.Of(first))
	assert.Equal(t, identity.Of(first), identity.Of(first.Clone()))
	assert.NotEqual(t, identity.Of(first), identity.Of(otherValue))
	assert.NotEqual(t, identity.Of(first), identity.Of(later))
}

func TestARedeliveryAdoptsOneOrphanWithItsIDAndPayload(t *testing.T) {
	var o identity.Orphans
	o.Leave(withID("1", "a"), identity.Attempts{Failures: 2})
	o.Leave(withID("1", "a"), identity.Attempts{Failures: 5})
	failures := func(m broker.Message) int {
		a, _ := o.Adopt(m)
		return a.Failures
	}
	assert.Equal(t, []int{0, 0, 2, 5, 0}, []int{
		failures(withID("1", "b")), failures(withID("2", "a")),
		failures(withID("1", "a")), failures(withID("1", "a")), failures(withID("1", "a")),
	})
}

func TestNoOrphanOutlivesARebalanceAMissingIDOrItsTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var o identity.Orphans
		logged := withID("1", "a")
		logged.Partition = 0
		for _, m := range []broker.Message{logged, withID("", "a")} {
			o.Leave(m, identity.Attempts{Failures: 1})
			_, ok := o.Adopt(m)
			assert.False(t, ok)
		}
		o.Leave(withID("1", "a"), identity.Attempts{Failures: 1})
		time.Sleep(time.Hour)
		_, ok := o.Adopt(withID("1", "a"))
		assert.False(t, ok)
	})
}

func TestACopyDoesNotAdoptTheCountsOfAnother(t *testing.T) {
	for _, header := range []string{broker.HeaderPolicyAttempts, broker.HeaderRetryAt} {
		copyWith := func(value string) broker.Message {
			m := withID("1", "a")
			m.Headers = m.Headers.With(header, []byte(value))
			return m
		}
		var o identity.Orphans
		o.Leave(copyWith("first hop"), identity.Attempts{Failures: 1})
		_, ok := o.Adopt(copyWith("second hop"))
		assert.False(t, ok)
		_, ok = o.Adopt(copyWith("first hop"))
		assert.True(t, ok)
	}
}
