package index

import (
	"iter"
	"slices"
	"time"

	"github.com/mulligan/mulligan/deadletter"
)

// Snapshot is an index at one moment. Its rows never change.
type Snapshot struct {
	Status
	Journal *deadletter.Journal

	chunks  [][]Row
	sources []source
}

// Letters yields each row, the last read first, with the part of its letter that
// it knows: position, times, cause, source, group and state. The pointer is valid
// until the next.
func (s *Snapshot) Letters() iter.Seq2[Row, *deadletter.Letter] {
	return func(yield func(Row, *deadletter.Letter) bool) {
		l := new(deadletter.Letter)
		for _, chunk := range slices.Backward(s.chunks) {
			for _, row := range slices.Backward(chunk) {
				if s.Fill(l, row); !yield(row, l) {
					return
				}
			}
		}
	}
}

// Fill sets the fields of l that a row knows.
func (s *Snapshot) Fill(l *deadletter.Letter, r Row) {
	m, from := &l.Message, &s.sources[r.source]
	m.Partition, m.Offset, m.Time = int(r.Partition), r.Offset, time.UnixMilli(r.stamp)
	l.Cause, l.Failed, l.Origin.Topic, l.Group = r.Cause, time.UnixMilli(r.Failed), from.topic, from.group
	l.State = s.Journal.State(m.Position(), m.Time)
}

// Pager finds one page of the rows that it is given, newest first. A page is
// named by the row before it, so new letters do not shift it.
type Pager struct {
	Size  int
	After *Row // nil for the first page

	Total, Before int // rows in all, and on earlier pages
	page, earlier best
}

// Add offers a row.
func (p *Pager) Add(r Row) {
	if p.Total++; p.After != nil && newerFirst(r, *p.After) <= 0 {
		p.Before++
		p.earlier.add(r, p.Size+1, -1)
	} else {
		p.page.add(r, p.Size, 1)
	}
}

// Page returns the rows, and the After of the page before.
func (p *Pager) Page() (rows []Row, previous *Row) {
	if earlier := p.earlier.cut(p.Size+1, -1); len(earlier) > p.Size {
		previous = &earlier[p.Size]
	}
	return p.page.cut(p.Size, 1), previous
}

// best keeps the n newest rows, or with a sign of -1 the oldest.
type best struct {
	rows []Row
	full bool // rows[n-1] is the one to beat
}

func (b *best) add(r Row, n, sign int) {
	if b.full && sign*newerFirst(r, b.rows[n-1]) > 0 {
		return
	}
	if b.rows = append(b.rows, r); len(b.rows) == 8*n {
		b.rows, b.full = b.cut(n, sign), true
	}
}

func (b *best) cut(n, sign int) []Row {
	slices.SortFunc(b.rows, func(x, y Row) int { return sign * newerFirst(x, y) })
	return b.rows[:min(n, len(b.rows))]
}
