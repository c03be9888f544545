package consumer

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/errorpolicy"
)

// BatchHandler handles messages of one route and one partition, in the order
// that was asked for. Nil settles them all. It has three ways to fail:
//
//   - [Failures.OthersDone]: these failed, and every other one is done.
//   - [Reject] or [Failures.NothingDone]: these are bad, and nothing was done.
//     The others run again.
//   - Any other error, or a panic: nothing was done. The batch is halved until
//     the bad messages stand alone, which spends no attempt.
//
// The first two count only if they are returned as they are. Wrapped or joined
// they are the third, so that an error added later cannot pass for success.
//
// Only failed messages go to the chain. Those behind one in its lane stay
// unsettled, and run after it.
type BatchHandler = func(context.Context, []broker.Message) error

// Batch says how messages are gathered for a [BatchHandler].
type Batch struct {
	Handler BatchHandler

	// MaxMessages and MaxBytes close a batch. Default 1,000 and 1 MiB. A message
	// larger than MaxBytes comes alone.
	MaxMessages int
	MaxBytes    int

	// MaxWait is the longest that a batch waits for more messages after its
	// first. Default 100 ms.
	MaxWait time.Duration

	// UniqueKeys keeps a key from occurring twice in a batch, as an upsert needs.
	UniqueKeys bool

	// RetryWhole names the errors that are no message's fault, such as a deadlock
	// or a failover. The batch is retried with backoff for as long as they last:
	// never split, and with no attempt spent.
	RetryWhole []errorpolicy.Matcher
}

func (b Batch) withDefaults() Batch {
	if b.Handler != nil {
		b.MaxMessages = cmp.Or(b.MaxMessages, 1000)
		b.MaxBytes = cmp.Or(b.MaxBytes, 1<<20)
		b.MaxWait = cmp.Or(b.MaxWait, 100*time.Millisecond)
		b.RetryWhole = slices.Clone(b.RetryWhole)
	}
	return b
}

// Failures collects the messages of a batch that failed. The zero value is
// empty. It is not safe for concurrent use.
type Failures struct {
	errs  map[broker.Position]error
	first broker.Position
}

// Add notes that m failed with err. A nil err is ignored.
func (f *Failures) Add(m broker.Message, err error) {
	if err == nil {
		return
	}
	if f.errs == nil {
		f.errs, f.first = make(map[broker.Position]error), m.Position()
	}
	f.errs[m.Position()] = err
}

// OthersDone returns the error that says: these messages failed, and every other
// one in the batch is done. With none added it returns nil.
func (f *Failures) OthersDone() error {
	if len(f.errs) == 0 {
		return nil
	}
	return &batchError{Failures: *f, othersDone: true}
}

// NothingDone returns the error that says: these messages are bad, and nothing
// in the batch was done. It is never nil.
func (f *Failures) NothingDone() error { return &batchError{Failures: *f} }

// Reject is [Failures.NothingDone] for one message.
func Reject(m broker.Message, err error) error {
	var f Failures
	f.Add(m, err)
	return f.NothingDone()
}

type batchError struct {
	Failures
	othersDone bool
	undecoded  bool // so no failure can be the result of an earlier one
}

func (e *batchError) Error() string {
	if len(e.errs) == 0 {
		return "nothing in the batch was done"
	}
	return fmt.Sprintf("%d of the batch failed, first %v: %v", len(e.errs), e.first, e.Unwrap())
}

func (e *batchError) Unwrap() error { return e.errs[e.first] }

// DecodeBatch is [Decode] for batches: values[i] is that of messages[i]. A
// message that cannot be decoded fails by itself, and never reaches handle.
func DecodeBatch[T any](decode func(context.Context, broker.Message) (T, error), handle func(ctx context.Context, messages []broker.Message, values []T) error) BatchHandler {
	if decode == nil || handle == nil {
		return nil // for New to report
	}
	return func(ctx context.Context, messages []broker.Message) error {
		var bad Failures
		values := make([]T, len(messages))
		for i, m := range messages {
			var err error
			values[i], err = decode(ctx, m)
			if bad.Add(m, err); err != nil && !errorpolicy.IsUnrecoverable(err) {
				break // whatever the decoder needs is down
			}
		}
		if len(bad.errs) > 0 {
			return &batchError{Failures: bad, undecoded: true}
		}
		return handle(ctx, messages, values)
	}
}

// JSONBatch is [DecodeBatch] with [DecodeJSON].
func JSONBatch[T any](handle func(ctx context.Context, messages []broker.Message, values []T) error) BatchHandler {
	return DecodeBatch(DecodeJSON[T], handle)
}
