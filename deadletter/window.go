package deadletter

import (
	"context"
	"slices"

	"github.com/mulligan/mulligan/broker"
)

// windowBytes is how much of a plan's letters is put in order at a time. A smaller
// window would fetch the record batches at its edges more often.
const windowBytes = 32 << 20

// read calls each with those of the plan's letters that the topic still holds, in
// the plan's order. The message is valid during the call.
func (p *Plan) read(ctx context.Context, each func(*broker.Message) error) error {
	if p.inOrder {
		return p.topic.log.Read(ctx, p.topic.cfg.Topic, p.Places(), each)
	}
	w := window{slots: make(map[recordID]int32)}
	for letters := p.letters; len(letters) > 0; letters = letters[len(w.messages):] {
		if err := w.fill(ctx, p.topic, letters); err != nil {
			return err
		}
		for i := range w.messages {
			if m := &w.messages[i]; m.Topic != "" {
				if err := each(m); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// window holds some letters in memory of its own, which it uses again. The fetched
// bytes would keep every record around them alive.
type window struct {
	messages []broker.Message // zero for a letter that is gone

	slots   map[recordID]int32
	bytes   arena[byte]
	headers arena[broker.Header]
}

// fill reads as many of the first letters as w has room for.
func (w *window) fill(ctx context.Context, t *Topic, letters []planned) error {
	n, weight := 0, 0
	for ; n < len(letters) && (n == 0 || weight+int(letters[n].units)*weightUnit <= windowBytes); n++ {
		weight += int(letters[n].units) * weightUnit
	}
	clear(w.messages)
	w.messages = slices.Grow(w.messages[:0], n)[:n]
	w.bytes.reset()
	w.headers.reset()
	clear(w.slots)
	for i, l := range letters[:n] {
		w.slots[recordID{int(l.partition), l.offset}] = int32(i)
	}
	return t.log.Read(ctx, t.cfg.Topic, placesOf(letters[:n]), func(m *broker.Message) error {
		w.messages[w.slots[recordID{m.Partition, m.Offset}]] = w.clone(*m)
		return nil
	})
}

func (w *window) clone(m broker.Message) broker.Message {
	bytes, headers := w.bytes.take(m.Size()), w.headers.take(len(m.Headers))
	keep := func(b []byte) []byte {
		if b == nil {
			return nil
		}
		bytes = append(bytes, b...)
		return slices.Clip(bytes[len(bytes)-len(b):])
	}
	for _, h := range m.Headers {
		bytes = append(bytes, h.Key...)
		key := text(bytes[len(bytes)-len(h.Key):])
		headers = append(headers, broker.Header{Key: key, Value: keep(h.Value)})
	}
	m.Key, m.Value, m.Headers = keep(m.Key), keep(m.Value), headers
	return m
}

// arena hands out parts of large blocks, and the same blocks again after a reset.
type arena[T any] struct {
	blocks [][]T
	next   int // in blocks
	free   []T
}

const blockLength = 64 << 10

func (a *arena[T]) reset() { a.next, a.free = 0, nil }

// take returns an empty slice with room for n, which is not nil.
func (a *arena[T]) take(n int) []T {
	if n == 0 || n > blockLength/8 {
		return make([]T, 0, n)
	}
	if n > len(a.free) {
		if a.next == len(a.blocks) {
			a.blocks = append(a.blocks, make([]T, blockLength))
		}
		a.free, a.next = a.blocks[a.next], a.next+1
	}
	part := a.free[:0:n]
	a.free = a.free[n:]
	return part
}
