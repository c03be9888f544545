package ledger

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// Each byte is a message: its key, if any, and whether it is unfinished.
func FuzzALedgerNeverCallsTheUnfinishedFinishedAndKeepsItsGuard(f *testing.F) {
	f.Add([]byte{1, 0, 3, 2, 4, 5, 0}, uint32(10), uint8(2))
	f.Fuzz(func(t *testing.T, messages []byte, first uint32, strikes uint8) {
		offset := int64(first)
		keyOf := func(m byte) []byte {
			if m>>1 == 0 {
				return nil
			}
			return []byte{m >> 1}
		}
		var unfinished []Unfinished
		for i, m := range messages {
			if u := (Unfinished{Offset: offset + int64(i)}); m&1 == 1 {
				if keyOf(m) != nil {
					u.Holds, u.Key = HoldsKey, Hash(keyOf(m))
				}
				unfinished = append(unfinished, u)
			}
		}
		var guard Guard
		guard.Begin()
		guard.SetStrikes(offset+int64(len(messages)), int(strikes%4))

		metadata := Encode(Progress{Offset: offset, Position: offset + int64(len(messages)), Unfinished: slices.Values(unfinished), Guard: guard}, MinBytes)
		require.LessOrEqual(t, len(metadata), MinBytes)
		l, read := Parse(metadata, offset)
		for _, u := range unfinished {
			require.False(t, l.Finished(u.Offset, keyOf(messages[u.Offset-offset])))
		}
		require.False(t, l.Finished(offset+int64(len(messages)), nil))
		require.Equal(t, guard, read)
	})
}
