package consumer

import (
	"context"
	"slices"
	"sync"

	"github.com/mulligan/mulligan/broker"
)

// keptSize is the allowance for the context that a monitor keeps for a message.
const keptSize = 512

// watch is a call of a handler under the monitor. With no monitor, or one that
// has failed, it has only ctx. Everything here runs without mu.
type watch struct {
	ctx  context.Context // for the handler
	call Call
}

// context returns the message's context. t may be nil.
func (p *partition) context(t *trouble) context.Context {
	if t != nil && t.ctx != nil {
		return t.ctx
	}
	return p.ctx
}

func (p *partition) watchOne(d *delivery) watch {
	lent := lentMessages.Get().(*broker.Message)
	*lent = d.msg
	w := p.watch(func(m Monitor) Call { return m.Begin(p.context(d.trouble), lent) })
	*lent = broker.Message{}
	lentMessages.Put(lent)
	return w
}

// lentMessages keeps a monitor from having a pointer to the engine's own message.
var lentMessages = sync.Pool{New: func() any { return new(broker.Message) }}

func (p *partition) watchBatch(part []*entry, messages []broker.Message) watch {
	return p.watch(func(m Monitor) Call {
		contexts := make([]context.Context, len(part))
		for i, e := range part {
			contexts[i] = p.context(e.Value.trouble)
		}
		return m.BeginBatch(p.ctx, messages, contexts)
	})
}

func (p *partition) watch(begin func(Monitor) Call) watch {
	w, r := watch{ctx: p.ctx}, p.g.report
	r.shield("Telemetry", func() {
		call := begin(r.monitor)
		w = watch{call.Context(), call}
	})
	return w
}

func (p *partition) endWatch(w watch, err error) {
	if w.call != nil {
		p.g.report.shield("Telemetry", func() { w.call.End(err) })
	}
}

// remember ties what becomes of e to the call in which it failed.
func (p *partition) remember(w watch, e *entry) {
	if w.call != nil {
		t := p.troubleOf(e)
		p.g.report.shield("Telemetry", func() { t.ctx = w.call.Keep(p.context(t), new(e.Value.msg.Clone())) })
	}
}

// carry sets the monitor's headers on out, which is written on t's account, and
// returns what they replaced.
func (t *trouble) carry(out *broker.Message, topic string) replaced {
	var set broker.Headers
	r := t.p.g.report
	r.shield("Telemetry", func() { set = r.monitor.Carry(t.p.context(t), new(t.e.Value.msg.Clone()), topic) })

	var was replaced
	out.Headers = append(make(broker.Headers, 0, len(out.Headers)+len(set)), out.Headers...)
	for _, h := range set {
		old, found := out.Headers.Lookup(h.Key)
		was = append(was, broker.Header{Key: h.Key, Value: slices.Clone(old)})
		if !found {
			out.Headers = append(out.Headers, h)
		}
		overwrite(out.Headers, h)
	}
	return was
}

// replaced is headers as they were before the monitor's. A nil value was absent.
type replaced broker.Headers

func (was replaced) size() int {
	return len(was)*headerSize + broker.Message{Headers: broker.Headers(was)}.Size()
}

// restore undoes carry, and reports whether that made m smaller. A write that
// fits without telemetry must not fail with it.
func (was replaced) restore(m broker.Message) (broker.Message, bool) {
	before := m.Size()
	m.Headers = slices.Clone(m.Headers)
	for _, h := range was {
		if h.Value == nil {
			m.Headers = m.Headers.Without(h.Key)
		}
		overwrite(m.Headers, h)
	}
	return m, m.Size() < before
}

// overwrite gives h's value to the last header with its key, the one that counts.
func overwrite(headers broker.Headers, h broker.Header) {
	for i := range slices.Backward(headers) {
		if headers[i].Key == h.Key {
			headers[i].Value = h.Value
			return
		}
	}
}
