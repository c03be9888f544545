// Command keyworker is the ByKey consumer of the ledger's and the crash guard's
// tests. Keys are decimal numbers, and each value begins with a number of seven
// digits, which it writes to a journal before it reports success.
//
// Every line of the journal has eight bytes. A line of dashes follows a commit.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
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
	journalFile = flag.String("journal", "", "the file to append handled numbers to")
	session     = flag.Duration("session", 6*time.Second, "the session timeout, of which half is for draining")
	rate        = flag.Float64("rate", 0, "the most messages a second")
	stuck       = flag.Int("stuck", 0, "fail on the keys below this one, until SIGHUP")
	deadTopic   = flag.String("dead", "", "turn on the crash guard, with this dead-letter topic")
	fatal       = flag.String("fatal", "", "exit with status 42 on this number")
	hangFrom    = flag.Int64("hang", 0, "never return from this call and those after it")
	spared      = flag.String("spare", "", "numbers that do not hang, with commas between")
)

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
	recovered, forget := signal.NotifyContext(context.Background(), syscall.SIGHUP)
	defer forget()
	journal, err := os.OpenFile(*journalFile, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	defer journal.Close()
	b, err := kafka.New(kafka.Config{Brokers: strings.Split(*brokers, ","), SessionTimeout: *session, HeartbeatInterval: 100 * time.Millisecond})
	if err != nil {
		return err
	}
	defer b.Close()

	steps := []errorpolicy.Policy{errorpolicy.Retry().Backoff(errorpolicy.Fixed(time.Second))}
	if *deadTopic != "" {
		steps = append(steps, errorpolicy.MoveMessage(*deadTopic))
	}
	c, err := consumer.New(b, consumer.Config{
		Group:          *group,
		Topics:         []string{*topic},
		Handler:        handler(recovered, journal),
		OnError:        errorpolicy.Chain(steps...),
		Order:          consumer.ByKey,
		RateLimit:      *rate,
		CrashGuard:     *deadTopic != "",
		CommitInterval: 100 * time.Millisecond,
		DrainTimeout:   *session / 2,
		Observer: func(e consumer.Event) {
			if e.Kind == consumer.Committed {
				_, _ = journal.WriteString("-------\n") // the handler reports a broken journal
			}
		},
	})
	if err != nil {
		return err
	}
	return c.Run(ctx)
}

func handler(recovered context.Context, journal *os.File) consumer.Handler {
	var calls atomic.Int64
	return func(ctx context.Context, m broker.Message) error {
		number := string(m.Value[:7])
		if number == *fatal {
			os.Exit(42)
		}
		if *hangFrom > 0 && calls.Add(1) >= *hangFrom && !slices.Contains(strings.Split(*spared, ","), number) {
			slog.Info("hanging", "number", number)
			<-ctx.Done()
			return ctx.Err()
		}
		if key, _ := strconv.Atoi(string(m.Key)); key < *stuck && recovered.Err() == nil {
			return errors.New("the key is stuck")
		}
		// Unbuffered, so that the line survives a SIGKILL.
		_, err := journal.WriteString(number + "\n")
		return err
	}
}
