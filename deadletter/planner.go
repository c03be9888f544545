package deadletter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/mulligan/mulligan/broker"
)

// planner is a plan under way.
type planner struct {
	*Plan
	eligible int
	oldest   picker
	latest   map[int32]int64   // time so far, by partition
	indexes  map[address]int32 // in Destinations
	missing  map[string]string // the refusal, or "", by topic that was looked up
	reasons  map[string]int    // indexes in Refused
	tooOften string
}

func (p *planner) consider(ctx context.Context, l *Letter) (err error) {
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
		to := p.Request.addressOf(l)
		if next.destination, err = p.destination(ctx, to); err != nil {
			return err
		}
		if reason := p.missing[to.topic]; reason != "" {
			p.refuse(l, reason)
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
		return "its origin is the dead-letter topic or its journal; name another destination"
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

// destination returns the index of an address, and looks its topic up once.
func (p *planner) destination(ctx context.Context, to address) (int32, error) {
	if i, ok := p.indexes[to]; ok {
		return i, nil
	}
	if len(p.indexes) == maxDestinations {
		return 0, fmt.Errorf("the letters name more than %d origins and groups; narrow the filter", maxDestinations)
	}
	to = address{strings.Clone(to.topic), strings.Clone(to.group)}
	if _, known := p.missing[to.topic]; !known {
		has, err := p.topic.outlet().HasTopic(ctx, to.topic)
		if err != nil {
			return 0, fmt.Errorf("the destination: %w", err)
		}
		if p.missing[to.topic] = ""; !has {
			p.missing[to.topic] = fmt.Sprintf("its origin, %q, does not exist; name another destination", to.topic)
		}
	}
	p.indexes[to] = int32(len(p.Destinations))
	p.Destinations = append(p.Destinations, Destination{Topic: to.topic, Group: to.group})
	return p.indexes[to], nil
}

func (p *planner) describeDestinations(ctx context.Context, picks []pick) {
	for _, chosen := range picks {
		p.Destinations[chosen.destination].Count++
	}
	p.Destinations = slices.DeleteFunc(p.Destinations, func(d Destination) bool { return d.Count == 0 })
	slices.SortFunc(p.Destinations, func(a, b Destination) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Group, b.Group))
	})
	var topics []string
	for _, d := range p.Destinations {
		topics = append(topics, d.Topic)
	}
	if len(topics) == 0 {
		return
	}
	var readers map[string][]string
	err := errors.ErrUnsupported
	if log, ok := p.topic.outlet().(broker.Log); ok {
		readers, err = log.Readers(ctx, slices.Compact(slices.Sorted(slices.Values(topics))))
	}
	if errors.Is(err, errors.ErrUnsupported) {
		p.warn("%s does not tell who reads a topic; any reader that is not a Mulligan group will handle the copies too", p.topic.outlet().System())
		return
	} else if err != nil {
		p.warn("the groups that read the destinations are unknown: %v", err)
		return
	}
	for i := range p.Destinations {
		d := &p.Destinations[i]
		d.Readers = readers[d.Topic]
		others := slices.DeleteFunc(slices.Clone(d.Readers), func(group string) bool { return group == d.Group })
		switch {
		case len(d.Readers) == 0:
			p.warn("no group is known to read %q", d.Topic)
		case d.Group == "":
			p.warn("copies to %q are addressed to nobody, so each of %q will handle them", d.Topic, others)
		case len(others) == len(d.Readers):
			p.warn("copies to %q are addressed to %q, which has no commit there; Mulligan groups among %q will pass over them, unless you name the topic as the destination", d.Topic, d.Group, others)
		case len(others) > 0:
			p.warn("%q is also read by %q; any of those that is not a Mulligan group will handle the copies too", d.Topic, others)
		}
	}
}

func (p *planner) warn(format string, args ...any) {
	p.Warnings = append(p.Warnings, fmt.Sprintf(format, args...))
}
