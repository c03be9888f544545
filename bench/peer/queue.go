package peer

import (
	"context"

	"github.com/mulligan/mulligan/bench/trial"
	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer"
)

// mulliganOn runs Mulligan with default settings on a broker with no offsets.
func mulliganOn(ctx context.Context, b broker.Broker, t *trial.Trial) error {
	return runMulligan(ctx, b, t, consumer.Config{
		Group:   t.Group,
		Topics:  []string{t.Topic},
		OnError: chain(t),
		Handler: func(_ context.Context, m broker.Message) error { return t.Handle(0, m.Value, 0) },
	})
}
