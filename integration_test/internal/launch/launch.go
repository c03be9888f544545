// Package launch is the set-up of the consumers that the integration tests run
// as processes.
package launch

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/kafka"
	"github.com/mulligan/mulligan/consumer"
)

var (
	brokers     = flag.String("brokers", "", "the cluster")
	group       = flag.String("group", "", "the group")
	topic       = flag.String("topic", "", "the source topic")
	name        = flag.String("name", "", "the client id")
	journalFile = flag.String("journal", "", "the file to append to")
	session     = flag.Duration("session", 6*time.Second, "the session timeout, of which half is for draining")
	heartbeat   = flag.Duration("heartbeat", 100*time.Millisecond, "the heartbeat interval")
)

// Orders are the values of an -order flag.
var Orders = map[string]consumer.Order{"partition": consumer.ByPartition, "key": consumer.ByKey, "none": consumer.Unordered}

// Setup is a consumer that is about to run.
type Setup struct {
	Name      string
	Journal   *os.File // unbuffered, so that a line survives a SIGKILL
	Signalled <-chan struct{}

	// The program completes Config, and may wrap Broker.
	Config consumer.Config
	Broker broker.Broker
}

// Main parses the flags, and runs the consumer until SIGTERM. It exits with
// status 1 on any error.
func Main(complete func(*Setup) error) {
	flag.Parse()
	if err := run(complete); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(complete func(*Setup) error) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	journal, err := os.OpenFile(*journalFile, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	defer journal.Close()
	b, err := kafka.New(kafka.Config{Brokers: []string{*brokers}, ClientID: *name, SessionTimeout: *session, HeartbeatInterval: *heartbeat})
	if err != nil {
		return err
	}
	defer b.Close()

	s := &Setup{
		Name: *name, Journal: journal, Signalled: ctx.Done(), Broker: b,
		Config: consumer.Config{Group: *group, Topics: []string{*topic}, DrainTimeout: *session / 2},
	}
	if err := complete(s); err != nil {
		return err
	}
	c, err := consumer.New(s.Broker, s.Config)
	if err != nil {
		return err
	}
	return c.Run(ctx)
}
