// Package readonly finds handlers that write to a message's bytes.
//
// The check copies each message, so it is on only in tests: under package
// consumertest, and in a build with the race detector.
package readonly

import (
	"bytes"
	"context"
	"slices"

	"github.com/mulligan/mulligan/broker"
)

type checkKey struct{}

// WithCheck turns the check on for a consumer that runs with the returned context.
func WithCheck(ctx context.Context) context.Context {
	return context.WithValue(ctx, checkKey{}, true)
}

// Checked reports whether the check is on.
func Checked(ctx context.Context) bool { return raceDetector || ctx.Value(checkKey{}) != nil }

// Modified reports whether the bytes of clone are no longer those of m.
func Modified(m, clone *broker.Message) bool {
	return !bytes.Equal(m.Key, clone.Key) || !bytes.Equal(m.Value, clone.Value) ||
		!slices.EqualFunc(m.Headers, clone.Headers, func(a, b broker.Header) bool { return a.Key == b.Key && bytes.Equal(a.Value, b.Value) })
}
