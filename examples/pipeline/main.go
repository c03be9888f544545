// Pipeline runs three dependent steps, of which the first fails twice.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"github.com/mulligan/mulligan/consumer/pipeline"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/errorpolicy/retry"
)

var errConnection = errors.New("connection refused")

// database refuses its first two connections.
type database struct {
	out   io.Writer
	dials int
}

type connection struct{ out io.Writer }

func connect(_ context.Context, db *database) (connection, error) {
	if db.dials++; db.dials <= 2 {
		return connection{}, errConnection
	}
	_, err := fmt.Fprintln(db.out, "Connection made")
	return connection{db.out}, err
}

func fetch(_ context.Context, c connection) (string, error) {
	_, err := fmt.Fprintln(c.out, "Fetching data from db.")
	return "Hello world", err
}

func run(ctx context.Context, out io.Writer) error {
	reconnect, err := retry.New(retry.Config{
		Policy: errorpolicy.Retry().MaxFailedAttempts(3).
			Backoff(errorpolicy.Fixed(3 * time.Second)).
			ApplyTo(errorpolicy.Is(errConnection)),
		OnRetry: func(ctx context.Context, a retry.Attempt) {
			fmt.Fprintf(out, "[RETRY] %s attempt %d, retrying in %v\n", pipeline.StepName(ctx), a.Number, a.Wait)
		},
	})
	if err != nil {
		return err
	}
	show := func(_ context.Context, data string) (int, error) {
		return fmt.Fprintf(out, "Printing data\n%s\n", data)
	}

	p, err := pipeline.New(func(b *pipeline.Builder, db pipeline.Value[*database]) {
		conn := pipeline.Step(b, "make_db_connection", db, connect, reconnect)
		data := pipeline.Step(b, "fetch_data_from_db", conn, fetch, nil)
		pipeline.Step(b, "print_data", data, show, nil)
	})
	if err != nil {
		return err
	}
	_, err = p.Run(ctx, &database{out: out})
	return err
}

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}
