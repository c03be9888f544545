package consumer_test

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/broker/memory"
	"github.com/mulligan/mulligan/consumer"
	"github.com/mulligan/mulligan/consumer/consumertest"
	"github.com/mulligan/mulligan/errorpolicy"
)

// stuckKeys is a handler for which every nth key fails until it is mended.
type stuckKeys struct {
	nth    int
	mended atomic.Bool

	mu      sync.Mutex
	handled map[int][]int // values by key
	total   int
}

func (s *stuckKeys) config(order consumer.Order) consumer.Config {
	s.handled = make(map[int][]int)
	cfg := config(func(_ context.Context, m broker.Message) error {
		key := number(m.Key)
		if key%s.nth == 0 && !s.mended.Load() {
			return errA
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.handled[key], s.total = append(s.handled[key], number(m.Value)), s.total+1
		return nil
	}, errorpolicy.Retry().Backoff(fixed(time.Hour)))
	cfg.Order = order
	return cfg
}

func (s *stuckKeys) count() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.total
}

func TestStuckKeysHoldOnlyThemselvesAndNoFinishedWorkIsRepeated(t *testing.T) {
	s := &stuckKeys{nth: 100}
	consumertest.Run(t, s.config(consumer.ByKey), func(t *testing.T, k *kit) {
		k.Broker.Append("T", keyed(50_000, 10_000)...)
		k.Advance(0)
		require.Equal(t, 49_500, s.count())

		for _, disturb := range []func(){k.Restart, k.Rebalance, k.Crash} {
			disturb()
			k.Advance(time.Minute)
			require.Equal(t, 49_500, s.count())
			require.EqualValues(t, 0, k.Committed("T", 0))
		}

		s.mended.Store(true)
		k.Settle()
		assert.Equal(t, 50_000, s.count())
		for key, values := range s.handled {
			require.Equal(t, []int{key, key + 10_000, key + 20_000, key + 30_000, key + 40_000}, values)
		}
	})
}

func TestACrashRepeatsOnlyTheLastCommitInterval(t *testing.T) {
	for _, order := range []consumer.Order{consumer.ByKey, consumer.Unordered} {
		s := &stuckKeys{nth: 10}
		consumertest.Run(t, s.config(order), func(t *testing.T, k *kit) {
			k.Broker.Append("T", keyed(1000, 100)...)
			k.Advance(1500 * time.Millisecond)
			k.Broker.Append("T", keyed(100, 100)...)
			k.Crash()
			assert.Equal(t, 900+90+90, s.count())
		})
	}
}

func TestAnOwnerThatReadsLittleCarriesTheLedgerForward(t *testing.T) {
	s := &stuckKeys{nth: 10}
	consumertest.Run(t, s.config(consumer.ByKey), func(t *testing.T, k *kit) {
		k.Broker.Append("T", keyed(1000, 100)...)
		require.NoError(t, k.Shutdown())

		s.mended.Store(true)
		slow := config(func(ctx context.Context, m broker.Message) error {
			time.Sleep(time.Second)
			return new(spy).handle(ctx, m)
		})
		leave := launch(t, k.Broker, slow) // and by partition, at that
		k.Advance(4500 * time.Millisecond)
		require.NoError(t, leave())

		k.Restart()
		k.Settle()
		assert.Equal(t, 900+95, s.count())
	})
}

func TestALedgerThatOverflowsRepeatsWorkAndNeverStalls(t *testing.T) {
	s := &stuckKeys{nth: 2}
	cfg := s.config(consumer.ByKey)
	cfg.LedgerBytes = 30_000 // more than the broker takes
	consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
		k.Broker.Append("T", keyed(4000, 4000)...)
		k.Restart()
		assert.InDelta(t, 2000+1450, s.count(), 50)
		s.mended.Store(true)
		k.Settle()
		assert.Len(t, s.handled, 4000)
	})
}

func TestThoseThatOvertookAnUnconfirmedMoveAreRepeatedAfterIt(t *testing.T) {
	for order, want := range map[consumer.Order][]string{
		consumer.ByPartition: {"m0", "same key", "other key"},
		consumer.ByKey:       {"m0", "same key"},
		consumer.Unordered:   {"m0"},
	} {
		h := answering(errA, nil)
		cfg := config(h.handle, move("D"))
		cfg.Order, cfg.Concurrency = order, 1
		consumertest.Run(t, cfg, func(t *testing.T, k *kit) {
			k.FailWrites("D", 1e9, errB)
			k.Broker.Append("T", message("a", "m0"), message("a", "same key"), message("b", "other key"))
			k.Advance(time.Minute)
			k.Crash()
			assert.Equal(t, want, h.values()[3:])
		})
	}
}

// transplant copies a group's commit to another broker, as if the topic had been
// made anew under it.
func transplant(t *testing.T, from, to *memory.Broker) {
	join := func(b *memory.Broker) (broker.Subscription, broker.Session) {
		sub, err := b.Subscribe(t.Context(), broker.Request{Group: "test", Topics: []string{"T"}})
		require.NoError(t, err)
		session, err := sub.Join(t.Context())
		require.NoError(t, err)
		return sub, session
	}
	oldSub, old := join(from)
	newSub, fresh := join(to)
	claim := old.Claims()[0]
	require.NotEmpty(t, claim.Metadata)
	require.NoError(t, fresh.Commit(t.Context(), []broker.Commit{{Offset: claim.Offset, Metadata: claim.Metadata}}))
	require.NoError(t, oldSub.Close(t.Context()))
	require.NoError(t, newSub.Close(t.Context()))
}

func TestALedgerThatReachesPastTheLogIsIgnored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		old, anew := memory.New(), memory.New()
		old.Append("T", keyed(100, 100)...)
		require.NoError(t, launch(t, old, (&stuckKeys{nth: 1000}).config(consumer.ByKey))())
		transplant(t, old, anew)

		for i := range 10 {
			anew.Append("T", message(strconv.Itoa(i), ""))
		}
		h := new(spy)
		launch(t, anew, config(h.handle))
		assert.Equal(t, 10, h.count())
	})
}
