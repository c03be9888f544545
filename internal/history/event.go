// Package history checks what consumers did against what Mulligan promises.
//
// Package record notes a history at a consumer's boundaries, and [Check] reads it.
// This package imports nothing else of Mulligan's, so that a mistake in the engine
// cannot excuse itself here.
//
// The workload must number its messages from 0 (see record.ID), and give each
// partition every offset from 0 on: no transactions, compaction or retention.
package history

import (
	"strings"
	"time"
)

// Event is one thing that a member did or was told. A request is noted before it
// is made and an answer after it has come, so causes precede their effects.
type Event struct {
	Time   int64 // Unix nanoseconds
	Kind   Kind
	Member string // one consumer in one process

	// Tenure numbers the member's claims from 1: one partition in one session. With
	// Offset it names a delivery, and ID is the message in that.
	Tenure int
	Offset int64
	ID     int

	Topic     string
	Partition int // -1 on a broker with no offsets

	// Since is when the join began for Assigned, the record's time for Read, and
	// when the request was made for Committed.
	Since int64

	Record // Read and Copying

	// Began and Returned. Size is that of the call, on its first message alone.
	Call, Size, Route, Attempt int
	Outcome                    Outcome
	Failure                    Failure

	Step int    // Decided, Escalated and Released: from 1, or 0 for none
	Err  string // of a write, a commit, a hook or a run

	// Refused says that the Err of a write concerns this message alone: it is too
	// large, or not valid.
	Refused bool
}

// Record is what a message's key and headers say.
type Record struct {
	Key      uint64 // a hash; 0 with no key
	Failures int
	Counts   string // of each step, with commas between
	Due      int64
	Foreign  bool // a copy for another group
}

// Kind tells events apart.
type Kind uint8

// What was seen at the broker, the handler and the hooks.
const (
	Assigned   Kind = iota + 1 // from Offset, or -1
	Read                       // the engine took a message out of a fetch
	Began                      // once for each message of a call
	Returned                   // likewise
	Copying                    // a copy was queued for Topic
	Copied                     // and confirmed, unless there is an Err
	Publishing                 // a notification was queued for Topic
	Published                  // and confirmed, unless there is an Err
	Committing
	Committed // unless there is an Err
	Acked
	FilterPanicked
	MatcherPanicked // of RetryWhole, for the batch that begins with the message
	HookBegan       // a Publish hook or a Transform
	HookReturned    // or panicked; it failed if there is an Err

	// The engine's own word, which counts only if the calls bear it out.
	Decided
	Condemned // the crash guard failed it without a call
	Excused
	Released
	Escalated      // a later move takes it, since its copy was refused
	BlockedByWrite // it holds its lane, since Topic refused a write
	BlockedByHook  // likewise, since a filter or hook failed or is overdue
	ChainCrashed   // the crash guard leaves out its hooks, or its whole chain

	// What was done to the members and the topics.
	Paused
	Resumed
	Remade  // Topic was deleted and made anew
	Deleted // with the message ID in it
	Remark  // for the trace alone, in Err
)

var kindNames = strings.Fields(`nothing assigned read began returned copying copied publishing published
	committing committed acked filter-panicked matcher-panicked hook-began hook-returned
	decided condemned excused released escalated blocked-by-write blocked-by-hook chain-crashed
	paused resumed remade deleted remark`)

func (k Kind) String() string { return kindNames[k] }

// Outcome is what a call said of one message.
type Outcome uint8

// The outcomes. A plain handler has the first two.
const (
	Done        Outcome = iota + 1
	Failed              // by name
	NotDone             // because another of its batch failed
	FailedWhole         // with its whole batch, and not by name
)

// Failure is a handler's error. The zero value is success.
type Failure struct {
	Class         Class
	Unrecoverable bool
	Throttled     bool
	Wait          time.Duration // that the error names
}

// Class is a set of kinds of error. A single one is also the error itself, for
// errorpolicy.Is.
type Class uint8 //nolint:errname // a set first

// The workload chooses among the first five. The recorder adds Late.
//
//nolint:errname // members of a set first
const (
	A Class = 1 << iota
	B
	C
	Panic
	Goexit
	Late    // past the execution timeout
	Crashed // the crash guard's verdict
)

func (c Class) Error() string {
	var names []string
	for i, name := range [...]string{"A", "B", "C", "panic", "goexit", "late", "crashed"} {
		if c&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return strings.Join(names, "+")
}
