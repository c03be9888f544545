package history

import (
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"
)

// traceLines is how many of a trace's last lines are kept.
const traceLines = 80

// Trace returns the events that led to v: those of its messages, the assignments
// and commits of their partitions, and what was done to the members.
func Trace(events iter.Seq[Event], v Violation) string {
	type tenureID struct {
		member string
		number int
	}
	concerns := func(ev *Event) bool {
		return ev.Kind != Assigned && ev.Kind != Committing && ev.Kind != Committed && (ev.Tenure > 0 || ev.Kind == Deleted) && slices.Contains(v.IDs, ev.ID)
	}
	places, wanted := make(map[tenureID]place), make(map[place]bool)
	for ev := range events {
		if id := (tenureID{ev.Member, ev.Tenure}); ev.Kind == Assigned {
			places[id] = place{ev.Topic, ev.Partition}
		} else if concerns(&ev) || ev == v.At {
			wanted[places[id]] = true
		}
	}
	if v.At.Kind == Assigned {
		wanted[place{v.At.Topic, v.At.Partition}] = true
	}

	var lines []string
	var start int64
	for ev := range events {
		if start == 0 {
			start = ev.Time
		}
		at := places[tenureID{ev.Member, ev.Tenure}]
		ofPartition := ev.Kind == Assigned || ev.Kind == Committing || ev.Kind == Committed && ev.Err != ""
		if ev == v.At || concerns(&ev) || ofPartition && wanted[at] || ev.Tenure == 0 && ev.Kind != Deleted {
			lines = append(lines, fmt.Sprintf("%12v  %-6s %s", time.Duration(ev.Time-start), ev.Member, ev.describe(at, start)))
		}
		if ev == v.At {
			break
		}
	}
	if over := len(lines) - traceLines; over > 0 {
		lines = append([]string{fmt.Sprintf("(%d lines before these)", over)}, lines[over:]...)
	}
	return strings.Join(lines, "\n")
}

func (ev *Event) describe(at place, start int64) string {
	where := fmt.Sprintf("%s/%d/%d", at.topic, at.partition, ev.Offset)
	text := fmt.Sprintf("%v message %d at %s", ev.Kind, ev.ID, where)
	switch ev.Kind {
	case Remark:
		return ev.Err
	case Paused, Resumed, Remade:
		return fmt.Sprint(ev.Kind, " ", ev.Topic)
	case Deleted:
		return fmt.Sprint("deleted message ", ev.ID)
	case Assigned, Committing, Committed, Acked:
		text = fmt.Sprint(ev.Kind, " ", where)
	case Began:
		text += fmt.Sprintf(", attempt %d, in call %d", ev.Attempt, ev.Call)
	case Returned:
		text += ": " + [...]string{"", "done", "failed", "not done", "its batch failed"}[ev.Outcome]
		text += ev.Failure.describe()
	case Decided, Escalated, Released:
		text += fmt.Sprint(": step ", ev.Step)
	case Copying, Copied, Publishing, Published, BlockedByWrite:
		text += " to " + ev.Topic
	}
	if ev.Counts != "" {
		text += ", counts " + ev.Counts
	}
	if ev.Due != 0 {
		text += fmt.Sprint(", due at ", time.Duration(ev.Due-start))
	}
	if ev.Refused {
		text += ", refused: " + ev.Err
	} else if ev.Err != "" {
		text += ", failed: " + ev.Err
	}
	return text
}

func (f Failure) describe() string {
	switch {
	case f.Class == 0:
		return ""
	case f.Unrecoverable:
		return fmt.Sprintf(" with %v, unrecoverable", f.Class)
	case f.Throttled:
		return fmt.Sprintf(" with %v, throttled for %v", f.Class, f.Wait)
	case f.Wait > 0:
		return fmt.Sprintf(" with %v, to wait %v", f.Class, f.Wait)
	}
	return fmt.Sprintf(" with %v", f.Class)
}
