package deadletter

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
)

// planner is a plan under way.
type planner struct {
	*Plan
	router   *router
	sorter   sorter
	keys     keyHomes
	reasons  map[string]int // indexes in Refused
	tooOften string

	// Of the letters that the request takes, those over its limit too:
	transformed, reopened int
}

func newPlanner(t *Topic, req Request) *planner {
	p := &planner{
		Plan:     &Plan{Request: req, LeftOut: make(map[State]int), topic: t},
		sorter:   sorter{sequences: make(map[sequenceID]*sequence)},
		keys:     keyHomes{make(map[keyID]int32), make(map[keyID]int32)},
		reasons:  make(map[string]int),
		tooOften: fmt.Sprintf("redriven %d times already; force it to send it again", t.cfg.MaxRedrives),
	}
	p.router = newRouter(t, &p.Request)
	return p
}

// consider is given each letter that the filter chooses, whatever its state.
func (p *planner) consider(ctx context.Context, l *Letter, j *Journal) error {
	req := &p.Request
	if cfg := &p.topic.cfg; l.Origin.Topic == cfg.Journal && l.OriginSystem == "" {
		return fmt.Errorf("%q is no journal: %v came from there", cfg.Journal, l.Message.Position())
	}
	if req.Action == Redrive {
		p.keys.add(l)
	}
	switch {
	case !req.Filter.allows(l.State):
	case !req.takes(l.State):
		p.LeftOut[l.State]++
	case req.Action != Redrive:
		p.take(l, plannedOf(l), arrivalRank(l))
	case req.skipsSent() && j.lastSent(&l.Message, req.To) != nil:
		p.AlreadySent++
	default:
		return p.considerRedrive(ctx, l, j)
	}
	return nil
}

func (p *planner) considerRedrive(ctx context.Context, l *Letter, j *Journal) (err error) {
	next, reason := plannedOf(l), p.objection(l, j)
	if reason == "" {
		if next.route, err = p.router.find(ctx, l); err != nil {
			return err
		}
		reason = p.router.routes.all[next.route].refusal
	}
	if reason != "" {
		p.refuse(l, reason)
	} else {
		p.take(l, next, originRank(l))
	}
	return nil
}

const lostEntry = "the journal's oldest records were deleted, so it may have been redriven or dismissed already; dismiss it, or force it"

// objection returns why l cannot be redriven, or "".
func (p *planner) objection(l *Letter, j *Journal) string {
	cfg, forced := &p.topic.cfg, p.Request.Force
	switch {
	case l.Format == ShareGroup && l.Message.Key == nil && l.Message.Value == nil:
		return "it only points at its origin, and has no key or value to send"
	case l.Redrives >= cfg.MaxRedrives && !forced:
		return p.tooOften
	case l.Transformed != nil && !forced:
		return "a Transform changed its " + changedParts(l) + ", so it is not the message that failed; force it to send it as it is"
	case j.mayHaveLost(&l.Message) && !forced:
		return lostEntry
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

// changedParts uses none of the header's own text, so that reasons stay few.
func changedParts(l *Letter) string {
	parts := slices.DeleteFunc([]string{"key", "value", "headers"}, func(part string) bool { return !slices.Contains(l.Transformed, part) })
	return cmp.Or(strings.Join(parts, " and "), "content")
}

func (p *planner) take(l *Letter, next planned, r rank) {
	if l.Message.Time.After(p.newest) {
		p.newest = l.Message.Time
	}
	if p.Request.Action == Redrive && l.Transformed != nil {
		p.transformed++
	}
	if p.Request.Action == Restore && l.State == Redriven {
		p.reopened++
	}
	p.sorter.add(next, r)
}

func (p *planner) refuse(l *Letter, reason string) {
	i, known := p.reasons[reason]
	if !known {
		p.reasons[reason] = len(p.Refused)
		i, p.Refused = len(p.Refused), append(p.Refused, Refusal{Reason: reason, First: l.Message.Position()})
	}
	p.Refused[i].Count++
}

func (p *planner) finish() error {
	p.letters, p.routes, p.homes = p.sorter.first(p.Request.Limit), p.router.routes, p.keys.several
	p.inOrder = len(p.homes) == 0 && p.sorter.inOrder()
	p.Count, p.OverLimit = len(p.letters), p.sorter.count-len(p.letters)
	if p.Request.Action == Redrive {
		p.countDestinations()
	}
	if err := p.setPace(); err != nil {
		return err
	}
	p.warnOfUnconfirmedDelivery()
	p.warnOfJournal()
	p.warnOfLetters()
	p.warnOfDestinations()
	return nil
}

func (p *planner) countDestinations() {
	for _, l := range p.letters {
		p.routes.all[l.route].count++
	}
	for _, r := range p.routes.all {
		if r.leavesOpen {
			p.StayOpen += r.count
		}
		switch {
		case r.count == 0:
		case p.Request.To != "" && len(p.Destinations) > 0:
			p.Destinations[0].Count += r.count
		default:
			d := Destination{Topic: r.topic, Group: p.Request.addressee(&r), Count: r.count}
			for _, reader := range p.router.topics[r.topic].readers {
				d.Readers = append(d.Readers, reader.Group)
			}
			p.Destinations = append(p.Destinations, d)
		}
	}
	slices.SortFunc(p.Destinations, func(a, b Destination) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Group, b.Group))
	})
}
