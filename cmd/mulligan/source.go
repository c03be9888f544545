package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/user"

	"github.com/spf13/cobra"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/amqp"
	"github.com/mulligan/mulligan/deadletter"
)

// source is the flags that name a dead-letter topic and say how to reach it.
type source struct {
	home, via endpoint
	config    deadletter.Config
	clients   []client // to close
}

func (s *source) register(cmd *cobra.Command) {
	s.registerTopic(cmd)
	textFlag(cmd, &s.config.Journal, "journal", "the `topic` that keeps what was redriven and dismissed (default TOPIC.journal)")
	textFlag(cmd, &s.config.MessageIDHeader, "message-id-header", "the `header` that holds a message's id (default x-message-id)")
}

func (s *source) registerTopic(cmd *cobra.Command) {
	listFlag(cmd, "brokers", "`host:port` of Kafka, or amqp://user@host/vhost or amqps://… of RabbitMQ; several are separated by commas (required)", appendTo(&s.home.addresses))
	textFlag(cmd, &s.config.Topic, "topic", "the dead-letter `topic` or queue (required)")
	s.home.register(cmd, "")
}

// registerVia is for the commands that redrive.
func (s *source) registerVia(cmd *cobra.Command) {
	listFlag(cmd, "via", "send the copies to the broker at this `URL`, for letters that came from there: kafka://…, amqp://… or mqtt://…", appendTo(&s.via.addresses))
	s.via.register(cmd, "via-")
}

// openHome checks the flags of the topic's broker. It connects to nothing yet.
func (s *source) openHome() (client, error) {
	switch {
	case len(s.home.addresses) == 0:
		return nil, exitf(exitUsage, "--brokers is missing: give the host:port of a Kafka broker, or the URL of RabbitMQ")
	case s.config.Topic == "":
		return nil, exitf(exitUsage, "--topic is missing: name the dead-letter topic")
	}
	home, err := s.home.open()
	if err != nil {
		return nil, exitError{err, exitUsage}
	}
	s.clients = append(s.clients, home)
	return home, nil
}

// open returns the topic, and remarks on letters that it cannot show. It connects
// only to RabbitMQ, to learn what kind of queue it is given, and to --via. Call
// close even after an error.
func (s *source) open(ctx context.Context, remark func(format string, args ...any)) (*deadletter.Topic, error) {
	home, err := s.openHome()
	if err != nil {
		return nil, err
	}
	cfg := s.config
	if len(s.via.addresses) > 0 {
		via, err := s.via.open()
		if err != nil {
			return nil, exitf(exitUsage, "--via, whose own flags begin with --via-: %w", err)
		}
		cfg.Via, s.clients = via, append(s.clients, via)
	} else if s.via.passwordFile != "" || s.via.tls != (tlsFlags{}) || s.via.sasl.name != "" {
		return nil, exitf(exitUsage, "--via is missing: give the URL of the broker that the other --via flags are for")
	}
	var log broker.Log
	switch b := home.(type) {
	case broker.Log:
		log = b
	case *amqp.Broker:
		log = b.Streams()
		if cfg.Topic, err = streamOf(ctx, b.Streams(), cfg.Topic, remark); err != nil {
			return nil, err
		}
	default:
		return nil, exitf(exitUsage, "%s keeps no messages to look through; give --brokers the broker that the letters were moved to, and --via this one", b.System())
	}
	topic, err := deadletter.New(log, cfg)
	if err != nil {
		return nil, exitError{err, exitUsage}
	}
	// A writer would wait out a wrong address or password, as it may be put right.
	if cfg.Via != nil {
		if err := cfg.Via.Prepare(ctx, nil); err != nil {
			return nil, fmt.Errorf("--via: %w", err)
		}
	}
	return topic, nil
}

func (s *source) close() {
	for _, c := range s.clients {
		c.Close()
	}
}

// operator returns who the journal names unless told otherwise: user@host.
func operator() string {
	var name string
	if u, err := user.Current(); err == nil {
		name = u.Username
	}
	host, _ := os.Hostname()
	return cmp.Or(name, "unknown") + "@" + cmp.Or(host, "unknown")
}
