package errorpolicy_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/mulligan/mulligan/errorpolicy"
)

func ExampleChain() {
	chain := errorpolicy.Chain(
		errorpolicy.Stop().ApplyTo(errorpolicy.Is(fs.ErrPermission)),
		errorpolicy.Retry().ApplyTo(errorpolicy.As[*fs.PathError](), errorpolicy.Is(context.DeadlineExceeded)).
			MaxFailedAttempts(8).Backoff(errorpolicy.Exponential(200*time.Millisecond, time.Minute)),
		errorpolicy.MoveMessage("orders.retry").MaxFailedAttempts(2).RetryAfter(errorpolicy.Fixed(5*time.Minute)),
		errorpolicy.MoveMessage("orders.dlq"),
	)
	fmt.Println(chain)
	// Output:
	// 1. stop on "permission denied"
	// 2. retry up to 8 times on *fs.PathError or "context deadline exceeded", waiting 200ms, doubling up to 1m0s
	// 3. move to "orders.retry" up to 2 times, to be handled after 5m0s
	// 4. move to "orders.dlq"
}

func ExampleDecision_Explain() {
	chain := errorpolicy.Chain(errorpolicy.Retry(), errorpolicy.MoveMessage("orders.dlq"))
	failure := errorpolicy.Failure{Err: errorpolicy.Unrecoverable(errors.New("no such customer")), Attempts: 1}
	fmt.Println(chain.Decide(failure, nil).Explain())
	// Output: step 1 (Retry) declined: the error is unrecoverable; step 2 (MoveMessage) applies
}
