package deadletter

import (
	"cmp"
	"slices"

	"github.com/mulligan/mulligan/broker"
)

// bound covers the letters of a partition that lie below an offset and are not
// newer than a timestamp. The timestamp leaves out those of a topic made anew.
type bound struct {
	Partition int   `json:"partition"`
	End       int64 `json:"end"`
	Newest    int64 `json:"newest"` // in Unix milliseconds
}

// bounds has at most one bound for each partition, in order.
type bounds []bound

func (bs bounds) search(partition int) (int, bool) {
	return slices.BinarySearchFunc(bs, partition, func(b bound, partition int) int { return cmp.Compare(b.Partition, partition) })
}

// add widens bs to cover more.
func (bs *bounds) add(more ...bound) {
	for _, b := range more {
		if i, found := bs.search(b.Partition); found {
			(*bs)[i] = bound{b.Partition, max(b.End, (*bs)[i].End), max(b.Newest, (*bs)[i].Newest)}
		} else {
			*bs = slices.Insert(*bs, i, b)
		}
	}
}

func (bs bounds) covers(m *broker.Message) bool {
	i, found := bs.search(m.Partition)
	return found && m.Offset < bs[i].End && m.Time.UnixMilli() <= bs[i].Newest
}

// of returns a copy of the bound of one partition, if there is one.
func (bs bounds) of(partition int) bounds {
	if i, found := bs.search(partition); found {
		return bounds{bs[i]}
	}
	return nil
}

// within returns a copy without the bounds whose letters are all gone.
func (bs bounds) within(held []broker.Span) bounds {
	return slices.DeleteFunc(slices.Clone(bs), func(b bound) bool {
		return b.Partition < 0 || b.Partition >= len(held) || b.End <= held[b.Partition].Start
	})
}

// findLost returns the letters whose entries may have been deleted from the journal.
// trimmed is also set if it cannot tell whether there are any.
func (j *Journal) findLost(held []broker.Span) (lost bounds, trimmed bool) {
	if !slices.ContainsFunc(j.read, func(s broker.Span) bool { return s.Start > 0 }) {
		return nil, false
	}
	lost, unknown := j.statedLost(held)
	if len(unknown) > 0 && j.surelyLost(held) {
		newest := j.lostBefore()
		for _, s := range unknown {
			lost.add(bound{s.Partition, s.End, newest})
		}
	}
	lost = lost.within(held)
	return lost, len(lost) > 0 || len(unknown) > 0
}

// statedLost returns what the oldest records that are left say of the entries before
// them. unknown are the partitions with letters of which they say nothing, because
// no record is left or the first release wrote it.
func (j *Journal) statedLost(held []broker.Span) (lost bounds, unknown []broker.Span) {
	type source struct{ journal, letters int } // partitions
	seen, complete, stated := make(map[source]bool), make(map[int]bool), make(map[int]bool)
	note := func(r *record, partition int) {
		if s := (source{r.at.partition, partition}); !seen[s] {
			seen[s], stated[partition] = true, stated[partition] || r.Epoch > 0
			lost.add(r.Earlier.of(partition)...)
		}
	}
	for _, r := range j.records {
		switch {
		case complete[r.at.partition]:
		case r.Offsets != "":
			note(r, r.Partition)
		case r.Lease == claim || r.Lease == release:
			complete[r.at.partition] = true
			for _, s := range held {
				note(r, s.Partition)
			}
		}
	}
	return lost, slices.DeleteFunc(slices.Clone(held), func(s broker.Span) bool { return stated[s.Partition] || s.Start == s.End })
}

// surelyLost reports whether the deleted entries cannot all have been about letters
// that are gone: no letter is gone, or the journal was cut in the middle of a run of
// the first release whose letters are still there.
func (j *Journal) surelyLost(held []broker.Span) bool {
	if !slices.ContainsFunc(held, func(s broker.Span) bool { return s.Start > 0 }) {
		return true
	}
	if len(j.records) == 0 || j.records[0].Epoch > 0 {
		return false
	}
	spans, _ := j.records[0].spans()
	return len(spans) > 0 && spans[0].Partition < len(held) && spans[0].Start > held[spans[0].Partition].Start
}

// lostBefore returns a time, in Unix milliseconds, by which every deleted record had
// been written.
func (j *Journal) lostBefore() (milli int64) {
	for _, s := range j.read {
		if oldest, known := j.oldest[s.Partition]; s.Start > 0 && !known {
			return lastMilli
		} else if s.Start > 0 {
			milli = max(milli, oldest.UnixMilli())
		}
	}
	return milli
}
