package history

import (
	"fmt"
	"slices"
	"time"
)

// promptCommit is how soon a commit must be confirmed for no try at it to be
// still on its way.
const promptCommit = 400 * time.Millisecond

// partitionLog is a partition as the whole group has worked on it.
type partitionLog struct {
	settled  []bool // by offset
	first    int64  // that is not
	progress int64  // when one last was
	tenures  int

	// copied has the offsets whose copy was confirmed and whose notification was then
	// refused. A later owner need not copy those again.
	copied map[int64]bool

	confirmed []stored
	astray    map[int64]int // commits that may yet arrive, by offset
}

type stored struct{ time, offset int64 }

func (l *partitionLog) has(offset int64) bool {
	return offset < int64(len(l.settled)) && l.settled[offset]
}

func (l *partitionLog) settle(offset int64) {
	for int64(len(l.settled)) <= offset {
		l.settled = append(l.settled, false)
	}
	for l.settled[offset] = true; l.has(l.first); {
		l.first++
	}
}

// tenure is one member's time with one partition.
type tenure struct {
	place
	member *member
	log    *partitionLog

	from       int64
	deliveries []*delivery          // by offset, from there
	last       map[lane]*delivery   // of each lane
	back       map[lane][]*delivery // that left their lane, and came back to it
	commit     int64                // the latest sent
}

func (t *tenure) queue() bool    { return t.partition < 0 }
func (t *tenure) String() string { return fmt.Sprintf("%s/%d", t.topic, t.partition) }

func (t *tenure) at(offset int64) *delivery {
	if i := offset - t.from; i >= 0 && i < int64(len(t.deliveries)) {
		return t.deliveries[i]
	}
	return nil
}

func (c *checker) log(at place) *partitionLog {
	if c.logs[at] == nil {
		c.logs[at] = &partitionLog{copied: make(map[int64]bool), astray: make(map[int64]int)}
	}
	return c.logs[at]
}

func (c *checker) remade(topic string) {
	for at, old := range c.logs {
		if at.topic == topic {
			delete(c.logs, at)
			c.log(at).tenures = old.tenures
		}
	}
}

func (c *checker) assigned(m *member, ev *Event) {
	at := place{ev.Topic, ev.Partition}
	t := &tenure{place: at, member: m, log: c.log(at), from: max(ev.Offset, 0), last: make(map[lane]*delivery), back: make(map[lane][]*delivery)}
	t.commit = t.from
	t.log.tenures++
	m.tenures = append(m.tenures, t)

	// A frozen member may tell of its assignment late, so later commits do not count.
	for _, s := range slices.Backward(t.log.confirmed) {
		if t.from >= s.offset || t.log.astray[t.from] > 0 {
			break
		}
		if s.time < ev.Since {
			c.broke(Rewind, nil, "%v is assigned from offset %d, after a commit of %d", t, ev.Offset, s.offset)
			break
		}
	}
}

func (c *checker) committing(t *tenure, ev *Event) {
	if ev.Offset < t.commit {
		c.broke(Rewind, nil, "a commit takes %v back from offset %d to %d", t, t.commit, ev.Offset)
	}
	if first := t.log.first; ev.Offset > first {
		var ids []int
		if d := t.at(first); d != nil {
			ids = []int{d.id}
		}
		c.broke(Commit, ids, "a commit of %v at offset %d passes offset %d, which is not settled", t, ev.Offset, first)
	}
	t.commit = ev.Offset
	t.log.astray[ev.Offset]++
}

func (c *checker) committed(t *tenure, ev *Event) {
	if ev.Err != "" {
		return
	}
	t.log.confirmed = append(t.log.confirmed, stored{ev.Time, ev.Offset})
	if time.Duration(ev.Time-ev.Since) <= promptCommit {
		t.log.astray[ev.Offset]--
	}
}
