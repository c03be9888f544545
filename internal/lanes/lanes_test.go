package lanes_test

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/mulligan/mulligan/internal/lanes"
)

type entry = lanes.Entry[int]

func TestASetAgreesWithAMapOfSlices(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		set, model, live := lanes.Set[int]{Spare: 8}, make(map[uint64][]*entry), make(map[int]bool)
		keys := 1 + random.Uint64N(400)
		for n := range 3000 {
			key := random.Uint64N(keys)
			lane := model[key]
			if len(lane) == 0 || random.IntN(2) == 0 {
				e := set.New()
				e.Value, e.Lane = n, lanes.Lane{Kind: lanes.Keyed, Key: key}
				ahead := set.Add(e)
				require.True(t, len(lane) == 0 && ahead == nil || ahead == lane[len(lane)-1])
				model[key], live[n] = append(lane, e), true
				continue
			}
			head := set.Leave(lane[0])
			require.True(t, len(lane) == 1 && head == nil || head == lane[1] && head.Heads())
			delete(live, lane[0].Value)
			set.Remove(lane[0])
			set.Trim()
			model[key] = lane[1:]
		}
		var got []int
		for e := range set.All() {
			got = append(got, e.Value)
		}
		require.Equal(t, slices.Sorted(maps.Keys(live)), got)
	}
}
