package consumer

import (
	"context"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer/internal/readonly"
)

// A message's bytes are read-only, but Go cannot enforce that. So a handler gets a
// clone wherever a write could change which message it is. A message that has an
// offset and was never moved needs none: its origin is its position.

// protects reports whether the handler gets a clone of d's message.
func (p *partition) protects(d *delivery) bool { return d.identifiedByBytes || p.g.checksBytes }

// callOnClone runs without mu.
func (p *partition) callOnClone(ctx context.Context, handler Handler, m *broker.Message) (late bool, err error) {
	clone := m.Clone()
	defer p.checkClone(m, &clone)
	return p.call(ctx, handler, &clone)
}

// checkClone runs without mu, and reports a handler that has written to clone.
func (p *partition) checkClone(m, clone *broker.Message) {
	if readonly.Modified(m, clone) {
		p.g.report.emit(&Event{Kind: MessageModified, Message: *m})
	}
}

// cloneInBatch runs without mu. It puts clones at some indexes of messages, and
// returns a function that checks them. The handler may reorder the slice.
func (p *partition) cloneInBatch(part []*entry, messages []broker.Message, indexes []int) (check func()) {
	clones := make([]broker.Message, len(indexes))
	for i, index := range indexes {
		clones[i] = messages[index].Clone()
		messages[index] = clones[i]
	}
	return func() {
		for i, index := range indexes {
			p.checkClone(&part[index].Value.msg, &clones[i])
		}
	}
}
