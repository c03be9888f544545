package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/amqp"
)

// streamSuffix makes the name of a queue's stream.
const streamSuffix = ".stream"

func dlqCollect() *cobra.Command {
	var from source
	var yes bool
	cmd := &cobra.Command{
		Use:   "collect",
		Short: "Move the letters of a RabbitMQ queue to its stream",
		Long: `Reading a classic or a quorum queue changes it, so the other commands read streams.
This one moves what waits in a queue to the stream QUEUE` + streamSuffix + `, which it creates.
Given the queue's name, the other commands then use that stream.

A letter leaves the queue only once the stream has confirmed it, and keeps its
properties and the types of its headers. It asks first. If it is cut short, run it
again.

Reading a quorum queue counts against its delivery limit. So nothing is read unless
the user may write. A run that cannot move a letter near that limit declares the
queue QUEUE.collect-stopped, and later runs read nothing until you delete it.`,
		Example: "  mulligan dlq collect --brokers amqp://localhost --topic orders.dlq",
		Args:    noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			defer from.close()
			home, err := from.openHome()
			if err != nil {
				return err
			}
			b, ok := home.(*amqp.Broker)
			if !ok {
				return exitf(exitUsage, "collect is for RabbitMQ's queues: give --brokers an amqp:// URL")
			}
			s := newScreen(cmd)
			return errors.Join(collect(cmd.Context(), s, b.Streams(), from.config.Topic, yes), s.out.Flush())
		},
	}
	cmd.Flags().SortFlags = false
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	from.registerTopic(cmd)
	cmd.Flags().Lookup("brokers").Usage = "`URL` of RabbitMQ: amqp://user@host/vhost or amqps://… (required)"
	for _, kafkaOnly := range []string{"max-batch-bytes", "sasl", "sasl-user", "sasl-password-file", "sasl-token-file", "sasl-token-command", "sasl-extension"} {
		cmd.Flags().Lookup(kafkaOnly).Hidden = true
	}
	return cmd
}

func collect(ctx context.Context, s *screen, streams amqp.Streams, queue string, yes bool) error {
	isStream, err := streams.IsStream(ctx, queue)
	if err != nil {
		return err
	} else if isStream {
		return exitf(exitUsage, "%q is a stream already; the other commands read it as it is", queue)
	}
	stream := queue + streamSuffix
	if !yes {
		waiting, err := streams.Waiting(ctx, queue)
		if err != nil {
			return err
		}
		job := fmt.Sprintf("%s out of queue %q, into stream %q", counted(waiting, "letter"), queue, stream)
		if !s.canAsk() {
			return exitf(exitUsage, "this would move %s; there is no terminal to ask on, so add --yes", job)
		}
		if agreed, err := s.ask(ctx, "Move "+job+"?"); err != nil {
			return err
		} else if !agreed {
			return exitf(exitDeclined, "nothing was moved")
		}
	}
	moved, err := streams.Collect(ctx, queue, stream, s.progress("Collecting"))
	s.endBar()
	line(s.out, "Collected %s from %q into %q.", counted(moved, "letter"), queue, stream)
	return err
}

// streamOf returns the stream that has the letters of a queue or a stream.
func streamOf(ctx context.Context, streams amqp.Streams, queue string, remark func(string, ...any)) (string, error) {
	if isStream, err := streams.IsStream(ctx, queue); isStream || err != nil {
		return queue, err
	}
	waiting, err := streams.Waiting(ctx, queue)
	if err != nil {
		return "", err
	}
	stream := queue + streamSuffix
	if _, err := streams.IsStream(ctx, stream); errors.Is(err, broker.ErrNoTopic) {
		return "", fmt.Errorf("%q is a queue, which cannot be read without changing it; run 'mulligan dlq collect' to move its %s to a stream", queue, counted(waiting, "letter"))
	} else if err != nil {
		return "", err
	}
	if waiting > 0 {
		remark("Left out: %s still in queue %q. Run 'mulligan dlq collect' first.", counted(waiting, "letter"), queue)
	}
	return stream, nil
}
