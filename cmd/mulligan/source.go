package main

import (
	"cmp"
	"errors"
	"io"
	"os"
	"os/user"

	"github.com/spf13/cobra"

	"github.com/mulligan/mulligan/broker/kafka"
	"github.com/mulligan/mulligan/deadletter"
)

// source is the flags that name a dead-letter topic and say how to reach it.
type source struct {
	brokers []string
	config  deadletter.Config
	tls     tlsFlags
	sasl    saslFlags
}

func (s *source) register(cmd *cobra.Command) {
	listFlag(cmd, "brokers", "`host:port` of the Kafka cluster; several are separated by commas (required)", appendTo(&s.brokers))
	textFlag(cmd, &s.config.Topic, "topic", "the dead-letter `topic` (required)")
	textFlag(cmd, &s.config.Journal, "journal", "the `topic` that keeps what was redriven and dismissed (default TOPIC.journal)")
	textFlag(cmd, &s.config.MessageIDHeader, "message-id-header", "the `header` that holds a message's id (default x-message-id)")
	s.tls.register(cmd)
	s.sasl.register(cmd)
}

// open checks the flags and reads the files that they name. It connects to
// nothing yet.
func (s *source) open() (*deadletter.Topic, io.Closer, error) {
	switch {
	case len(s.brokers) == 0:
		return nil, nil, errors.New("--brokers is missing: give the host:port of a Kafka broker")
	case s.config.Topic == "":
		return nil, nil, errors.New("--topic is missing: name the dead-letter topic")
	}
	secure, tlsErr := s.tls.config()
	login, saslErr := s.sasl.mechanism()
	if err := errors.Join(tlsErr, saslErr); err != nil {
		return nil, nil, err
	}
	b, err := kafka.New(kafka.Config{Brokers: s.brokers, TLS: secure, SASL: login})
	if err != nil {
		return nil, nil, err
	}
	topic, err := deadletter.New(b, s.config)
	if err != nil {
		return nil, nil, errors.Join(err, b.Close())
	}
	return topic, b, nil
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
