// Command worker is the consumer that the integration tests signal, kill and
// measure. It fails on bad values, and writes each other value to a journal
// before it reports success.
package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/kafka"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/errorpolicy"
)

var (
	brokers     = flag.String("brokers", "", "the cluster")
	group       = flag.String("group", "", "the group")
	topic       = flag.String("topic", "", "the source topic")
	retryTopic  = flag.String("retry", "", "a retry topic, if any")
	deadTopic   = flag.String("dead", "", "a dead-letter topic; without one a failure stops the worker")
	journalFile = flag.String("journal", "", "the file to append handled values to")
	order       = flag.String("order", "partition", "partition, key or none")
	session     = flag.Duration("session", 6*time.Second, "the session timeout, of which half is for draining")
	work        = flag.Duration("work", 0, "how long a call takes")
	bad         = flag.String("bad", "bad", "fail on values with this prefix")
	backoff     = flag.Duration("backoff", 5*time.Millisecond, "the wait before a retry")
	hold        = flag.String("hold", "", "block on values with this prefix until a signal comes")
	linger      = flag.Duration("linger", 0, "how long a held call goes on after the signal")
)

var orders = map[string]consumer.Order{"partition": consumer.ByPartition, "key": consumer.ByKey, "none": consumer.Unordered}

func main() {
	flag.Parse()
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	journal, err := os.OpenFile(*journalFile, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	defer journal.Close()
	b, err := kafka.New(kafka.Config{Brokers: []string{*brokers}, SessionTimeout: *session, HeartbeatInterval: 100 * time.Millisecond})
	if err != nil {
		return err
	}
	defer b.Close()

	c, err := consumer.New(b, consumer.Config{
		Group:          *group,
		Topics:         []string{*topic},
		Handler:        handler(ctx.Done(), journal),
		OnError:        chain(),
		Order:          orders[*order],
		CommitInterval: 50 * time.Millisecond,
		DrainTimeout:   *session / 2,
	})
	if err != nil {
		return err
	}
	return c.Run(ctx)
}

func handler(signalled <-chan struct{}, journal *os.File) func(context.Context, broker.Message) error {
	return func(ctx context.Context, m broker.Message) error {
		if *hold != "" && bytes.HasPrefix(m.Value, []byte(*hold)) {
			slog.Info("holding", "partition", m.Partition, "offset", m.Offset)
			<-signalled
			time.Sleep(*linger)
		}
		time.Sleep(*work)
		if err := ctx.Err(); err != nil {
			return err
		}
		if bytes.HasPrefix(m.Value, []byte(*bad)) {
			return errors.New("bad message")
		}
		// Unbuffered, so that the line survives a SIGKILL.
		_, err := fmt.Fprintf(journal, "%.32s\n", m.Value)
		return err
	}
}

func chain() errorpolicy.ErrorPolicyChain {
	wait := errorpolicy.Fixed(*backoff)
	steps := []errorpolicy.Policy{errorpolicy.Retry().MaxFailedAttempts(1).Backoff(wait)}
	if *retryTopic != "" {
		steps = append(steps, errorpolicy.MoveMessage(*retryTopic).MaxFailedAttempts(1).RetryAfter(wait).OutOfOrder())
	}
	if *deadTopic != "" {
		steps = append(steps, errorpolicy.MoveMessage(*deadTopic))
	}
	return errorpolicy.Chain(steps...)
}
