package peer

import (
	"context"
	"slices"
	"time"

	"github.com/mulligan/mulligan/bench/trial"
	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer"
)

// mulliganOn runs Mulligan with default settings on a broker with no offsets.
func mulliganOn(ctx context.Context, b broker.Broker, t *trial.Trial) error {
	c, err := consumer.New(b, consumer.Config{
		Group:   t.Group,
		Topics:  []string{t.Topic},
		OnError: chain(t),
		Handler: func(_ context.Context, m broker.Message) error { return t.Handle(0, m.Value, 0) },
	})
	if err != nil {
		return err
	}
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	go func() {
		defer stop()
		<-t.Called
		for slices.ContainsFunc(c.Status().Partitions, unsettled) {
			time.Sleep(time.Millisecond)
		}
		if t.Bad > 0 {
			t.Confirm(t.Bad)
		}
		<-ctx.Done()
	}()
	return c.Run(running)
}
