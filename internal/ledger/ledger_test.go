package ledger

import (
	"encoding/binary"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func key(n int) []byte { return []byte("key-" + strconv.Itoa(n)) }

// partition is a model: each message's key (nil for none), and whether it is
// really finished.
type partition struct {
	keys     [][]byte
	finished []bool
}

// own plays one owner, which starts from a commit, reads up to a position and
// leaves some messages unfinished. It returns its commit.
func (p *partition) own(random *rand.Rand, offset int64, metadata string, position int64, limit int) (int64, string) {
	inherited, _ := Parse(metadata, offset)
	stuck, odds := make(map[string]bool), []int{2, 20, 500}[random.IntN(3)]
	var unfinished []Unfinished
	for o := offset; o < position; o++ {
		k := p.keys[o]
		if inherited.Finished(o, k) {
			continue
		}
		if p.finished[o] = !stuck[string(k)] && random.IntN(odds) > 0; p.finished[o] {
			continue
		}
		u := Unfinished{Offset: o}
		if k != nil {
			stuck[string(k)], u.Holds, u.Key = true, HoldsKey, Hash(k)
		}
		unfinished = append(unfinished, u)
	}
	if offset = position; len(unfinished) > 0 {
		offset = unfinished[0].Offset
	}
	return offset, Encode(Progress{Offset: offset, Position: position, Unfinished: slices.Values(unfinished), Inherited: inherited}, limit)
}

func TestNoUnfinishedMessageIsEverCalledFinished(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		p := partition{finished: make([]bool, 1000)}
		keys := 1 + random.IntN(300)
		for range p.finished {
			p.keys = append(p.keys, [][]byte{nil, key(random.IntN(keys)), key(random.IntN(keys))}[random.IntN(3)])
		}
		limit := []int{MinBytes, 400, 30_000}[seed%3]
		offset, metadata := int64(0), ""
		for range 6 {
			offset, metadata = p.own(random, offset, metadata, offset+random.Int64N(1001-offset), limit)
			require.LessOrEqual(t, len(metadata), limit)
			l, _ := Parse(metadata, offset)
			require.Equal(t, metadata == "", l == nil, "seed %d", seed)
			for o := offset; o < 1000; o++ {
				if told := l.Finished(o, p.keys[o]); told && !p.finished[o] || !told && p.finished[o] && limit > 400 {
					require.Fail(t, "the ledger is wrong", "seed %d, offset %d: told %t", seed, o, told)
				}
			}
		}
	}
}

func stuckKeys(n int) Progress {
	var unfinished []Unfinished
	for i := range n {
		unfinished = append(unfinished, Unfinished{int64(100 * i), HoldsKey, Hash(key(i))})
	}
	return Progress{Position: 1_000_000, Unfinished: slices.Values(unfinished)}
}

func TestFiveHundredStuckKeysFitAndMoreLowerTheMark(t *testing.T) {
	l, _ := Parse(Encode(stuckKeys(500), 4096), 0)
	assert.EqualValues(t, 1_000_000, l.Mark)
	l, _ = Parse(Encode(stuckKeys(5000), 4096), 0)
	assert.InDelta(t, 50_500, l.Mark, 500)
}

func TestWorkInOrderNeedsNoMetadata(t *testing.T) {
	for _, holds := range []Holds{HoldsItself, HoldsKey, HoldsPartition} {
		running := []Unfinished{{7, holds, 1}, {8, holds, 2}}
		assert.Empty(t, Encode(Progress{Offset: 7, Position: 9, Unfinished: slices.Values(running)}, 4096))
	}
	assert.Empty(t, Encode(Progress{Offset: 7, Position: 90, Unfinished: slices.Values([]Unfinished{{7, HoldsPartition, 0}})}, 4096))
}

// format1 must stay readable in every later release.
const format1 = "mulligan/1:CgUBAgEKAQBoGp4EAqM24dM"

