package consumer

import (
	"context"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer/internal/readonly"
)

// A message's bytes are read-only, but Go cannot enforce that. So they are saved
// before a call, and put back after it, wherever a write could change which message
// it is. A message that has an offset and was never moved needs no such care, since
// its origin is its position. It gets it only in tests.
//
// Everything here runs without the partition's lock.

func (p *partition) protects(d *delivery) bool { return d.identifiedByBytes || p.g.checksBytes }

// callOne calls the handler on d's message.
func (p *partition) callOne(ctx context.Context, d *delivery) (late bool, err error) {
	if p.protects(d) {
		return p.callProtected(ctx, d.route.Handler, &d.msg)
	}
	return p.call(ctx, d.route.Handler, &d.msg)
}

func (p *partition) callProtected(ctx context.Context, handler Handler, m *broker.Message) (late bool, err error) {
	var room readonly.Room
	saved, handled := readonly.Save(m, &room), false
	defer func() {
		if !handled || p.g.checksBytes { // the engine is done with a handled message
			p.restore(m, saved)
		}
	}()
	late, err = p.call(ctx, handler, m)
	handled = err == nil
	return late, err
}

func (p *partition) restore(m *broker.Message, saved readonly.Saved) {
	if saved.Restore(m) {
		p.g.report.emit(&Event{Kind: MessageModified, Message: *m})
	}
}

// savedBatch is the saved bytes of some of a batch's messages.
type savedBatch struct {
	messages []*broker.Message
	saved    []readonly.Saved
}

func (p *partition) saveBatch(part []*entry) (b savedBatch) {
	for _, e := range part {
		if d := &e.Value; p.protects(d) {
			b.messages, b.saved = append(b.messages, &d.msg), append(b.saved, readonly.Save(&d.msg, nil))
		}
	}
	return b
}

func (p *partition) restoreBatch(b savedBatch) {
	for i, m := range b.messages {
		p.restore(m, b.saved[i])
	}
}
