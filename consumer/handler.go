package consumer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/errorpolicy"
)

// Handler handles one message. Nil settles it. An error or a panic goes to the
// chain. A tombstone has a nil Value.
type Handler = func(context.Context, broker.Message) error

// ErrTombstone is why [JSON] fails on a message with no value.
var ErrTombstone = errors.New("the message is a tombstone, with no value to decode")

// Decode makes a Handler of one that takes a decoded value. The decoder's error
// is an ordinary failure, since a schema registry can be down; mark it with
// [errorpolicy.Unrecoverable] where the bytes are at fault.
func Decode[T any](decode func(context.Context, broker.Message) (T, error), handle func(context.Context, broker.Message, T) error) Handler {
	if decode == nil || handle == nil {
		return nil // for New to report
	}
	return func(ctx context.Context, m broker.Message) error {
		value, err := decode(ctx, m)
		if err != nil {
			return err
		}
		return handle(ctx, m, value)
	}
}

// JSON is [Decode] with [DecodeJSON].
func JSON[T any](handle func(context.Context, broker.Message, T) error) Handler {
	return Decode(DecodeJSON[T], handle)
}

// DecodeJSON reads the message's value with encoding/json. A value that does not
// parse and a tombstone are unrecoverable failures.
func DecodeJSON[T any](_ context.Context, m broker.Message) (T, error) {
	var value T
	if m.Value == nil {
		return value, errorpolicy.Unrecoverable(ErrTombstone)
	}
	if err := json.Unmarshal(m.Value, &value); err != nil {
		return value, errorpolicy.Unrecoverable(fmt.Errorf("decode JSON: %w", err))
	}
	return value, nil
}
