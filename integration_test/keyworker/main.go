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
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/integration_test/internal/launch"
)

var (
	rate      = flag.Float64("rate", 0, "the most messages a second")
	stuck     = flag.Int("stuck", 0, "fail on the keys below this one, until SIGHUP")
	deadTopic = flag.String("dead", "", "turn on the crash guard, with this dead-letter topic")
	fatal     = flag.String("fatal", "", "exit with status 42 on this number")
	hangFrom  = flag.Int64("hang", 0, "never return from this call and those after it")
	spared    = flag.String("spare", "", "numbers that do not hang, with commas between")
)

func main() {
	recovered, forget := signal.NotifyContext(context.Background(), syscall.SIGHUP)
	defer forget()
	launch.Main(func(s *launch.Setup) error {
		steps := []errorpolicy.Policy{errorpolicy.Retry().Backoff(errorpolicy.Fixed(time.Second))}
		if *deadTopic != "" {
			steps = append(steps, errorpolicy.MoveMessage(*deadTopic))
		}
		c := &s.Config
		c.Handler, c.OnError = handler(recovered, s.Journal), errorpolicy.Chain(steps...)
		c.Order, c.RateLimit, c.CrashGuard = consumer.ByKey, *rate, *deadTopic != ""
		c.CommitInterval = 100 * time.Millisecond
		c.Observer = func(e consumer.Event) {
			if e.Kind == consumer.Committed {
				_, _ = s.Journal.WriteString("-------\n") // the handler reports a broken journal
			}
		}
		return nil
	})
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
		_, err := journal.WriteString(number + "\n")
		return err
	}
}
