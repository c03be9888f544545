package deadletter

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/mulligan/mulligan/broker"
)

// Journal is what had been done with a topic's letters at one moment. It never
// changes.
type Journal struct {
	// Unreadable counts the records in the journal's topic that are no entries.
	// Letters that they told of count as open.
	Unreadable int

	// Trimmed is set if the journal's oldest records were deleted, and some may have
	// been about letters that are still in the topic. Those letters count as open.
	Trimmed bool

	edition int
	read    []broker.Span     // of the journal's topic
	oldest  map[int]time.Time // of the first record in each of its partitions, of any topic
	records []*record         // of this topic, without the renewals of a lease
	states  index
	sent    map[string]index // the redrives that left letters open, by destination
	lease   leaseState

	told bounds // covers the letters of the entries that were read
	lost bounds // covers the letters of the entries that were deleted
}

// A topic that begins with more than maxStrays other records is someone else's.
const maxStrays = 100

var errNoJournal = errors.New("it has records, and none is an entry: is it another topic's name?")

// State returns the state of the letter that has this position and timestamp.
func (j *Journal) State(at broker.Position, stamp time.Time) State {
	if r := j.last(j.states, at, stamp); r != nil {
		return r.state
	}
	return Open
}

// last returns the last record in x that tells of a letter, or nil.
func (j *Journal) last(x index, at broker.Position, stamp time.Time) *record {
	if n := x.get(at.Partition, at.Offset); n > 0 && j.records[n-1].dates(stamp) {
		return j.records[n-1]
	}
	return nil
}

// lastSent returns the redrive that sent m to a topic and left it open, or nil if
// there was none since its state last changed.
func (j *Journal) lastSent(m *broker.Message, topic string) *record {
	sent := j.last(j.sent[topic], m.Position(), m.Time)
	if sent == nil {
		return nil
	}
	if changed := j.last(j.states, m.Position(), m.Time); changed != nil && changed.supersedes(sent) {
		return nil
	}
	return sent
}

// mayHaveLost reports whether m may count as open only because its entry was deleted.
func (j *Journal) mayHaveLost(m *broker.Message) bool {
	return j.lost.covers(m) && j.last(j.states, m.Position(), m.Time) == nil
}

// actedOnSince reports whether m has changed its state, or was sent to this topic,
// since the journal was as before.
func (j *Journal) actedOnSince(before *Journal, m *broker.Message, topic string) bool {
	differ := func(a, b *record) bool { return a != nil && (b == nil || a.at != b.at) }
	at := m.Position()
	return j != before && (differ(j.last(j.states, at, m.Time), before.last(before.states, at, m.Time)) ||
		differ(j.lastSent(m, topic), before.lastSent(m, topic)))
}

// entries returns all that was done with one letter, oldest first.
func (j *Journal) entries(at broker.Position, stamp time.Time) []Entry {
	var entries []Entry
	for _, r := range j.records {
		if r.Partition != at.Partition || !r.dates(stamp) {
			continue
		}
		spans, _ := r.spans()
		if slices.ContainsFunc(spans, func(s broker.Span) bool { return s.Start <= at.Offset && at.Offset < s.End }) {
			entries = append(entries, r.Entry)
		}
	}
	return entries
}

// Journal returns the journal as it is now. It reads only what is new, and
// returns the same pointer while nothing is.
func (t *Topic) Journal(ctx context.Context) (*Journal, error) {
	whole, err := t.Spans(ctx)
	if err != nil {
		return nil, err
	}
	return t.readJournal(ctx, whole)
}

// readJournal is given what the dead-letter topic holds, and keeps no state for
// letters that are gone.
func (t *Topic) readJournal(ctx context.Context, held []broker.Span) (*Journal, error) {
	var last *Journal
	select {
	case last = <-t.journal:
		defer func() { t.journal <- last }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	whole, err := t.log.Spans(ctx, t.cfg.Journal)
	if err != nil && !errors.Is(err, broker.ErrNoTopic) {
		return nil, fmt.Errorf("read the journal: %w", err)
	}
	if slices.Equal(whole, last.read) && len(last.lost.within(held)) == len(last.lost) {
		return last, nil
	}
	next, unread := last.next(whole)
	err = t.log.Read(ctx, t.cfg.Journal, unread, func(m *broker.Message) error { return next.add(m, t.cfg.Topic, held) })
	if err == nil && next.Unreadable > 0 && len(next.oldest) == 0 {
		err = errNoJournal
	}
	if err != nil {
		return nil, fmt.Errorf("read the journal %q: %w", t.cfg.Journal, err)
	}
	next.lost, next.Trimmed = next.findLost(held)
	last = next
	return next, nil
}

// next returns the journal that follows j once the journal's topic holds whole, and
// what must still be read into it. If the topic was trimmed or made anew it starts
// over, so that every process finds the same states and the same lease.
func (j *Journal) next(whole []broker.Span) (next *Journal, unread []broker.Span) {
	next = &Journal{edition: j.edition + 1, read: whole, oldest: make(map[int]time.Time), states: make(index), sent: make(map[string]index)}
	unread = slices.Clone(whole)
	for i, read := range j.read {
		if i >= len(whole) || whole[i].End < read.End || whole[i].Start != read.Start {
			return next, whole
		}
		unread[i].Start = read.End
	}
	next.Unreadable, next.records, next.told, next.lease = j.Unreadable, slices.Clip(j.records), slices.Clone(j.told), j.lease.clone()
	maps.Copy(next.oldest, j.oldest)
	maps.Copy(next.states, j.states)
	for topic, x := range j.sent {
		next.sent[topic] = maps.Clone(x)
	}
	return next, unread
}

// add reads one record of the journal's topic.
func (j *Journal) add(m *broker.Message, topic string, held []broker.Span) error {
	r, spans, err := parseRecord(m.Value)
	if errors.Is(err, errNewerJournal) {
		return fmt.Errorf("%v: %w", m.Position(), err)
	} else if err != nil {
		if j.Unreadable++; len(j.oldest) == 0 && j.Unreadable > maxStrays {
			return errNoJournal
		}
		return nil
	}
	if _, known := j.oldest[m.Partition]; !known {
		j.oldest[m.Partition] = r.Time
	}
	if r.Topic != topic {
		return nil
	}
	r.at = recordID{m.Partition, m.Offset}
	if j.lease.apply(r); r.Lease != renew {
		j.records = append(j.records, r)
		j.index(r, spans, held)
	}
	return nil
}

// index makes r, which is the last of the records, count for its letters.
func (j *Journal) index(r *record, spans, held []broker.Span) {
	x := j.states
	if r.LeftOpen {
		if j.sent[r.To] == nil {
			j.sent[r.To] = make(index)
		}
		x = j.sent[r.To]
	} else if len(spans) > 0 {
		j.told.add(r.bound(spans))
	}
	for _, s := range spans {
		if s.Partition < len(held) {
			s.Start = max(s.Start, held[s.Partition].Start)
		}
		x.set(j.edition, s, uint32(len(j.records)), func(n uint32) bool { return r.supersedes(j.records[n-1]) })
	}
}
