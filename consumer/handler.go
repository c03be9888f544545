package consumer

import (
	"context"
	"encoding/json"
	"errors"
	"reflect"
	"runtime"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/errorpolicy"
	"github.com/mulligan/mulligan/internal/pipelineerr"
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
	if isUnbuiltPipeline(handle) {
		return pipelineerr.NotBuiltHandler
	}
	return func(ctx context.Context, m broker.Message) error {
		value, err := decode(ctx, m)
		if err != nil {
			return err
		}
		return handle(ctx, m, value)
	}
}

// isUnbuiltPipeline reports whether handle is p.Handle of a nil or zero pipeline. A
// method value hides its receiver, so it has to be called. That is done only if its
// name shows it to be that method, which runs no step under a cancelled context.
func isUnbuiltPipeline[T any](handle func(context.Context, broker.Message, T) error) bool {
	name := runtime.FuncForPC(reflect.ValueOf(handle).Pointer()).Name()
	if name != reflect.TypeFor[Config]().PkgPath()+"/pipeline.(*Pipeline[...]).Handle-fm" {
		return false
	}
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	var input T
	return errors.Is(handle(ctx, broker.Message{}, input), pipelineerr.ErrNotBuilt)
}

// JSON is [Decode] with [DecodeJSON].
func JSON[T any](handle func(context.Context, broker.Message, T) error) Handler {
	return Decode(DecodeJSON[T], handle)
}

// DecodeJSON reads the message's value with encoding/json. A value that does not
// parse and a tombstone are unrecoverable failures.
//
// The error's text gives the kind of fault, the field and the byte offset, and
// never quotes the value. It wraps the error of encoding/json or of a custom
// unmarshaler, which may. To find which custom unmarshaler failed, DecodeJSON calls
// them again.
func DecodeJSON[T any](_ context.Context, m broker.Message) (T, error) {
	var value T
	if m.Value == nil {
		return value, errorpolicy.Unrecoverable(ErrTombstone)
	}
	if err := json.Unmarshal(m.Value, &value); err != nil {
		return value, errorpolicy.Unrecoverable(newJSONError(err, reflect.TypeFor[T](), m.Value))
	}
	return value, nil
}
