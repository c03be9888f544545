package main

import (
	"context"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/kafka"
)

func TestABadOrderIsDeadLettered(t *testing.T) {
	cluster, err := kfake.NewCluster(kfake.SeedTopics(1, "orders"))
	require.NoError(t, err)
	defer cluster.Close()
	b, err := kafka.New(kafka.Config{Brokers: cluster.ListenAddrs()})
	require.NoError(t, err)
	defer b.Close()
	require.NoError(t, broker.Send(t.Context(), b,
		broker.Message{Topic: "orders", Value: []byte(`{"cents": 100}`)},
		broker.Message{Topic: "orders", Value: []byte(`{"cents": 0}`)}))

	defer func(args []string) { os.Args = args }(os.Args)
	os.Args = append([]string{"orders"}, cluster.ListenAddrs()...)
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan error)
	go func() { result <- run(ctx) }()
	assert.Eventually(t, func() bool {
		dead := cluster.PartitionInfo("orders.dlq", 0)
		return dead != nil && dead.HighWatermark == 1
	}, 30*time.Second, 10*time.Millisecond)
	cancel()
	assert.NoError(t, <-result)
}
