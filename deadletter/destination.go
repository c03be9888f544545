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

// target is what the broker says of a topic that copies may go to.
type target struct {
	exists  bool
	readers []broker.Reader
	unknown error // why it cannot name the readers
}

// outlook is what awaits the copies for one address.
type outlook struct {
	index   int32 // in Destinations
	refusal string
}

func (p *planner) lookUp(ctx context.Context, topic string) (t *target, err error) {
	if t = p.topics[topic]; t != nil {
		return t, nil
	}
	t, outlet := &target{unknown: errors.ErrUnsupported}, p.topic.outlet()
	if t.exists, err = outlet.HasTopic(ctx, topic); err != nil {
		return nil, fmt.Errorf("the destination: %w", err)
	}
	if log, ok := outlet.(broker.Log); ok && t.exists {
		var readers map[string][]broker.Reader
		readers, t.unknown = log.Readers(ctx, []string{topic})
		t.readers = readers[topic]
	}
	p.topics[topic] = t
	return t, context.Cause(ctx)
}

func (p *planner) outlookOf(ctx context.Context, to address) (outlook, error) {
	if o, ok := p.addresses[to]; ok {
		return o, nil
	}
	if len(p.addresses) == maxDestinations {
		return outlook{}, fmt.Errorf("the letters name more than %d origins and groups; narrow the filter", maxDestinations)
	}
	to = address{strings.Clone(to.topic), strings.Clone(to.group)}
	t, err := p.lookUp(ctx, to.topic)
	if err != nil {
		return outlook{}, err
	}
	o, d := outlook{index: int32(len(p.Destinations))}, Destination{Topic: to.topic, Group: to.group}
	for _, r := range t.readers {
		d.Readers = append(d.Readers, r.Group)
	}
	switch {
	case !t.exists:
		o.refusal = fmt.Sprintf("its origin, %q, does not exist; name another destination", to.topic)
	case to.group != "" && len(d.Readers) > 0 && !slices.Contains(d.Readers, to.group) && !p.Request.Force:
		o.refusal = fmt.Sprintf("its group, %q, no longer reads %q, and Mulligan groups would pass over the copy; name that topic as the destination to address nobody, or force it", to.group, to.topic)
	}
	p.addresses[to], p.Destinations = o, append(p.Destinations, d)
	return o, nil
}

func (p *planner) describeDestinations(picks []pick) {
	for _, chosen := range picks {
		p.Destinations[chosen.tag].Count++
	}
	p.Destinations = slices.DeleteFunc(p.Destinations, func(d Destination) bool { return d.Count == 0 })
	slices.SortFunc(p.Destinations, func(a, b Destination) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Group, b.Group))
	})
	for _, d := range p.Destinations {
		p.warnOf(d, p.topics[d.Topic])
	}
}

// warnOf tells who else may handle the copies, and if nobody may.
func (p *planner) warnOf(d Destination, t *target) {
	others := strings.Join(slices.DeleteFunc(slices.Clone(d.Readers), func(group string) bool { return group == d.Group }), ", ")
	switch {
	case errors.Is(t.unknown, errors.ErrUnsupported):
		p.warn("%s does not tell who reads a topic; any reader that is not a Mulligan group will handle the copies too", p.topic.outlet().System())
	case t.unknown != nil:
		p.warn("the groups that read %q are unknown: %v", d.Topic, t.unknown)
	case len(d.Readers) == 0:
		p.warn("no group is known to read %q", d.Topic)
	case d.Group == "":
		p.warn("copies to %q are addressed to nobody, so every group that reads it will handle them: %s", d.Topic, others)
	case !slices.Contains(d.Readers, d.Group):
		p.warn("%q does not read %q, and no other Mulligan group will handle its copies; it is read by %s", d.Group, d.Topic, others)
	case others != "":
		p.warn("%q is also read by %s; Mulligan groups pass over the copies, and any other will handle them too", d.Topic, others)
	}
	if slices.Contains(t.readers, broker.Reader{Group: d.Group, Idle: true}) {
		p.warn("%q has no members now, and no other Mulligan group will handle its copies; if it was renamed, name %q as the destination", d.Group, d.Topic)
	}
}
