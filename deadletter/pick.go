package deadletter

import (
	"cmp"
	"slices"

	"github.com/mulligan/mulligan/broker"
)

// pick is the little that is kept of a chosen letter until it is read again.
type pick struct {
	milli, offset int64
	partition     int32
	tag           int32 // its destination in a plan, its size in a list
}

func pickOf(l *Letter) pick {
	return pick{milli: l.Failed.UnixMilli(), offset: l.Message.Offset, partition: int32(l.Message.Partition)}
}

func olderFirst(a, b pick) int {
	return cmp.Or(cmp.Compare(a.milli, b.milli), cmp.Compare(a.offset, b.offset), cmp.Compare(a.partition, b.partition))
}

// picker keeps the picks that come first in an order. A limit of 0 keeps all.
type picker struct {
	limit int
	order func(a, b pick) int
	picks []pick
}

func (p *picker) add(next pick) {
	if p.picks = append(p.picks, next); p.limit > 0 && len(p.picks)/2 > max(p.limit, 128) {
		p.picked()
	}
}

func (p *picker) picked() []pick {
	if p.limit > 0 && len(p.picks) > p.limit {
		slices.SortFunc(p.picks, p.order)
		p.picks = p.picks[:p.limit]
	}
	return p.picks
}

// spansOf returns the places of picks in the order that a read needs.
func spansOf(picks []pick) []broker.Span {
	// A scan yields long runs of one partition, so few spans are left to sort.
	var runs []broker.Span
	for _, p := range picks {
		if n := len(runs) - 1; n >= 0 && runs[n].Partition == int(p.partition) && runs[n].End == p.offset {
			runs[n].End++
		} else {
			runs = append(runs, broker.Span{Partition: int(p.partition), Start: p.offset, End: p.offset + 1})
		}
	}
	slices.SortFunc(runs, compareSpans)
	spans := runs[:0]
	for _, s := range runs {
		spans = appendSpan(spans, s)
	}
	return spans
}
