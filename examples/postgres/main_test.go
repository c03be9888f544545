package main

import (
	"context"
	"log"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker/kafka"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/examples/internal/stage"
)

const doomedVariable = "MULLIGAN_DOOMED_BROKERS"

// TestMain is also the process that is killed: it stores orders, and never gets
// to commit them.
func TestMain(m *testing.M) {
	brokers := os.Getenv(doomedVariable)
	if brokers == "" {
		m.Run()
		return
	}
	ctx := context.Background()
	cfg := store{stage.Must(pgxpool.New(ctx, os.Getenv("MULLIGAN_POSTGRES_URL")))}.config()
	cfg.CommitInterval = time.Hour
	b := stage.Must(kafka.New(kafka.Config{Brokers: []string{brokers}, SessionTimeout: 2 * time.Second}))
	log.Fatal(stage.Must(consumer.New(b, cfg)).Run(ctx))
}

func TestEachRowIsThereOnceAfterACrash(t *testing.T) {
	s := newShop(t)
	s.sendOrders(1, 2500)
	doomed := exec.CommandContext(t.Context(), os.Args[0])
	doomed.Env, doomed.Stderr = append(os.Environ(), doomedVariable+"="+s.cluster.ListenAddrs()[0]), t.Output()
	require.NoError(t, doomed.Start())
	s.awaitRows(2500)
	require.NoError(t, doomed.Process.Kill())
	require.Error(t, doomed.Wait())

	s.sendOrders(2501, 2600) // so that a batch has both old and new orders
	s.consume()

	s.await("every order to be delivered again", func() bool { return s.count(consumer.Handled) == 2600 })
	s.awaitRows(2600)
	assert.Zero(t, s.deadLetters())
}

func TestABadRowCostsOnlyItself(t *testing.T) {
	s := newShop(t)
	s.sendOrders(1, 300)
	s.send(`{"customer": "ana", "cents": -1}`)
	s.sendOrders(301, 600)
	s.send(`{"customer": "a\u0000a", "cents": 1}`, `not JSON`)
	s.sendOrders(601, 900)

	url := setting(t, "URL")
	s.background(func(ctx context.Context) error { return run(ctx, s.cluster.ListenAddrs()[0], url) })

	s.awaitRows(900)
	s.await("three dead letters", func() bool { return s.deadLetters() == 3 })
}

func TestAnOutageCostsNoAttempt(t *testing.T) {
	s, port := newShop(t), setting(t, "PORT")
	server := func(command string) {
		out, err := exec.Command("../../scripts/postgres.sh", command, "--port", port).CombinedOutput()
		require.NoError(t, err, "%s", out)
	}
	s.consume()
	s.sendOrders(1, 100)
	s.awaitRows(100)

	server("crash")
	defer server("resume")
	s.sendOrders(101, 200)
	s.await("the batch to fail again and again", func() bool { return s.count(consumer.BatchFailed) >= 4 })
	server("resume")

	s.awaitRows(200)
	assert.Zero(t, s.count(consumer.Failed))
	assert.Zero(t, s.deadLetters())
}
