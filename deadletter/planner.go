package deadletter

import (
	"context"
	"fmt"
	"slices"
)

// planner is a plan under way.
type planner struct {
	*Plan
	eligible int
	oldest   picker
	latest   map[int32]int64 // time so far, by partition
	reasons  map[string]int  // indexes in Refused
	tooOften string

	addresses map[address]outlook
	topics    map[string]*target
}

const maxWarnings = 50

func newPlanner(t *Topic, req Request) *planner {
	return &planner{
		Plan:      &Plan{Request: req, LeftOut: make(map[State]int), topic: t},
		oldest:    picker{limit: req.Limit, order: olderFirst},
		latest:    make(map[int32]int64),
		reasons:   make(map[string]int),
		tooOften:  fmt.Sprintf("redriven %d times already; force it to send it again", t.cfg.MaxRedrives),
		addresses: make(map[address]outlook),
		topics:    make(map[string]*target),
	}
}

func (p *planner) consider(ctx context.Context, l *Letter) error {
	if cfg := &p.topic.cfg; l.Origin.Topic == cfg.Journal && l.OriginSystem == "" {
		return fmt.Errorf("%q is no journal: %v came from there", cfg.Journal, l.Message.Position())
	}
	if !p.Request.takes(l.State) {
		p.LeftOut[l.State]++
		return nil
	}
	next := pickOf(l)
	if p.Request.Action == Redrive {
		if reason := p.objection(l); reason != "" {
			p.refuse(l, reason)
			return nil
		}
		to, err := p.outlookOf(ctx, p.Request.addressOf(l))
		if err != nil {
			return err
		}
		if next.tag = to.index; to.refusal != "" {
			p.refuse(l, to.refusal)
			return nil
		}
	}
	if p.Request.Limit > 0 {
		// A limit must take the start of each partition, or it would reorder a key.
		next.milli = max(next.milli, p.latest[next.partition])
		p.latest[next.partition] = next.milli
	}
	if l.Message.Time.After(p.newest) {
		p.newest = l.Message.Time
	}
	p.eligible++
	p.oldest.add(next)
	return nil
}

// objection returns why l cannot be redriven, or "".
func (p *planner) objection(l *Letter) string {
	cfg := &p.topic.cfg
	switch {
	case l.Format == ShareGroup && l.Message.Key == nil && l.Message.Value == nil:
		return "it only points at its origin, and has no key or value to send"
	case l.Redrives >= cfg.MaxRedrives && !p.Request.Force:
		return p.tooOften
	case p.Request.To != "":
		return ""
	case l.borrowed:
		return "its headers were written for another key and value; name a destination"
	case l.Origin.Topic == "" || len(l.Origin.Topic) > maxName || len(l.Group) > maxName:
		return "its headers do not say where it came from; name a destination"
	case cfg.Via == nil && l.OriginSystem != "":
		return "it was moved here from another broker; send it via that one, or name a destination"
	case cfg.Via != nil && l.OriginSystem != cfg.Via.System():
		return "it did not come from the broker that the redrive goes via; name a destination"
	case cfg.keeps(l.Origin.Topic):
		return "its origin is the dead-letter topic itself; name another destination"
	}
	return ""
}

func (p *planner) refuse(l *Letter, reason string) {
	i, known := p.reasons[reason]
	if !known {
		p.reasons[reason] = len(p.Refused)
		i, p.Refused = len(p.Refused), append(p.Refused, Refusal{Reason: reason, First: l.Message.Position()})
	}
	p.Refused[i].Count++
}

func (p *planner) finish() {
	picks, cfg := p.oldest.picked(), &p.topic.cfg
	p.Count, p.OverLimit, p.spans = len(picks), p.eligible-len(picks), spansOf(picks)
	if n := p.journal.Unreadable; n > 0 {
		p.warn("%d records of the journal %q cannot be read; letters that they told of count as open", n, cfg.Journal)
	}
	if p.journal.read == nil && cfg.Journal != cfg.Topic+journalSuffix {
		p.warn("there is no journal %q yet, so every letter counts as open", cfg.Journal)
	}
	if p.Request.Action == Redrive {
		p.describeDestinations(picks)
	}
}

func (p *planner) warn(format string, args ...any) {
	if warning := fmt.Sprintf(format, args...); len(p.Warnings) < maxWarnings && !slices.Contains(p.Warnings, warning) {
		p.Warnings = append(p.Warnings, warning)
	}
}