func TestFormat1(t *testing.T) {
	guard := Guard{Open: true, Crashes: 2, Suspects: []Suspect{{12, 1}}}
	unfinished := []Unfinished{{10, HoldsKey, Hash(key(1))}, {12, HoldsItself, 0}, {13, HoldsItself, 0}}
	assert.Equal(t, format1, Encode(Progress{Offset: 10, Position: 20, Unfinished: slices.Values(unfinished), Guard: guard}, 4096))

	l, got := Parse(format1, 10)
	assert.Equal(t, guard, got)
	assert.Equal(t, []bool{false, true, false, false, true, false}, []bool{
		l.Finished(15, key(1)), l.Finished(15, key(2)), l.Finished(12, nil), l.Finished(13, nil), l.Finished(14, nil), l.Finished(20, nil),
	})
}

func TestRefusedWritesAreKeptAndChangeNothingElse(t *testing.T) {
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		var unfinished []Unfinished
		refused := make(Refused)
		for o := range int64(40) {
			if o == 0 || random.IntN(2) == 0 {
				unfinished = append(unfinished, Unfinished{o, Holds(random.IntN(30) / 14), Hash(key(int(o % 7)))})
				if random.IntN(4) == 0 {
					refused[o] = random.IntN(2) == 0
				}
			}
		}
		p := Progress{Position: 40, Unfinished: slices.Values(unfinished)}
		without, _ := Parse(Encode(p, 4096), 0)
		p.Refused = refused
		with, _ := Parse(Encode(p, 4096), 0)
		for o := range int64(41) {
			require.Equal(t, without.Finished(o, key(int(o%7))), with.Finished(o, key(int(o%7))), "seed %d, offset %d", seed, o)
		}
		if len(refused) > 0 {
			require.Equal(t, refused, with.Refused, "seed %d", seed)
		}
	}
}

func TestRefusedWritesInFormat1(t *testing.T) {
	const stored = "mulligan/1:CgAAAwAAAAAAAgQAAAEYyzH8"
	refused := Refused{10: true, 12: false}
	unfinished := []Unfinished{{10, HoldsPartition, 0}, {12, HoldsPartition, 0}}
	assert.Equal(t, stored, Encode(Progress{Offset: 10, Position: 20, Unfinished: slices.Values(unfinished), Refused: refused}, 4096))
	l, _ := Parse(stored, 10)
	require.NotNil(t, l)
	assert.Equal(t, refused, l.Refused)
}

func TestForeignDamagedAndMisplacedMetadataIsIgnored(t *testing.T) {
	ignored := func(metadata string, offset int64) {
		l, guard := Parse(metadata, offset)
		assert.Nil(t, l, metadata)
		assert.Zero(t, guard)
	}
	ignored(format1, 11)
	ignored(`{"host":"a"}`, 10)
	ignored("mulligan/2:"+format1[len(prefix):], 10)
	for i := range len(format1) - 1 {
		ignored(format1[:i], 10)
		ignored(format1[:i]+string(format1[i]^1)+format1[i+1:], 10)
	}
}

func TestTheGuardsNotesAlwaysFit(t *testing.T) {
	p := stuckKeys(100)
	for i := range int64(20) {
		p.Guard.Begin()
		p.Guard.SetStrikes(1<<62+i, 2)
	}
	metadata := Encode(p, MinBytes)
	assert.LessOrEqual(t, len(metadata), MinBytes)
	_, guard := Parse(metadata, 0)
	assert.Equal(t, p.Guard, guard)
}

// What parses can be carried forward, and then tells no more than it did.
func FuzzParse(f *testing.F) {
	seed, _ := text.DecodeString(format1[len(prefix):])
	f.Add(seed[:len(seed)-crcSize])
	f.Fuzz(func(t *testing.T, body []byte) {
		Parse(string(body), 10)
		l, guard := Parse(prefix+text.EncodeToString(binary.BigEndian.AppendUint32(slices.Clone(body), crc32.ChecksumIEEE(body))), 10)
		next, _ := Parse(Encode(Progress{Offset: 12, Position: 12, Unfinished: slices.Values([]Unfinished{}), Inherited: l, Guard: guard}, MinBytes), 12)
		for o := int64(12); o < 100; o++ {
			require.False(t, next.Finished(o, key(1)) && !l.Finished(o, key(1)))
		}
	})
}
