package main

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/mqtt"
	"github.com/mulligan/mulligan/internal/mqtttest"
)

func TestAReadingIsStoredAndABadOneGoesToKafka(t *testing.T) {
	ctx, stop := context.WithTimeout(t.Context(), mqtttest.Patience)
	defer stop()
	cluster, err := kfake.NewCluster(kfake.SeedTopics(1, "readings.dlq"))
	require.NoError(t, err)
	defer cluster.Close()
	url := mqtttest.Start(t)
	b := mqtttest.Open(t, mqtt.Config{URL: url})
	sub, err := b.Subscribe(ctx, broker.Request{Group: "climate", Topics: []string{"sensors/+/reading"}})
	require.NoError(t, err)
	require.NoError(t, sub.Close(ctx))
	mqtttest.Send(t, b, "sensors/7/reading", `{"celsius":21.5}`, "not JSON")

	var out strings.Builder
	result := make(chan error)
	go func() { result <- run(ctx, url, cluster.ListenAddrs()[0], &out) }()
	reader, err := kgo.NewClient(kgo.SeedBrokers(cluster.ListenAddrs()...), kgo.ConsumeTopics("readings.dlq"))
	require.NoError(t, err)
	defer reader.Close()
	dead := reader.PollFetches(ctx).Records()
	stop()

	require.NoError(t, <-result)
	assert.Equal(t, "\"sensors/7/reading\": 21.5 °C\n", out.String())
	require.Len(t, dead, 1)
	assert.Equal(t, "not JSON", string(dead[0].Value))
}
