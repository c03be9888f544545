package broker_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/memory"
)

func TestACloneIsEqualAndSharesNothing(t *testing.T) {
	original := func() broker.Message {
		return broker.Message{Key: []byte("k"), Value: []byte{}, Headers: broker.Headers{{Key: "nil"}, {Key: "h", Value: []byte("v")}}}
	}
	m := original()
	clone := m.Clone()
	assert.Equal(t, m, clone)

	_ = append(clone.Key, 'x')
	assert.Equal(t, m, clone, "appending to one field must not reach the next")
	clone.Key[0], clone.Headers[1].Value[0], clone.Headers[0].Key = 'x', 'x', "x"
	assert.Equal(t, original(), m)
}

func TestTheLastHeaderOfAKeyCounts(t *testing.T) {
	hs := broker.Headers{{Key: "a", Value: []byte("1")}, {Key: "b"}, {Key: "a", Value: []byte("2")}}
	assert.Equal(t, "2", hs.Get("a"))
	assert.Equal(t, broker.Headers{{Key: "b"}, {Key: "a", Value: []byte("3")}}, hs.With("a", []byte("3")))
	assert.Equal(t, "1", string(hs[0].Value))
}

func TestSendNamesWhatKeptItFromFinishing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, down := memory.New(), errors.New("no leader")
		b.FailWrites(func(broker.Message) error { return down })
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		err := broker.Send(ctx, b, broker.Message{Topic: "T"})
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorIs(t, err, down)
	})
}
