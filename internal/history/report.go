package history

import (
	"fmt"
	"time"
)

// Rule is a part of the promise.
//
// Lost, Commit, Ack and Rewind hold across the group, whoever is killed or frozen.
// Duplicate holds across it if nobody is. Overlap, Concurrency and Pause hold within
// one process. The others hold under one owner: within one assignment of a partition
// to a member. The next owner counts from what the headers say, repeats what was not
// committed, and may run a message beside a frozen member that has yet to notice.
type Rule string

// The rules.
const (
	Lost        Rule = "lost"        // every message ends handled, skipped by a Skip, or in a topic that is not read
	Duplicate   Rule = "duplicate"   // and does so once, if Spec.Once is set
	Commit      Rule = "commit"      // none passes a message that nobody has settled
	Ack         Rule = "ack"         // none comes before its delivery is settled
	Rewind      Rule = "rewind"      // no commit goes back, but for a slow or failed one that arrives late
	Overlap     Rule = "overlap"     // no two calls at once share a message or a lane
	Concurrency Rule = "concurrency" // no more calls run than are allowed
	Pause       Rule = "pause"       // no call starts during one
	InOrder     Rule = "order"       // a message starts once those before it have left its lane, and a blocked one is back in it
	Decision    Rule = "decision"    // each failure goes to the first step that accepts it, within its limit
	Repeat      Rule = "repeat"      // a message is called again only if a decision or an excuse says so
	Early       Rule = "early"       // and not before it is due
	Write       Rule = "write"       // each write follows from a decision and is repeated only if refused; notifications follow the copy
	Block       Rule = "block"       // a message is blocked only by a refused write or by the chain's code
	Escalation  Rule = "escalation"  // a refused copy that would come back goes to the first later move that accepts it
)

// Violation is a rule broken.
type Violation struct {
	Rule Rule
	At   Event
	IDs  []int // the messages concerned
	Text string
}

func (v Violation) String() string { return fmt.Sprintf("broken rule %q: %s", v.Rule, v.Text) }

// maxViolations is how many a report keeps.
const maxViolations = 20

// Report is the result of [Check].
type Report struct {
	Violations []Violation // the first few
	Broken     int         // how many there are

	// By the message's fate. One with several counts for the first of these.
	Handled, Moved, Skipped, Deleted, Lost int

	Cost
	Periods []Period // one for each Remark

	Calls  int
	Events [Remark + 1]int // by kind
}

// Cost is what faults cost short of a loss.
type Cost struct {
	// Duplicates is how often a message was handled, skipped or moved for good after
	// the first time.
	Duplicates int

	// Stall is the longest that a partition settled nothing while it held a message
	// that was due, and that it settled next. It includes the waits of Retry.
	Stall   time.Duration
	StallAt string // "topic/partition"
}

// Period is the time from one Remark to the next. A stall counts where it ends.
type Period struct {
	Remark string
	Cost
}

// charge changes the whole cost, and that of the present period.
func (r *Report) charge(change func(*Cost)) {
	if change(&r.Cost); len(r.Periods) > 0 {
		change(&r.Periods[len(r.Periods)-1].Cost)
	}
}

func (r *Report) String() string {
	return fmt.Sprintf("%d handled, %d moved, %d skipped, %d lost; %d duplicates; longest stall %v (%s); %d violations",
		r.Handled, r.Moved, r.Skipped, r.Lost, r.Duplicates, r.Stall.Round(time.Millisecond), r.StallAt, r.Broken)
}
