// Package readonly finds handlers that write to a message's bytes.
//
// The check hashes each message twice, so it is on only in tests: under package
// consumertest, and in a build with the race detector.
package readonly

import (
	"context"

	"github.com/cespare/xxhash/v2"

	"github.com/mulligan/mulligan/broker"
)

type checkKey struct{}

// WithCheck turns the check on for a consumer that runs with the returned context.
func WithCheck(ctx context.Context) context.Context {
	return context.WithValue(ctx, checkKey{}, true)
}

// Checked reports whether the check is on.
func Checked(ctx context.Context) bool { return raceDetector || ctx.Value(checkKey{}) != nil }

// Sum returns a hash of the bytes of m.
func Sum(m *broker.Message) uint64 {
	var d xxhash.Digest
	d.Reset()
	_, _ = d.Write(m.Key)
	_, _ = d.Write(m.Value)
	for _, h := range m.Headers {
		_, _ = d.WriteString(h.Key)
		_, _ = d.Write(h.Value)
	}
	return d.Sum64()
}
