// Command worker is the consumer of the compatibility tests. scripts/compat.sh
// builds this one source with the last release and with the working tree.
//
// It has two routes, for NAME.orders and NAME.refunds. They share NAME.retry and
// NAME.dlq. It prints a line of JSON for each call, and runs until SIGTERM.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"log"
	"os"
	"os/signal"
	"regexp"
	"syscall"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/kafka"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/identity"
)

var (
	brokers = flag.String("brokers", "", "the cluster")
	name    = flag.String("name", "", "what the topics' names begin with")
	group   = flag.String("group", "", "the group")
	order   = flag.String("order", "partition", "partition, key or none")
	guard   = flag.Bool("guard", false, "turn the crash guard on")
	wait    = flag.Duration("wait", 0, "how long a copy waits in the retry topic")
	mask    = flag.Bool("mask", false, "replace each dead letter's value with stars")
	notify  = flag.Bool("notify", false, "with each dead letter, write to NAME.notifications")

	// A message whose value matches none of these is handled.
	failing   = pattern("fail", "values that are retried once in place, twice by the retry topic, and then dead-lettered")
	rejected  = pattern("reject", "values that are dead-lettered at once")
	forwarded = pattern("forward", "values that the orders route moves to the refunds topic")
	stuck     = pattern("stick", "values that stay unfinished")
	crashing  = pattern("crash", "values that end the process with status 3")

	stuckCopies = flag.Bool("stick-copies", false, "leave each copy in the retry topic unfinished")
)

var (
	errFailed   = errors.New("the gateway is down")
	errRejected = errors.New("the card was declined")
	errForward  = errors.New("this order is a refund")
	errStuck    = errors.New("the account is locked")
)

func pattern(name, usage string) *regexp.Regexp {
	re := new(regexp.Regexp)
	flag.TextVar(re, name, regexp.MustCompile(`^$`), usage)
	return re
}

func topic(suffix string) string { return *name + "." + suffix }

func outcome(route string, m broker.Message) error {
	switch {
	case stuck.Match(m.Value), *stuckCopies && m.Topic == topic("retry"):
		return errStuck
	case route == "orders" && forwarded.Match(m.Value):
		return errForward
	case rejected.Match(m.Value):
		return errRejected
	case failing.Match(m.Value):
		return errFailed
	}
	return nil
}

func handler(route string) consumer.Handler {
	return func(_ context.Context, m broker.Message) error {
		err := outcome(route, m)
		if err := json.NewEncoder(os.Stdout).Encode(map[string]any{
			"route": route, "topic": m.Topic, "key": string(m.Key), "value": string(m.Value), "tenant": m.Headers.Get("tenant"),
			"attempt": m.Attempt(), "identity": identity.Of(m), "time": time.Now(), "handled": err == nil && !crashing.Match(m.Value),
		}); err != nil {
			log.Fatal(err)
		}
		if crashing.Match(m.Value) {
			os.Exit(3)
		}
		return err
	}
}

func deadLetterPolicy() errorpolicy.Policy {
	policy := errorpolicy.MoveMessage(topic("dlq"))
	if *mask {
		policy = policy.Transform(func(_ errorpolicy.Failure, m broker.Message) (broker.Message, error) {
			m.Value = []byte("****")
			return m, nil
		})
	}
	if *notify {
		policy = policy.Publish(topic("notifications"), func(context.Context, errorpolicy.Failure) (*broker.Message, error) {
			return &broker.Message{Value: []byte("an order has failed")}, nil
		})
	}
	return policy
}

// route gives every worker the same steps, since counts hold only for the same chain.
func route(name string, first ...errorpolicy.Policy) consumer.Route {
	// A Fixed wait that is longer than the topic's retention would be refused at start.
	backoff := errorpolicy.BackoffFunc(func(int) time.Duration { return *wait })
	return consumer.Route{Topics: []string{topic(name)}, Handler: handler(name), OnError: errorpolicy.Chain(append(first,
		errorpolicy.Retry().ApplyTo(errorpolicy.Is(errStuck)).Backoff(errorpolicy.Fixed(time.Hour)),
		errorpolicy.Retry().ApplyTo(errorpolicy.Is(errFailed)).MaxFailedAttempts(1).Backoff(errorpolicy.Fixed(0)),
		errorpolicy.MoveMessage(topic("retry")).ApplyTo(errorpolicy.Is(errFailed)).MaxFailedAttempts(2).
			RetryAfter(backoff).OutOfOrder(),
		deadLetterPolicy(),
	)...)}
}

func run(ctx context.Context) error {
	b, err := kafka.New(kafka.Config{Brokers: []string{*brokers}})
	if err != nil {
		return err
	}
	defer b.Close()
	cfg := consumer.Config{
		Group: *group,
		Routes: []consumer.Route{
			route("orders", errorpolicy.MoveMessage(topic("refunds")).ApplyTo(errorpolicy.Is(errForward)).MaxFailedAttempts(1)),
			route("refunds"),
		},
		Order:          map[string]consumer.Order{"partition": consumer.ByPartition, "key": consumer.ByKey, "none": consumer.Unordered}[*order],
		CrashGuard:     *guard,
		CommitInterval: 50 * time.Millisecond,
	}
	addNewSettings(&cfg)
	c, err := consumer.New(b, cfg)
	if err != nil {
		return err
	}
	return c.Run(ctx)
}

func main() {
	flag.Parse()
	ctx, _ := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	if err := run(ctx); err != nil {
		log.Fatal(err)
	}
}
