// Package ledger is what Mulligan keeps in a commit's metadata: which messages
// beyond the committed offset are finished, and the crash guard's notes.
// docs/ledger.md describes the format.
//
// Every approximation here errs one way: it calls a finished message
// unfinished, which repeats work and loses none.
package ledger

import (
	"cmp"
	"iter"
	"slices"
	"sort"

	"github.com/cespare/xxhash/v2"
)

// Hash returns the hash of a message's key. The format fixes the function.
func Hash(key []byte) uint64 { return xxhash.Sum64(key) }

// Ledger says that every message below Mark is finished, but for those in its
// ranges, and those of its keys from each key's offset on.
type Ledger struct {
	Mark int64

	Refused Refused

	keys   map[uint32]int64
	ranges []span // ascending
}

// Refused has the offsets of the unfinished messages for which the broker refused a
// write. It is true for one whose copy is stored, and whose notification is not.
type Refused map[int64]bool

type span struct{ from, to int64 }

// Finished reports whether the message at offset needs no more handling. A nil
// ledger knows of none.
func (l *Ledger) Finished(offset int64, key []byte) bool {
	if l == nil || offset >= l.Mark {
		return false
	}
	if key != nil && len(l.keys) > 0 {
		if first, ok := l.keys[uint32(Hash(key))]; ok && offset >= first {
			return false
		}
	}
	i := sort.Search(len(l.ranges), func(i int) bool { return l.ranges[i].to > offset })
	return i == len(l.ranges) || offset < l.ranges[i].from
}

// Unfinished is a message that has been read and is not settled.
type Unfinished struct {
	Offset int64
	Holds  Holds
	Key    uint64 // its Hash, for HoldsKey
}

// Holds says which later messages must be repeated with an unfinished one, so
// that they end up in order.
type Holds uint8

// What an unfinished message can hold.
const (
	HoldsItself Holds = iota
	HoldsKey
	HoldsPartition
)

// Progress is a partition as its owner sees it.
type Progress struct {
	Offset     int64                // to commit
	Position   int64                // of the next message to read
	Unfinished iter.Seq[Unfinished] // ascending, and all below Position
	Inherited  *Ledger              // for what lies beyond Position
	Refused    Refused              // wherever Position is
	Guard      Guard
}

// item is a key from an offset on, or a range. An empty range says that a write was
// refused for the message at its offset, and a second one that its copy is stored.
type item struct {
	span
	keyed bool
	key   uint32
}

// items returns about the first most items of p, ascending, and their mark.
func (p *Progress) items(most int) (items []item, mark int64) {
	seen := make(map[uint32]bool)
	add := func(it item) {
		switch last := len(items) - 1; {
		case it.keyed && seen[it.key]:
		case it.keyed:
			seen[it.key], items = true, append(items, it)
		case last >= 0 && !items[last].keyed && items[last].to == it.from:
			items[last].to = it.to
		default:
			items = append(items, it)
		}
	}

	run := span{p.Offset, p.Offset} // the last stretch in which nothing is finished
	for u := range p.Unfinished {
		if u.Offset != run.to {
			run.from = u.Offset
		}
		if u.Holds == HoldsPartition || len(items) > most {
			return items, run.from
		}
		run.to = u.Offset + 1
		add(item{span{u.Offset, run.to}, u.Holds == HoldsKey, uint32(u.Key)})
	}
	if l := p.Inherited; l != nil && l.Mark > p.Position {
		for _, it := range l.from(p.Position) {
			add(it)
		}
		return items, l.Mark
	}
	if run.to == p.Position {
		return items, run.from
	}
	return items, p.Position
}

// withRefused adds the empty ranges for refused. It raises the mark past the last of
// them, and then calls all that lies above the old mark unfinished.
func withRefused(items []item, mark int64, refused Refused) ([]item, int64) {
	if len(refused) == 0 {
		return items, mark
	}
	var offsets []int64
	for offset, copied := range refused {
		if offsets = append(offsets, offset); copied {
			offsets = append(offsets, offset)
		}
	}
	slices.Sort(offsets)
	items = slices.DeleteFunc(items, func(it item) bool { return it.from >= mark })
	for i := range items {
		items[i].to = min(items[i].to, mark)
	}
	if end := offsets[len(offsets)-1] + 1; end > mark {
		items, mark = append(items, item{span: span{mark, end}}), end
	}
	// Ranges may not overlap, so one that holds an offset is cut in two there.
	var all []item
	for _, it := range items {
		for ; !it.keyed && len(offsets) > 0 && offsets[0] < it.to; offsets = offsets[1:] {
			if at := offsets[0]; at > it.from {
				all, it.from = append(all, item{span: span{it.from, at}}), at
			}
			all = append(all, item{span: span{offsets[0], offsets[0]}})
		}
		all = append(all, it)
	}
	for _, at := range offsets {
		all = append(all, item{span: span{at, at}})
	}
	slices.SortStableFunc(all, func(a, b item) int { return cmp.Compare(a.from, b.from) })
	return all, mark
}

// from returns l's items as they apply from an offset on, ascending.
func (l *Ledger) from(offset int64) []item {
	var items []item
	for key, first := range l.keys {
		items = append(items, item{span: span{from: max(first, offset)}, keyed: true, key: key})
	}
	for _, r := range l.ranges {
		if r.to > offset {
			items = append(items, item{span: span{max(r.from, offset), r.to}})
		}
	}
	// By key too, so that unchanged progress encodes the same and is not sent again.
	slices.SortFunc(items, func(a, b item) int {
		return cmp.Or(cmp.Compare(a.from, b.from), cmp.Compare(a.key, b.key), cmp.Compare(a.to, b.to))
	})
	return items
}
