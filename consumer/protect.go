package consumer

import (
	"context"
	"slices"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer/internal/readonly"
)

// A message's bytes are read-only, but Go cannot enforce that. So a handler gets a
// clone wherever a write could change which message it is. A message that has an
// offset and was never moved needs none: its origin is its position.
//
// The methods of partition here run without its lock.

// forHandler returns d's message as a handler may have it.
func (d *delivery) forHandler() broker.Message {
	if d.identifiedByBytes {
		return d.msg.Clone()
	}
	return d.msg
}

// callOne calls the handler on d's message.
func (p *partition) callOne(ctx context.Context, d *delivery) (late bool, err error) {
	if !d.identifiedByBytes && !p.g.checksBytes {
		return p.call(ctx, d.route.Handler, &d.msg)
	}
	m := d.forHandler()
	return p.callChecked(ctx, d.route.Handler, &m)
}

// callChecked is call, and reports a handler that writes to m if that check is on.
func (p *partition) callChecked(ctx context.Context, handler Handler, m *broker.Message) (late bool, err error) {
	if p.g.checksBytes {
		defer p.checkBytes(m, readonly.Sum(m))
	}
	return p.call(ctx, handler, m)
}

func (p *partition) checkBytes(m *broker.Message, before uint64) {
	if readonly.Sum(m) != before {
		p.g.report.emit(&Event{Kind: MessageModified, Message: *m})
	}
}

// checkBatch returns a function that reports those of messages which the handler
// has written to since. The handler may reorder the slice.
func (p *partition) checkBatch(messages []broker.Message) func() {
	messages, sums := slices.Clone(messages), make([]uint64, len(messages))
	for i := range messages {
		sums[i] = readonly.Sum(&messages[i])
	}
	return func() {
		for i := range messages {
			p.checkBytes(&messages[i], sums[i])
		}
	}
}
