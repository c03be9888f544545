// Package demo runs orders that fail in several ways through a policy chain,
// and checks the outcome against what the broker holds.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/kafka"
	"github.com/mulligan/mulligan/consumer"
)

// The limits add up to less than 15 s, whatever the cluster does.
const (
	runLimit     = 10 * time.Second
	drainLimit   = time.Second
	cleanupLimit = 2 * time.Second
)

// Run runs the demo on the cluster at brokers, or on an embedded one if there
// are none, and writes its report to out. It fails unless every order ended as
// it should.
func Run(ctx context.Context, out io.Writer, brokers []string) error {
	ctx, cancel := context.WithTimeoutCause(ctx, runLimit, fmt.Errorf("not finished after %v", runLimit))
	defer cancel()
	return onCluster(ctx, brokers, func(b *kafka.Broker, c *cluster, where string) error {
		return bill(ctx, out, b, c, where)
	})
}

// onCluster calls run with both clients of a cluster, and cleans up after it.
func onCluster(ctx context.Context, brokers []string, run func(b *kafka.Broker, c *cluster, where string) error) (err error) {
	where, prefix := "Kafka at "+strings.Join(brokers, ","), freshPrefix()
	if len(brokers) == 0 {
		embedded, err := kfake.NewCluster(kfake.NumBrokers(1))
		if err != nil {
			return fmt.Errorf("starting the embedded broker: %w", err)
		}
		defer embedded.Close()
		brokers, where, prefix = embedded.ListenAddrs(), "an embedded broker", ""
	}
	b, err := kafka.New(kafka.Config{Brokers: brokers, CreateTopics: true})
	if err != nil {
		return err
	}
	defer b.Close()

	c, err := connect(ctx, brokers, newNames(prefix))
	if err != nil {
		return fmt.Errorf("cannot reach %s: %w", where, err)
	}
	defer func() { err = errors.Join(err, c.close(ctx)) }()
	return run(b, c, where)
}

func bill(ctx context.Context, out io.Writer, b broker.Broker, c *cluster, where string) error {
	orders := newOrders()
	if err := c.place(ctx, orders); err != nil {
		return err
	}
	chain := c.names.chain()
	fmt.Fprintf(out, "Billing %d orders on %s. When the handler fails:\n\n%s\n\n",
		len(orders), where, c.names.shorten(chain.String()))

	err := consume(ctx, b, c, consumer.Config{
		Group:          c.names.group,
		Topics:         []string{c.names.orders},
		Handler:        consumer.JSON(c.charge),
		OnError:        chain,
		Order:          consumer.ByKey,
		CommitInterval: 100 * time.Millisecond,
		DrainTimeout:   drainLimit,
		Logger:         slog.New(slog.DiscardHandler),
	})
	if err != nil {
		return err
	}
	records, err := c.readBack(ctx)
	if err != nil {
		return err
	}
	return newReport(orders, c.names, records).write(out)
}

// consume runs a consumer until its group has committed everything.
func consume(ctx context.Context, b broker.Broker, c *cluster, config consumer.Config) error {
	billing, err := consumer.New(b, config)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	caughtUp := make(chan error, 1)
	go func() {
		caughtUp <- c.awaitCommitted(ctx)
		cancel()
	}()
	err = billing.Run(ctx)
	cancel()
	if waitErr := <-caughtUp; err == nil {
		err = waitErr
	}
	return err
}
