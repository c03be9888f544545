// Retry calls a plain function under a policy.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/errorpolicy/retry"
)

var (
	errBusy     = errors.New("busy")
	errNotFound = errors.New("no such currency")

	calls int
)

func fetchRate(_ context.Context, currency string) (float64, error) {
	switch calls++; {
	case currency != "EUR":
		return 0, errNotFound
	case calls == 1:
		return 0, errorpolicy.After(10*time.Millisecond, errBusy)
	}
	return 1.08, nil
}

func main() {
	ctx := context.Background()
	patiently, err := retry.New(retry.Config{
		Policy: errorpolicy.Retry().MaxFailedAttempts(5).Within(time.Minute).
			Exclude(errorpolicy.Is(errNotFound)),
		ExecutionTimeout: 2 * time.Second,
		OnRetry: func(_ context.Context, a retry.Attempt) {
			fmt.Printf("attempt %d: %v; waiting %v\n", a.Number, a.Err, a.Wait)
		},
	})
	if err != nil {
		log.Fatal(err)
	}

	rate, err := retry.Do(ctx, patiently, func(ctx context.Context) (float64, error) {
		return fetchRate(ctx, "EUR")
	})
	fmt.Println(rate, err)

	rateOf := retry.Wrap(patiently, fetchRate)
	fmt.Println(rateOf(ctx, "XXX"))
}
