package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/kafka"
	"github.com/mulligan/mulligan/consumer"
)

// setting returns a variable that scripts/postgres.sh sets.
func setting(t *testing.T, name string) string {
	value := os.Getenv("MULLIGAN_POSTGRES_" + name)
	if value == "" {
		require.Empty(t, os.Getenv("MULLIGAN_TEST_ALL"), "needs a server from scripts/postgres.sh")
		t.Skip("needs a server from scripts/postgres.sh")
	}
	return value
}

// shop is an embedded broker, and a schema of its own on the real server.
type shop struct {
	store
	t       *testing.T
	cluster *kfake.Cluster
	broker  *kafka.Broker

	mu     sync.Mutex
	events map[consumer.EventKind]int
}

func newShop(t *testing.T) *shop {
	url, name := setting(t, "URL"), "test_"+strings.ToLower(rand.Text())
	t.Setenv("PGOPTIONS", "-c search_path="+name)
	db, err := pgxpool.New(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(db.Close)
	_, err = db.Exec(t.Context(), "CREATE SCHEMA "+name+";"+schema)
	require.NoError(t, err)
	t.Cleanup(func() {
		_, err := db.Exec(context.WithoutCancel(t.Context()), "DROP SCHEMA "+name+" CASCADE")
		assert.NoError(t, err)
	})

	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "orders", "orders.dlq"), kfake.GroupMinSessionTimeout(time.Second))
	require.NoError(t, err)
	t.Cleanup(cluster.Close)
	b, err := kafka.New(kafka.Config{Brokers: cluster.ListenAddrs()})
	require.NoError(t, err)
	t.Cleanup(func() { b.Close() })
	return &shop{store: store{db}, t: t, cluster: cluster, broker: b, events: map[consumer.EventKind]int{}}
}

func (s *shop) send(values ...string) {
	var messages []broker.Message
	for _, value := range values {
		messages = append(messages, broker.Message{Topic: "orders", Value: []byte(value)})
	}
	require.NoError(s.t, broker.Send(s.t.Context(), s.broker, messages...))
}

// sendOrders sends an order of each amount from one to another.
func (s *shop) sendOrders(from, to int) {
	var values []string
	for cents := from; cents <= to; cents++ {
		values = append(values, fmt.Sprintf(`{"customer": "ana", "cents": %d}`, cents))
	}
	s.send(values...)
}

// background runs f until the test ends.
func (s *shop) background(f func(context.Context) error) {
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(s.t, f(s.t.Context())) })
	s.t.Cleanup(running.Wait)
}

// consume runs the example's consumer, and counts its events.
func (s *shop) consume() {
	cfg := s.config()
	cfg.Observer = func(ev consumer.Event) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.events[ev.Kind]++
	}
	c, err := consumer.New(s.broker, cfg)
	require.NoError(s.t, err)
	s.background(c.Run)
}

func (s *shop) count(kind consumer.EventKind) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.events[kind]
}

func (s *shop) deadLetters() int { return int(s.cluster.PartitionInfo("orders.dlq", 0).HighWatermark) }

func (s *shop) await(what string, done func() bool) {
	s.t.Helper()
	require.Eventually(s.t, done, time.Minute, 10*time.Millisecond, what)
}

// awaitRows waits until the table has each amount from 1 to n once, and no other.
func (s *shop) awaitRows(n int) {
	s.t.Helper()
	want := make([]int, n)
	for i := range want {
		want[i] = i + 1
	}
	require.EventuallyWithT(s.t, func(t *assert.CollectT) {
		rows, _ := s.db.Query(s.t.Context(), "SELECT cents FROM orders ORDER BY cents")
		got, err := pgx.CollectRows(rows, pgx.RowTo[int])
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}, time.Minute, 10*time.Millisecond)
}
