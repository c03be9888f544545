package deadletter

import "github.com/mulligan/mulligan/broker"

// index holds for each offset of the dead-letter topic the number of a journal's
// record, counted from 1. A copy of the map shares its pages until it writes to them.
type index map[pageID]*page

const pageSize = 512

type pageID struct {
	partition int
	number    int64
}

type page struct {
	edition int // of the journal that may write to it; later ones copy it first
	records [pageSize]uint32
}

// get returns 0 for an offset that has no record.
func (x index) get(partition int, offset int64) uint32 {
	if p := x[pageID{partition, offset / pageSize}]; p != nil && offset >= 0 {
		return p.records[offset%pageSize]
	}
	return 0
}

// set gives record to each offset in s that has none, or one that it replaces.
func (x index) set(edition int, s broker.Span, record uint32, replaces func(uint32) bool) {
	for offset := s.Start; offset < s.End; {
		id := pageID{s.Partition, offset / pageSize}
		p := x[id]
		if p == nil {
			p = &page{edition: edition}
		} else if p.edition != edition {
			p = &page{edition, p.records}
		}
		x[id] = p
		for end := min(s.End, (id.number+1)*pageSize); offset < end; offset++ {
			if slot := &p.records[offset%pageSize]; *slot == 0 || replaces(*slot) {
				*slot = record
			}
		}
	}
}
