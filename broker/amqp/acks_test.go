package amqp

import (
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEachSettledTagIsAcknowledgedOnceAndNoOther(t *testing.T) {
	for seed := range uint64(100) {
		synctest.Test(t, func(t *testing.T) {
			const total = 300
			var settled, acked [total + 2]bool
			random, frames := rand.New(rand.NewPCG(seed, 0)), 0
			a := newAcks(func(tag uint64, cumulative bool) error {
				assert.False(t, acked[tag], "the broker closes the channel for an unknown tag")
				for i := tag; i == tag || cumulative && i > 0; i-- {
					assert.True(t, settled[i])
					acked[i] = true
				}
				frames++
				return nil
			}, 1<<(seed%10))

			open, first := make([]uint64, total), uint64(1)
			for i := range open {
				open[i] = uint64(i + 1)
			}
			for len(open) > 0 {
				i := random.IntN(min(len(open), 4))
				tag := open[i]
				open = append(open[:i], open[i+1:]...)
				a.mu.Lock()
				settled[tag] = true
				a.mu.Unlock()
				if tag == first {
					require.NoError(t, a.add([]uint64{tag}, nil))
				} else {
					require.NoError(t, a.add(nil, []uint64{tag}))
				}
				for settled[first] {
					first++
				}
				if random.IntN(100) == 0 || len(open) == 0 {
					time.Sleep(gapLingers * maxLinger)
					synctest.Wait()
					require.Equal(t, settled, acked)
				}
			}
			if a.window >= 256 {
				assert.Less(t, frames, total/4)
			}
		})
	}
}
