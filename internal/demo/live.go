package demo

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/mulligan/mulligan/broker/kafka"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/deadletter"
	"github.com/mulligan/mulligan/deadletter/console"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/errorpolicy/breaker"
	"github.com/mulligan/mulligan/internal/pace"
)

const (
	backlog   = 60 // orders that are there at the start
	perSecond = 50
	trading   = 20 * time.Minute // the embedded broker keeps everything in memory
)

// Live keeps orders coming and a consumer billing them, and has serve show the
// console beside it until ctx ends. Each dead letter is a real failure of that
// consumer, at the time that it tells.
func Live(ctx context.Context, out io.Writer, brokers []string, serve func(context.Context, console.Config) error) error {
	return onCluster(ctx, brokers, func(b *kafka.Broker, c *cluster, where string) error {
		if err := c.place(ctx, nil); err != nil {
			return err
		}
		s := &shop{out: out, opened: time.Now()}
		billing, err := s.consumer(b, c.names)
		if err != nil {
			return err
		}
		topic, err := deadletter.New(b, deadletter.Config{Topic: c.names.dead, Journal: c.names.journal})
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "Billing %d orders a second on %s, for %.0f minutes.\n", perSecond, where, trading.Minutes())
		fmt.Fprint(out, "Redrive the gateway's timeouts, and they are charged. Redrive another cause, and it comes back.\n\n")

		running, ctx := errgroup.WithContext(ctx)
		running.Go(func() error { return billing.Run(ctx) })
		running.Go(func() error { return c.trade(ctx) })
		running.Go(func() error {
			return serve(ctx, console.Config{Topic: topic, Consumers: []*consumer.Consumer{billing}})
		})
		return running.Wait()
	})
}

func (s *shop) consumer(b *kafka.Broker, n names) (*consumer.Consumer, error) {
	ledger, err := breaker.New(breaker.Config{Errors: []errorpolicy.Matcher{errorpolicy.Is(errLedgerDown)}})
	if err != nil {
		return nil, err
	}
	return consumer.New(b, consumer.Config{
		Group:   n.group,
		Topics:  []string{n.orders},
		Handler: consumer.JSON(s.charge),
		OnError: errorpolicy.Chain(
			errorpolicy.Retry().ApplyTo(errorpolicy.Is(errGatewayTimeout), errorpolicy.Is(errLedgerDown)).MaxFailedAttempts(2).
				Backoff(errorpolicy.Exponential(100*time.Millisecond, time.Second)),
			errorpolicy.Stop().HoldLane().ApplyTo(errorpolicy.Is(errSuspicious)),
			errorpolicy.MoveMessage(n.dead),
		),
		Breaker:      ledger,
		Order:        consumer.ByKey,
		DrainTimeout: drainLimit,
		Logger:       slog.New(slog.DiscardHandler),
	})
}

// trade produces the orders.
func (c *cluster) trade(ctx context.Context) error {
	const ticks = 10 // a second
	for n, due := 0, backlog; n < perSecond*int(trading.Seconds()) && ctx.Err() == nil; due += perSecond / ticks {
		var records []*kgo.Record
		for ; n < due; n++ {
			records = append(records, newSale(n).record(c.names.orders))
		}
		if err := c.client.ProduceSync(ctx, records...).FirstErr(); err != nil && ctx.Err() == nil {
			return fmt.Errorf("producing the orders: %w", err)
		}
		pace.Sleep(ctx, time.Second/ticks)
	}
	return nil
}
