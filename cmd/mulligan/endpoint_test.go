package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheSchemeChoosesTheBroker(t *testing.T) {
	for address, system := range map[string]string{
		"h:9092": "kafka", "kafka://h:9092": "kafka", "AMQP://u@h/v": "rabbitmq", "amqps://h": "rabbitmq", "mqtt://h": "mqtt", "mqtts://u@h": "mqtt",
	} {
		b, err := (&endpoint{addresses: []string{address}}).open()
		require.NoError(t, err, address)
		assert.Equal(t, system, b.System())
		assert.NoError(t, b.Close())
	}
}

func TestAWrongAddressIsRefusedWithoutItsPassword(t *testing.T) {
	at := func(addresses ...string) endpoint { return endpoint{addresses: addresses} }
	for want, s := range map[string]source{
		"has a scheme other than": {home: at("ampq://u:hunter2@h")},
		"holds no user":           {home: at("h:9092", "amqp://u:hunter2@h")},
		"has no host":             {home: at("amqp://u:hunter2")},
		"mqtt keeps no messages":  {home: at("mqtt://u:hunter2@h")},
		"--sasl is for Kafka":     {home: endpoint{addresses: []string{"amqp://h"}, sasl: saslFlags{name: "oauthbearer", tokenCommand: "true"}}},
		"is not for Kafka":        {home: endpoint{addresses: []string{"h"}, passwordFile: "f"}},
		"--via is missing":        {home: at("h"), via: endpoint{tls: tlsFlags{on: true}}},
		"--via, whose own flags":  {home: at("h"), via: at("http://u:hunter2@h")},
	} {
		s.config.Topic = "dead"
		_, err := s.open(t.Context(), nil)
		s.close()
		require.ErrorContains(t, err, want)
		assert.Equal(t, exitUsage, exitCode(err))
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestTheSecondBrokerHasItsOwnVariables(t *testing.T) {
	t.Setenv("MULLIGAN_VIA_PASSWORD", "two\nlines")
	_, err := (&endpoint{addresses: []string{"amqp://h"}, prefix: "via-"}).open()
	assert.ErrorContains(t, err, "$MULLIGAN_VIA_PASSWORD has several lines")
	b, err := (&endpoint{addresses: []string{"amqp://h"}}).open()
	require.NoError(t, err)
	assert.NoError(t, b.Close())
}
