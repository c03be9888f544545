package deadletter

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/mulligan/mulligan/broker"
)

const maxWarnings = 50

func (p *planner) warn(format string, args ...any) {
	if warning := fmt.Sprintf(format, args...); len(p.Warnings) < maxWarnings && !slices.Contains(p.Warnings, warning) {
		p.Warnings = append(p.Warnings, warning)
	}
}

func (p *planner) warnOfJournal() {
	j, cfg := p.journal, &p.topic.cfg
	if j.Unreadable > 0 {
		p.warn("%d records of the journal %q cannot be read; letters that they told of count as open", j.Unreadable, cfg.Journal)
	}
	if j.Trimmed {
		p.warn("the oldest records of the journal %q were deleted, so letters that were redriven or dismissed may count as open; remove its limits on size and age", cfg.Journal)
	}
	if j.read == nil && cfg.Journal != cfg.Topic+journalSuffix {
		p.warn("there is no journal %q yet, so every letter counts as open", cfg.Journal)
	}
	if holder, taken := j.lease.holder(""); taken && p.Count > 0 {
		p.warn("%v has not ended; this action is refused while that one runs, and waits up to %v if it has crashed", holder, takeOverAfter)
	}
}

func (p *planner) warnOfLetters() {
	if p.transformed > 0 {
		p.warn("a Transform changed %d of the chosen letters, and their handlers will get the changed messages", p.transformed)
	}
	if p.reopened > 0 {
		p.warn("%d of the chosen letters were redriven; once they are open, the next redrive sends them again", p.reopened)
	}
}

// warnOfDestinations tells who else may handle the copies, and if nobody may.
func (p *planner) warnOfDestinations() {
	for _, d := range p.Destinations {
		t := p.router.topics[d.Topic]
		p.warnOfReaders(d, t)
		if t.compactedErr != nil {
			p.warn("if %q is compacted, the copies will replace newer values of their keys; that cannot be checked: %v", d.Topic, t.compactedErr)
		}
	}
}

func (p *planner) warnOfReaders(d Destination, t *target) {
	others := strings.Join(slices.DeleteFunc(slices.Clone(d.Readers), func(group string) bool { return group == d.Group }), ", ")
	switch reading := readingOf(p.router.groups[d.Group], d.Group, d.Topic, t.readers); {
	case errors.Is(t.readersErr, errors.ErrUnsupported):
		p.warn("%s does not tell who reads a topic; any reader that is not a Mulligan group will handle the copies too", p.topic.outlet().System())
	case t.readersErr != nil:
		p.warn("the groups that read %q are unknown: %v", d.Topic, t.readersErr)
	case reading == noEvidence:
		p.warn("no group is known to read %q", d.Topic)
	case d.Group == "":
		p.warn("copies to %q are addressed to nobody, so every group that reads it will handle them: %s", d.Topic, others)
	case reading == readsNoMore:
		p.warn("%q does not read %q, and no other Mulligan group will handle its copies; it is read by %s", d.Group, d.Topic, cmp.Or(others, "no other group"))
	case others != "":
		p.warn("%q is also read by %s; Mulligan groups pass over the copies, and any other will handle them too", d.Topic, others)
	}
	if slices.Contains(t.readers, broker.Reader{Group: d.Group, Idle: true}) {
		p.warn("%q has no members now, and no other Mulligan group will handle its copies; if it was renamed, name %q as the destination", d.Group, d.Topic)
	}
}
