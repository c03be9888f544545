package consumer_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/memory"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/consumer/consumertest"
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

func TestTheCommitStandsAtTheMessageThatIsRunning(t *testing.T) {
	inEachOrder(t, func(t *testing.T, order consumer.Order) {
		cfg := config(func(_ context.Context, m broker.Message) error {
			if m.Offset == 500 {
				time.Sleep(time.Hour)
			}
			return nil
		})
		cfg.Order = order
		consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
			k.Broker.Append("T", keyed(1000, 7)...)
			k.Advance(time.Minute)
			assert.EqualValues(t, 500, k.Committed("T", 0))
			assert.EqualValues(t, 500, k.Consumer.Status().Partitions[0].Oldest[0].Position.Offset)
			assert.ErrorContains(t, k.Shutdown(), "at T/0/500")
			assert.EqualValues(t, 500, k.Committed("T", 0))
		})
	})
}

// damaged is a broker whose messages cannot be decoded from offset 5 on.
type damaged struct {
	echoing
	broker.Cursor
}

func (d *damaged) Subscribe(ctx context.Context, req broker.Request) (broker.Subscription, error) {
	_, err := d.echoing.Subscribe(ctx, req)
	return d, err
}

func (d *damaged) Join(ctx context.Context) (broker.Session, error) {
	_, err := d.echoing.Join(ctx)
	return d, err
}

func (d *damaged) Fetch(claim int, offset int64, maxBytes int, deliver func(broker.Fetched)) {
	d.Session.Fetch(claim, offset, maxBytes, func(b broker.Fetched) {
		if b.Messages != nil {
			d.Cursor, b.Messages = b.Messages, d
		}
		deliver(b)
	})
}

// Next has nothing more after its error, which must not pass for the batch's end.
func (d *damaged) Next(m *broker.Message) (bool, error) {
	if ok, _ := d.Cursor.Next(m); !ok || m.Offset > 5 {
		return false, nil
	} else if m.Offset == 5 {
		return false, errB
	}
	return true, nil
}

func TestARecordThatCannotBeDecodedStopsTheCommitThere(t *testing.T) {
	inEachOrder(t, func(t *testing.T, order consumer.Order) {
		synctest.Test(t, func(t *testing.T) {
			b := memory.New()
			b.Append("T", keyed(10, 10)...)
			cfg := config(new(spy).handle, skip())
			cfg.Order, cfg.Concurrency = order, 1
			shutdown := launch(t, &damaged{echoing: echoing{Broker: b, echoed: true}}, cfg)
			assert.ErrorIs(t, shutdown(), errB)
			assert.EqualValues(t, 5, b.Committed("test", "T", 0))
		})
	})
}
