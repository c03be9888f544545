//go:build unix

package integration_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
)

// stream produces serials at a steady rate, whatever happens to the cluster. Its
// producer is idempotent, so every duplicate is the consumers'.
type stream struct {
	s        *scene
	ending   atomic.Bool
	produced chan int
	failed   context.Context
}

// stream produces least messages in the given time, and goes on until finish.
func (s *scene) stream(topic string, least int, in time.Duration) *stream {
	const keys = 1000
	client := s.newClient(kgo.DefaultProduceTopic(topic), kgo.RecordPartitioner(kgo.StickyKeyPartitioner(nil)),
		kgo.ProducerLinger(20*time.Millisecond), kgo.MaxBufferedRecords(100_000), kgo.UnknownTopicRetries(-1),
		kgo.MetadataMaxAge(time.Second)) // to find new partitions
	ctx, fail := context.WithCancelCause(s.t.Context())
	st := &stream{s: s, produced: make(chan int, 1), failed: ctx}
	padding := strings.Repeat(".", 92)
	go func() {
		defer close(st.produced)
		n := 0
		for began := time.Now(); ctx.Err() == nil && (n < least || !st.ending.Load()); time.Sleep(5 * time.Millisecond) {
			for due := int(float64(least) * time.Since(began).Seconds() / in.Seconds()); n < due; n++ {
				r := &kgo.Record{Key: fmt.Append(nil, n%keys), Value: []byte(serial(n) + " " + padding)}
				client.Produce(ctx, r, func(_ *kgo.Record, err error) {
					if err != nil {
						fail(fmt.Errorf("the campaign's producer: %w", err))
					}
				})
			}
		}
		_ = client.Flush(ctx) // it fails only with ctx
		st.produced <- n
	}()
	s.t.Cleanup(func() { <-st.produced })
	return st
}

func (st *stream) failure() error { return context.Cause(st.failed) }

// finish returns how many messages there are, once all are confirmed.
func (st *stream) finish() int {
	st.s.t.Helper()
	st.ending.Store(true)
	n := receive(st.s.t, st.produced, "the producer")
	require.NoError(st.s.t, st.failure())
	return n
}
