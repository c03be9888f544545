package kafka_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/mulligan/mulligan/broker/brokertest"
	"github.com/mulligan/mulligan/broker/kafka"
)

// start returns an embedded cluster of three brokers, and a client for it.
func start(t *testing.T, cfg kafka.Config, opts ...kfake.Opt) (*kfake.Cluster, *kafka.Broker) {
	t.Helper()
	cluster, err := kfake.NewCluster(append(opts, kfake.GroupMinSessionTimeout(100*time.Millisecond))...)
	require.NoError(t, err)
	t.Cleanup(cluster.Close)

	cfg.Brokers, cfg.HeartbeatInterval = cluster.ListenAddrs(), 50*time.Millisecond
	b, err := kafka.New(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, b.Close()) })
	return cluster, b
}

func TestConformance(t *testing.T) {
	const maxBytes = 200_000
	brokertest.Run(t, func(t *testing.T) brokertest.Fixture {
		t.Helper()
		cluster, b := start(t, kafka.Config{})
		return brokertest.Fixture{Broker: b, MaxBytes: maxBytes, CreateTopic: func(name string, partitions int) {
			require.NoError(t, cluster.CreateTopic(name, int32(partitions), map[string]string{"max.message.bytes": strconv.Itoa(maxBytes)}))
		}}
	})
}
