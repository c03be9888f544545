package index

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/deadletter"
)

const (
	chunkRows = 4096 // so that growth copies no row
	maxNames  = 20_000
	maxSource = 512 // bytes of a topic's or a group's name
)

// Row is the 40 bytes that are kept of a letter.
type Row struct {
	Failed    int64 // in milliseconds
	Offset    int64
	Cause     deadletter.CauseID
	stamp     int64 // the record's time, in milliseconds
	Partition int32
	source    int32
}

func rowOf(l *deadletter.Letter) Row {
	m := &l.Message
	return Row{Failed: l.Failed.UnixMilli(), Offset: m.Offset, Cause: l.Cause, stamp: m.Time.UnixMilli(), Partition: int32(m.Partition)}
}

// Is reports whether l is the letter that r was made from. It leaves the cause out,
// which Config.Show may have changed.
func (r Row) Is(l *deadletter.Letter) bool {
	r.source, r.Cause = 0, l.Cause
	return r == rowOf(l)
}

// Span returns r's place in the topic.
func (r Row) Span() broker.Span {
	return broker.Span{Partition: int(r.Partition), Start: r.Offset, End: r.Offset + 1}
}

func newerFirst(a, b Row) int {
	if a.Failed != b.Failed {
		return cmp.Compare(b.Failed, a.Failed)
	}
	return cmp.Or(cmp.Compare(b.Offset, a.Offset), cmp.Compare(b.Partition, a.Partition))
}

// Name is what a cause is called.
type Name struct{ Pattern, ErrorType string }

type counted struct {
	Name
	letters int
}

type source struct{ topic, group string }

// progress is how far a partition has been read.
type progress struct {
	next int64
	last Row
	any  bool // last is set
}

// table is what was read. A row never changes once it is in a chunk, nor a source
// in sources, so snapshots share them.
type table struct {
	spans      []broker.Span
	checked    time.Time
	partitions []progress

	chunks  [][]Row
	sources []source
	numbers map[source]int32
	names   map[deadletter.CauseID]*counted
}

func (t *table) add(row Row, l *deadletter.Letter, name *counted) {
	if t.names == nil {
		t.names, t.numbers = make(map[deadletter.CauseID]*counted), make(map[source]int32)
	}
	if name.letters++; name.letters == 1 {
		t.makeRoomForName()
		t.names[row.Cause] = name
	}
	from := source{l.Origin.Topic[:min(len(l.Origin.Topic), maxSource)], l.Group[:min(len(l.Group), maxSource)]}
	var known bool
	if row.source, known = t.numbers[from]; !known {
		from, row.source = source{strings.Clone(from.topic), strings.Clone(from.group)}, int32(len(t.sources))
		t.sources, t.numbers[from] = append(t.sources, from), row.source
	}
	if n := len(t.chunks); n == 0 || len(t.chunks[n-1]) == chunkRows {
		t.chunks = append(t.chunks, make([]Row, 0, chunkRows))
	}
	last := &t.chunks[len(t.chunks)-1]
	*last = append(*last, row)
}

// makeRoomForName lets the names of the rarest causes go.
func (t *table) makeRoomForName() {
	if len(t.names) < maxNames {
		return
	}
	for least := 2; len(t.names) > maxNames/2; least *= 2 {
		maps.DeleteFunc(t.names, func(_ deadletter.CauseID, c *counted) bool { return c.letters < least })
	}
}

// trim takes on the topic's spans, and reports whether retention took any rows.
func (t *table) trim(spans []broker.Span) (trimmed bool) {
	moved := slices.ContainsFunc(t.spans, func(old broker.Span) bool { return spans[old.Partition].Start > old.Start })
	t.spans, t.partitions = spans, append(t.partitions, make([]progress, len(spans)-len(t.partitions))...)
	if !moved {
		return false
	}
	gone := func(r Row) bool { return r.Offset < spans[r.Partition].Start }
	for i, chunk := range t.chunks {
		if slices.ContainsFunc(chunk, gone) {
			t.chunks[i], trimmed = slices.DeleteFunc(slices.Clone(chunk), gone), true
		}
	}
	t.chunks = slices.DeleteFunc(t.chunks, func(chunk []Row) bool { return len(chunk) == 0 })
	return trimmed
}

// unread also counts the offsets in the topic, and those left to read.
func (t *table) unread() (unread []broker.Span, whole, left int64) {
	for p, s := range t.spans {
		whole += s.End - s.Start
		if s.Start = max(s.Start, t.partitions[p].next); s.Start < s.End {
			unread, left = append(unread, s), left+s.End-s.Start
		}
	}
	return unread, whole, left
}
