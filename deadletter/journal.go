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

	edition int
	read    []broker.Span // of the journal's topic
	genuine bool          // it has an entry, of any topic
	records []*record
	pages   map[pageID]*page
}

// A topic that begins with more than maxStrays other records is someone else's.
const maxStrays = 100

var errNoJournal = errors.New("it has records, and none is an entry: is it another topic's name?")

const pageSize = 512

type pageID struct {
	partition int
	number    int64
}

// page holds for each offset the last record that tells of it, counted from 1.
type page struct {
	edition int // of the journal that may write to it; later ones copy it first
	records [pageSize]uint32
}

// State returns the state of the letter that has this position and timestamp.
func (j *Journal) State(at broker.Position, stamp time.Time) State {
	if r := j.last(at, stamp); r != nil {
		return r.state
	}
	return Open
}

func (j *Journal) last(at broker.Position, stamp time.Time) *record {
	p := j.pages[pageID{at.Partition, at.Offset / pageSize}]
	if p == nil || at.Offset < 0 || p.records[at.Offset%pageSize] == 0 {
		return nil
	}
	if r := j.records[p.records[at.Offset%pageSize]-1]; r.dates(stamp) {
		return r
	}
	return nil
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
	if slices.Equal(whole, last.read) {
		return last, nil
	}
	unread, follows := last.unread(whole)
	next := &Journal{edition: last.edition + 1, read: whole, pages: make(map[pageID]*page)}
	if follows {
		next.genuine, next.Unreadable, next.records = last.genuine, last.Unreadable, slices.Clip(last.records)
		maps.Copy(next.pages, last.pages)
	}

	if err = t.log.Read(ctx, t.cfg.Journal, unread, func(m *broker.Message) error {
		r, spans, err := parseRecord(m.Value)
		switch {
		case errors.Is(err, errNewerJournal):
			return fmt.Errorf("%v: %w", m.Position(), err)
		case err != nil:
			if next.Unreadable++; !next.genuine && next.Unreadable > maxStrays {
				return errNoJournal
			}
		case r.Topic == t.cfg.Topic && len(spans) > 0:
			next.add(r, spans, held)
		}
		next.genuine = next.genuine || err == nil
		return nil
	}); err == nil && next.Unreadable > 0 && !next.genuine {
		err = errNoJournal
	}
	if err != nil {
		return nil, fmt.Errorf("read the journal %q: %w", t.cfg.Journal, err)
	}
	last = next
	return next, nil
}

// unread returns what whole has beyond j, or all of it if it does not follow
// from j, because the journal's topic was made anew.
func (j *Journal) unread(whole []broker.Span) (unread []broker.Span, follows bool) {
	unread = slices.Clone(whole)
	for i, read := range j.read {
		if i >= len(whole) || whole[i].End < read.End {
			return whole, false
		}
		unread[i].Start = max(unread[i].Start, read.End)
	}
	return unread, true
}

func (j *Journal) add(r *record, spans, held []broker.Span) {
	j.records = append(j.records, r)
	for _, s := range spans {
		if s.Partition < len(held) {
			s.Start = max(s.Start, held[s.Partition].Start)
		}
		for offset := s.Start; offset < s.End; {
			id := pageID{s.Partition, offset / pageSize}
			p := j.pages[id]
			if p == nil {
				p = &page{edition: j.edition}
			} else if p.edition != j.edition {
				p = &page{j.edition, p.records}
			}
			j.pages[id] = p
			for end := min(s.End, (id.number+1)*pageSize); offset < end; offset++ {
				p.records[offset%pageSize] = uint32(len(j.records))
			}
		}
	}
}
