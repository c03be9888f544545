package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/amqp"
	"github.com/mulligan/mulligan/broker/kafka"
	"github.com/mulligan/mulligan/broker/mqtt"
)

// endpoint is the flags that say how to reach one broker.
type endpoint struct {
	prefix       flagPrefix
	addresses    []string
	passwordFile string
	tls          tlsFlags
	sasl         saslFlags

	maxBatchBytes int
}

// flagPrefix tells apart the flags and the variables of a second broker.
type flagPrefix string

func (p flagPrefix) flag(name string) string { return string(p) + name }

func (p flagPrefix) variable(name string) string {
	return "MULLIGAN_" + strings.ToUpper(strings.ReplaceAll(p.flag(name), "-", "_"))
}

// client is a broker that must be closed.
type client interface {
	broker.Broker
	Close() error
}

func (e *endpoint) register(cmd *cobra.Command, prefix flagPrefix) {
	e.prefix = prefix
	fileFlag(cmd, &e.passwordFile, prefix.flag("password-file"), "`file` that holds the password of the URL's user (default $"+prefix.variable("password")+")")
	countFlag(cmd, &e.maxBatchBytes, prefix.flag("max-batch-bytes"), "Kafka's MaxBatchBytes: the most `bytes` that one record batch may expand to (default 33554432)")
	e.tls.register(cmd, prefix)
	e.sasl.register(cmd, prefix)
}

// scheme returns what stands before "://" in the first address, or "".
func (e *endpoint) scheme() string {
	if scheme, _, ok := strings.Cut(e.addresses[0], "://"); ok {
		return strings.ToLower(scheme)
	}
	return ""
}

// open checks the flags and reads the files that they name. It connects to nothing
// yet, and no error shows an address, which may hold a password.
func (e *endpoint) open() (client, error) {
	secure, tlsErr := e.tls.config()
	login, saslErr := e.sasl.mechanism()
	if err := errors.Join(tlsErr, saslErr); err != nil {
		return nil, err
	}
	list, scheme := strings.Join(e.addresses, ","), e.scheme()
	if scheme == "" || scheme == "kafka" {
		switch {
		case strings.Contains(list, "@"):
			return nil, errors.New("a Kafka address holds no user: log in with --sasl, or begin the address with amqp:// for RabbitMQ")
		case e.passwordFile != "":
			return nil, errors.New("--password-file is not for Kafka; use --sasl-password-file")
		}
		return kafka.New(kafka.Config{Brokers: []string{strings.ReplaceAll(strings.ToLower(list), "kafka://", "")}, TLS: secure, SASL: login, MaxBatchBytes: e.maxBatchBytes})
	}
	if login != nil {
		return nil, errors.New("--sasl is for Kafka; put the user in the URL, and the password in --password-file")
	}
	password, err := readSecret(e.prefix.variable("password"), e.passwordFile)
	if err != nil {
		return nil, fmt.Errorf("the password: %w", err)
	}
	switch scheme {
	case "amqp", "amqps":
		return amqp.New(amqp.Config{URLs: []string{list}, Password: password, TLS: secure})
	case "mqtt", "mqtts":
		return mqtt.New(mqtt.Config{URL: list, Password: password, TLS: secure})
	}
	return nil, errors.New("the address has a scheme other than kafka://, amqp://, amqps://, mqtt:// and mqtts://")
}
