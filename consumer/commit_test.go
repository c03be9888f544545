package consumer_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/memory"
)

// echoing is a broker whose first commit is slow, and arrives once more later.
type echoing struct {
	broker.Broker
	broker.Subscription
	broker.Session
	echoed bool
}

func (e *echoing) Subscribe(ctx context.Context, req broker.Request) (_ broker.Subscription, err error) {
	e.Subscription, err = e.Broker.Subscribe(ctx, req)
	return e, err
}

func (e *echoing) Join(ctx context.Context) (_ broker.Session, err error) {
	e.Session, err = e.Subscription.Join(ctx)
	return e, err
}

func (e *echoing) Commit(ctx context.Context, commits []broker.Commit) error {
	if !e.echoed {
		e.echoed = true
		time.AfterFunc(10*time.Second, func() { _ = e.Session.Commit(ctx, commits) })
		time.Sleep(time.Second)
	}
	return e.Session.Commit(ctx, commits)
}

func TestACommitThatArrivesLateIsPutRight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := memory.New()
		launch(t, &echoing{Broker: b}, config(new(spy).handle))
		b.Append("T", keyed(5, 1)...)
		time.Sleep(12 * time.Second)
		assert.EqualValues(t, 5, b.Committed("test", "T", 0))
	})
}
