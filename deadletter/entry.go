package deadletter

import (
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
	Restore Action = "restore" // undo a dismissal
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
}

const (
	journalVersion = 1

	// maxOffsets is how many letters one record may tell of.
	maxOffsets = 1 << 16
)

// record is one record of the journal, format 1. docs/journal.md describes it.
type record struct {
	Version int `json:"version"`
	Entry
	Topic     string `json:"topic"`
	Partition int    `json:"partition"`
	Offsets   string `json:"offsets"` // such as "0-5,7"; none at the start of an action

	// The letters' timestamps, in Unix milliseconds. A topic made anew has other
	// letters at the same offsets, and these tell them apart.
	Oldest int64 `json:"oldest"`
	Newest int64 `json:"newest"`

	state State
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
	case r.Version != journalVersion || !known || r.Partition < 0:
		return nil, nil, errors.New("it is no journal record")
	}
	spans, err := r.spans()
	return r, spans, err
}

func (r *record) spans() ([]broker.Span, error) {
	if r.Offsets == "" {
		return nil, nil
	}
	var spans []broker.Span
	left := int64(maxOffsets)
	for part := range strings.SplitSeq(r.Offsets, ",") {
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

// recordsOf returns the records that say that entry was done to picks, whose
// times are their timestamps.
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
		bounds, ok := dated[p.partition]
		if !ok {
			dated[p.partition] = [2]int64{p.milli, p.milli}
		} else if p.milli < bounds[0] || p.milli > bounds[1] {
			dated[p.partition] = [2]int64{min(bounds[0], p.milli), max(bounds[1], p.milli)}
		}
	}
	for i := range records {
		bounds := dated[int32(records[i].Partition)]
		records[i].Oldest, records[i].Newest = bounds[0], bounds[1]
	}
	return records
}
