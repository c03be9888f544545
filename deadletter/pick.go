package deadletter

import (
	"cmp"
	"maps"
	"slices"

	"github.com/mulligan/mulligan/broker"
)

// pick is the little that is kept of a chosen letter until it is read again.
type pick struct {
	milli, offset int64
	partition     int32
	tag           int32 // its size in a list
}

func pickOf(l *Letter) pick {
	return pick{milli: l.Failed.UnixMilli(), offset: l.Message.Offset, partition: int32(l.Message.Partition)}
}

func olderFirst(a, b pick) int {
	return cmp.Or(cmp.Compare(a.milli, b.milli), cmp.Compare(a.offset, b.offset), cmp.Compare(a.partition, b.partition))
}

// picker keeps the picks that come first in an order.
type picker struct {
	limit int
	order func(a, b pick) int
	picks []pick
}

func (p *picker) add(next pick) {
	if p.picks = append(p.picks, next); len(p.picks)/2 > max(p.limit, 128) {
		p.picked()
	}
}

func (p *picker) picked() []pick {
	if len(p.picks) > p.limit {
		slices.SortFunc(p.picks, p.order)
		p.picks = p.picks[:p.limit]
	}
	return p.picks
}

// spansOf returns the places of picks in the order that a read needs.
func spansOf(picks []pick) []broker.Span {
	set := make(spanSet)
	for _, p := range picks {
		set.add(p.partition, p.offset)
	}
	return set.sorted()
}

// spanSet gathers places, by partition.
type spanSet map[int32][]broker.Span

func (set spanSet) add(partition int32, offset int64) {
	// A partition's offsets mostly rise one by one, so few spans are left to sort.
	if runs := set[partition]; len(runs) > 0 && runs[len(runs)-1].End == offset {
		runs[len(runs)-1].End++
	} else {
		set[partition] = append(runs, broker.Span{Partition: int(partition), Start: offset, End: offset + 1})
	}
}

// sorted returns the places in the order that a read needs.
func (set spanSet) sorted() []broker.Span {
	var spans []broker.Span
	for _, partition := range slices.Sorted(maps.Keys(set)) {
		slices.SortFunc(set[partition], compareSpans)
		for _, s := range set[partition] {
			spans = appendSpan(spans, s)
		}
	}
	return spans
}
