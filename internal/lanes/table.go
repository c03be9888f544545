package lanes

import "math/rand/v2"

// table finds the last entry of a keyed lane. Keys are hashes already and the
// entries carry the links, which makes it several times faster than a map.
type table[T any] struct {
	buckets []*Entry[T] // a power of two
	shift   uint
	count   int
}

// spread is random, so that a producer cannot choose keys that share a bucket.
var spread = rand.Uint64() | 1

func (t *table[T]) find(key uint64) **Entry[T] {
	link := &t.buckets[key*spread>>t.shift]
	for *link != nil && (*link).Lane.Key != key {
		link = &(*link).chained
	}
	return link
}

// swap makes e the entry for its key, and returns the one before, or nil.
func (t *table[T]) swap(e *Entry[T]) (old *Entry[T]) {
	if t.count >= len(t.buckets)/2 {
		t.grow()
	}
	link := t.find(e.Lane.Key)
	if old, *link = *link, e; old == nil {
		t.count++
	} else {
		e.chained, old.chained = old.chained, nil
	}
	return old
}

func (t *table[T]) remove(e *Entry[T]) {
	link := t.find(e.Lane.Key)
	*link, e.chained = e.chained, nil
	t.count--
}

func (t *table[T]) grow() {
	old := t.buckets
	if old == nil {
		t.shift = 64 - 3
	}
	t.shift--
	t.buckets = make([]*Entry[T], 1<<(64-t.shift))
	for _, e := range old {
		for e != nil {
			next := e.chained
			link := t.find(e.Lane.Key)
			*link, e.chained, e = e, nil, next
		}
	}
}
