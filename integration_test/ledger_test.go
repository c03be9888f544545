package integration_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/errorpolicy"
)

// ledger returns the metadata of the group's commit in partition 0.
func (s *scene) ledger(topic string) (metadata string) {
	s.t.Helper()
	await(s.t, func() error {
		commits, err := s.commits()
		commit, _ := commits.Lookup(topic, 0)
		metadata = commit.Metadata
		return err
	})
	return metadata
}

func TestALedgerTooLargeForTheBrokerRepeatsWorkAndLosesNone(t *testing.T) {
	t.Parallel()
	const total, brokerLimit = 4000, 4096
	for _, limit := range []int{brokerLimit, 4 * brokerLimit} {
		t.Run(fmt.Sprint("LedgerBytes ", limit), func(t *testing.T) {
			needs(t, limit <= brokerLimit || cluster.embedded == nil, "a broker that limits a commit's metadata")
			s := newScene(t)
			orders := s.topic("orders", 1)
			s.produce(orders, serials(0, total, total, 1)...)
			var done tally
			var recovered atomic.Bool
			config := consumer.Config{
				Topics: []string{orders}, Order: consumer.ByKey, LedgerBytes: limit,
				OnError: errorpolicy.Chain(errorpolicy.Retry().Backoff(errorpolicy.Fixed(time.Hour))),
				Handler: func(_ context.Context, m broker.Message) error {
					if m.Offset%2 == 0 && !recovered.Load() {
						return errDeclined
					}
					done.add(m.Value)
					return nil
				},
			}
			first := s.startWith(config)
			awaitCount(t, total/2, done.count)
			first.stop()
			size := len(s.ledger(orders))
			assert.InDelta(t, brokerLimit-32, size, 32, "the ledger fills what the broker allows")

			recovered.Store(true)
			s.startWith(config)
			s.awaitCommit(orders, total)

			absent, repeated := audit(total, done.numbers())
			assert.Empty(t, absent)
			assert.Less(t, len(repeated), total/2-400, "what fitted is not repeated")
			t.Logf("%d stuck keys: a ledger of %d bytes, and %d of %d repeated", total/2, size, len(repeated), total/2)
		})
	}
}
