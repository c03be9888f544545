package deadletter

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/mulligan/mulligan/broker"
)

// Action is what an operator does with letters.
type Action string

// The actions.
const (
	Redrive Action = "redrive" // send a copy back
	Dismiss Action = "dismiss" // set it aside
	Restore Action = "restore" // open it again
)

// outcomes are the states that the actions lead to.
var outcomes = map[Action]State{Redrive: Redriven, Dismiss: Dismissed, Restore: Open}

// Entry is an action as the journal keeps it.
type Entry struct {
	Action Action    `json:"action"`
	By     string    `json:"by"`
	Time   time.Time `json:"time"`
	Note   string    `json:"note,omitempty"`
	To     string    `json:"to,omitempty"` // of a redrive that did not go to the origin

	// LeftOpen is set for a redrive that did not change the letter's state, because
	// its group was not known to read To.
	LeftOpen bool `json:"-"`
}

const (
	journalVersion = 1

	// maxOffsets is how many letters one record may tell of.
	maxOffsets = 1 << 16

	// maxEpoch is the largest whole number that every reader of JSON keeps exactly.
	maxEpoch = 1 << 53
)

// record is one record of the journal, format 1. docs/journal.md describes it.
type record struct {
	Version int `json:"version"`
	Entry
	Topic     string `json:"topic"`
	Partition int    `json:"partition"`
	Offsets   string `json:"offsets"` // such as "0-5,7"; none in a record about the lease

	// The letters' timestamps, in Unix milliseconds. A topic made anew has other
	// letters at the same offsets, and these tell them apart.
	Oldest int64 `json:"oldest"`
	Newest int64 `json:"newest"`

	// The first release ignores the fields from here on, and writes none of them.

	// Sent takes the place of Offsets if LeftOpen is set, so that the first release
	// leaves these letters open too.
	Sent string `json:"sent,omitempty"`

	Run   string    `json:"run,omitempty"`
	Epoch int64     `json:"epoch,omitempty"` // of the run's lease
	Lease leaseStep `json:"lease,omitempty"`

	// Earlier covers the letters that all earlier entries told of: those of
	// Partition in an entry, and those of every partition in a claim or a release.
	Earlier bounds `json:"earlier,omitempty"`

	state State
	at    recordID
}

// recordID is a record's place in the journal's topic.
type recordID struct {
	partition int
	offset    int64
}

var errNewerJournal = errors.New("it was written by a newer version of Mulligan; upgrade this one")

// parseRecord returns the record and the offsets that it tells of.
func parseRecord(value []byte) (*record, []broker.Span, error) {
	r := new(record)
	err := json.Unmarshal(value, r)
	state, known := outcomes[r.Action]
	switch r.state = state; {
	case r.Version > journalVersion:
		return nil, nil, errNewerJournal
	case err != nil:
		return nil, nil, err
	case r.Version != journalVersion || !known || r.Partition < 0 || r.Epoch < 0 || r.Epoch > maxEpoch:
		return nil, nil, errors.New("it is no journal record")
	}
	r.LeftOpen = r.Offsets == "" && r.Sent != ""
	spans, err := r.spans()
	return r, spans, err
}

func (r *record) spans() ([]broker.Span, error) {
	offsets := cmp.Or(r.Offsets, r.Sent)
	if offsets == "" {
		return nil, nil
	}
	var spans []broker.Span
	left := int64(maxOffsets)
	for part := range strings.SplitSeq(offsets, ",") {
		s, ok := parseOffsets(part)
		if left -= s.End - s.Start; !ok || left < 0 {
			return nil, fmt.Errorf("its offsets are damaged, or more than %d", maxOffsets)
		}
		s.Partition = r.Partition
		spans = append(spans, s)
	}
	return spans, nil
}

func (r *record) dates(stamp time.Time) bool {
	return r.Oldest <= stamp.UnixMilli() && stamp.UnixMilli() <= r.Newest
}

// supersedes reports whether r, which was read after other, decides the state of a
// letter that both tell of. A run that lost its lease may still write, and a
// topic's records lie in two partitions once the journal has been given more.
func (r *record) supersedes(other *record) bool {
	switch {
	case r.Epoch > 0 && other.Epoch > 0 && r.Epoch != other.Epoch:
		return r.Epoch > other.Epoch
	case r.at.partition == other.at.partition:
		return r.at.offset > other.at.offset
	}
	return r.Time.After(other.Time)
}

// bound covers the letters that r tells of, which are in spans.
func (r *record) bound(spans []broker.Span) bound {
	b := bound{Partition: r.Partition, Newest: r.Newest}
	for _, s := range spans {
		b.End = max(b.End, s.End)
	}
	return b
}

// recordsOf returns the records that say that entry was done to picks, one for each
// partition. The times of picks are their timestamps.
func recordsOf(entry Entry, topic string, picks []pick) []record {
	var records []record
	var offsets []byte
	for _, s := range spansOf(picks) {
		if len(records) == 0 || records[len(records)-1].Partition != s.Partition {
			records, offsets = append(records, record{Version: journalVersion, Entry: entry, Topic: topic, Partition: s.Partition}), nil
		} else {
			offsets = append(offsets, ',')
		}
		if offsets = strconv.AppendInt(offsets, s.Start, 10); s.End > s.Start+1 {
			offsets = strconv.AppendInt(append(offsets, '-'), s.End-1, 10)
		}
		records[len(records)-1].Offsets = text(offsets) // only appended to from here on
	}
	dated := make(map[int32][2]int64, len(records))
	for _, p := range picks {
		times, ok := dated[p.partition]
		if !ok {
			dated[p.partition] = [2]int64{p.milli, p.milli}
		} else if p.milli < times[0] || p.milli > times[1] {
			dated[p.partition] = [2]int64{min(times[0], p.milli), max(times[1], p.milli)}
		}
	}
	for i := range records {
		r := &records[i]
		r.Oldest, r.Newest = dated[int32(r.Partition)][0], dated[int32(r.Partition)][1]
		if entry.LeftOpen {
			r.Offsets, r.Sent = "", r.Offsets
		}
	}
	return records
}
