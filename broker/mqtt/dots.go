package mqtt

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// withSlashes returns a topic as RabbitMQ's plug-in sees it. That makes no difference
// between a dot and a slash, and delivers both as a slash.
func withSlashes(topic string) string { return strings.ReplaceAll(topic, ".", "/") }

// deliveredAs reports whether a message that was published to topic may have been
// delivered with this name.
func deliveredAs(topic, name string) bool {
	return name == topic || len(name) == len(topic) && name == withSlashes(topic)
}

// checkDots refuses names that differ only in a way that this broker does not see.
func (m *member) checkDots(ctx context.Context) error {
	filters := append(m.req.Reads(), m.ownSubtopics()...)
	others := slices.Clone(filters)
	for _, d := range m.req.Destinations {
		others = append(others, d.Topic)
	}
	for _, filter := range filters {
		i := slices.IndexFunc(others, func(other string) bool {
			return overlap(withSlashes(filter), withSlashes(other)) && !overlap(filter, other)
		})
		if i < 0 {
			continue
		}
		if does, err := m.takesDotForSlash(ctx); !does {
			return err
		}
		return fmt.Errorf("the broker takes a dot in a topic for a slash, so the filter %q also gets the messages of %q; rename one of them", filter, others[i])
	}
	return nil
}

// takesDotForSlash is false if the probe is refused. It fails only if the broker cannot be reached.
func (m *member) takesDotForSlash(ctx context.Context) (does bool, err error) {
	err = m.withProbe(ctx, m.req.Topics, func(ctx context.Context, p *probe) error {
		sent := p.topic() + ".x"
		err := p.subscribe(ctx, sent)
		if err == nil {
			err = p.outlet.sendProbes(ctx, sent, 1)
		}
		if err != nil {
			return err
		}
		got, err := p.awaitFirst(ctx)
		does = got == withSlashes(sent)
		return err
	})
	if probeRefused(err) {
		return false, nil
	}
	return does, err
}
