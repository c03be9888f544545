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
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/integration_test/internal/launch"
)

var (
	retryTopic = flag.String("retry", "", "a retry topic, if any")
	deadTopic  = flag.String("dead", "", "a dead-letter topic; without one a failure stops the worker")
	order      = flag.String("order", "partition", "partition, key or none")
	work       = flag.Duration("work", 0, "how long a call takes")
	bad        = flag.String("bad", "bad", "fail on values with this prefix")
	backoff    = flag.Duration("backoff", 5*time.Millisecond, "the wait before a retry")
	hold       = flag.String("hold", "", "block on values with this prefix until a signal comes")
	linger     = flag.Duration("linger", 0, "how long a held call goes on after the signal")
)

func main() {
	launch.Main(func(s *launch.Setup) error {
		s.Config.Handler, s.Config.OnError = handler(s.Signalled, s.Journal), chain()
		s.Config.Order, s.Config.CommitInterval = launch.Orders[*order], 50*time.Millisecond
		return nil
	})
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
