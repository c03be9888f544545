// Postgres writes the orders in a Kafka topic to a table, in batches, each once.
//
//	eval "$(scripts/kafka.sh start)" "$(scripts/postgres.sh start)"
//	go run ./examples/postgres
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/kafka"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/identity"
)

const schema = `CREATE TABLE IF NOT EXISTS orders (
	identity text PRIMARY KEY,
	customer text NOT NULL,
	cents    bigint NOT NULL CHECK (cents > 0)
)`

// One statement stores all of a batch or none. A message that is delivered again
// has the same identity, so it adds no row.
const insertOrders = `INSERT INTO orders (identity, customer, cents)
	SELECT * FROM unnest($1::text[], $2::text[], $3::bigint[])
	ON CONFLICT (identity) DO NOTHING`

var errDatabase = errors.New("the database cannot take orders")

type order struct {
	Customer string
	Cents    int64
}

type store struct{ db *pgxpool.Pool }

func (s store) insert(ctx context.Context, messages []broker.Message, orders []order) error {
	var identities, customers []string
	var cents []int64
	for i, o := range orders {
		identities = append(identities, identity.Of(messages[i]))
		customers = append(customers, o.Customer)
		cents = append(cents, o.Cents)
	}
	_, err := s.db.Exec(ctx, insertOrders, identities, customers, cents)
	if err == nil || blamesARow(err) {
		return err // Mulligan halves the batch until that row stands alone
	}
	return fmt.Errorf("%w: %w", errDatabase, err)
}

// blamesARow knows the classes of bad data and of broken constraints. Any other
// error, from a lost connection to a missing table, would fail every row alike.
func blamesARow(err error) bool {
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	return ok && (strings.HasPrefix(refusal.Code, "22") || strings.HasPrefix(refusal.Code, "23"))
}

func (s store) config() consumer.Config {
	return consumer.Config{
		Group:  "bookkeeping",
		Topics: []string{"orders"},
		Batch: consumer.Batch{
			Handler:    consumer.JSONBatch(s.insert),
			RetryWhole: []errorpolicy.Matcher{errorpolicy.Is(errDatabase)},
		},
		ExecutionTimeout: 10 * time.Second, // for a server that goes silent
		OnError:          errorpolicy.Chain(errorpolicy.MoveMessage("orders.dlq")),
	}
}

func run(ctx context.Context, brokers, databaseURL string) error {
	if brokers == "" || databaseURL == "" {
		return errors.New("set MULLIGAN_KAFKA_BROKERS and MULLIGAN_POSTGRES_URL")
	}
	db, err := pgxpool.New(ctx, databaseURL)
	if err != nil {
		return err
	}
	defer db.Close()
	if _, err := db.Exec(ctx, schema); err != nil {
		return fmt.Errorf("create the table: %w", err)
	}
	b, err := kafka.New(kafka.Config{Brokers: []string{brokers}, CreateTopics: true})
	if err != nil {
		return err
	}
	defer b.Close()
	c, err := consumer.New(b, store{db}.config())
	if err != nil {
		return err
	}
	return c.Run(ctx)
}

func main() {
	ctx, _ := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	if err := run(ctx, os.Getenv("MULLIGAN_KAFKA_BROKERS"), os.Getenv("MULLIGAN_POSTGRES_URL")); err != nil {
		log.Fatal(err)
	}
}
