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

func TestEntriesLeaveFromAnyPlaceAndRejoinAtTheirOwn(t *testing.T) {
	all := []lanes.Lane{{Kind: lanes.Whole}, {Kind: lanes.Keyed, Key: 1}, {Kind: lanes.Keyed, Key: 2}}
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		var set lanes.Set[int]
		var entries []*entry
		for range 500 {
			if len(entries) == 0 || random.IntN(10) == 0 {
				e := set.New()
				e.Lane, entries = all[random.IntN(len(all))], append(entries, e)
				set.Add(e)
			} else if e := entries[random.IntN(len(entries))]; e.Left() {
				set.Rejoin(e)
			} else if wasHead, behind := e.Heads(), e.Behind(); wasHead {
				require.Same(t, behind, set.Leave(e))
			} else {
				require.Nil(t, set.Leave(e))
			}

			last := make(map[lanes.Lane]*entry)
			for _, e := range entries {
				if ahead := last[e.Lane]; !e.Left() {
					require.True(t, ahead == nil && e.Heads() || ahead != nil && ahead.Behind() == e && !e.Heads())
					last[e.Lane] = e
				}
			}
			require.Same(t, last[all[0]], set.LastOfWhole())
		}
	}
}
