// Package lanes keeps a partition's unsettled messages: all of them in the
// order they came, and those that must not overtake each other in lanes.
//
// It holds nothing for a settled message, and in a steady state it allocates
// nothing. It is not safe for concurrent use.
package lanes

import "iter"

// Kind says with which others a message is ordered.
type Kind uint8

// The kinds of lane.
const (
	Alone Kind = iota // with none
	Whole             // with every other message of this kind
	Keyed             // with those of the same Key
)

// Lane names a lane.
type Lane struct {
	Kind Kind
	Key  uint64
}

// Entry is an unsettled message.
type Entry[T any] struct {
	Value T
	Lane  Lane
	left  bool // the lane

	prev, next    *Entry[T] // in the set
	ahead, behind *Entry[T] // in the lane
	chained       *Entry[T] // in a table
	queued        *Entry[T] // in a Queue
}

// Behind returns the next entry in e's lane, or nil.
func (e *Entry[T]) Behind() *Entry[T] { return e.behind }

// Heads reports whether no entry is ahead of e in its lane.
func (e *Entry[T]) Heads() bool { return e.ahead == nil }

// Left reports whether e has left its lane.
func (e *Entry[T]) Left() bool { return e.left }

// Set is the entries of one partition. The zero value is empty.
type Set[T any] struct {
	// Spare is how many settled entries it keeps for reuse.
	Spare int

	first, last *Entry[T]
	whole       *Entry[T] // the last entry of each lane
	keyed       table[T]
	free        *Entry[T]
	freeCount   int
}

// New returns a zero entry, for Add or Discard.
func (s *Set[T]) New() *Entry[T] {
	e := s.free
	if e == nil {
		return new(Entry[T])
	}
	s.free, e.next = e.next, nil
	s.freeCount--
	return e
}

// Discard takes back an entry that is not in the set.
func (s *Set[T]) Discard(e *Entry[T]) {
	*e = Entry[T]{}
	if s.freeCount < s.Spare {
		s.free, e.next = e, s.free
		s.freeCount++
	}
}

// Add puts e last in the set and in e.Lane. It returns the entry ahead of e in
// the lane, or nil if e heads it.
func (s *Set[T]) Add(e *Entry[T]) (ahead *Entry[T]) {
	if e.prev = s.last; e.prev == nil {
		s.first = e
	} else {
		e.prev.next = e
	}
	s.last = e
	s.putLastInLane(e)
	return e.ahead
}

func (s *Set[T]) putLastInLane(e *Entry[T]) {
	if e.ahead = s.swapLast(e); e.ahead != nil {
		e.ahead.behind = e
	}
}

// swapLast makes e the last entry of its lane, and returns the one that was.
func (s *Set[T]) swapLast(e *Entry[T]) (old *Entry[T]) {
	switch e.Lane.Kind {
	case Alone:
	case Whole:
		old, s.whole = s.whole, e
	case Keyed:
		old = s.keyed.swap(e)
	}
	return old
}

// Leave takes e out of its lane. If e was the head, it returns the new head or
// nil. e stays in the set, and leaving again does nothing.
func (s *Set[T]) Leave(e *Entry[T]) (head *Entry[T]) {
	switch {
	case e.left:
		return nil
	case e.behind != nil:
		e.behind.ahead = e.ahead
	case e.ahead != nil:
		s.swapLast(e.ahead)
	case e.Lane.Kind == Whole:
		s.whole = nil
	case e.Lane.Kind == Keyed:
		s.keyed.remove(e)
	}
	if e.ahead == nil {
		head = e.behind
	} else {
		e.ahead.behind = e.behind
	}
	e.ahead, e.behind, e.left = nil, nil, true
	return head
}

// Rejoin puts e, which has left its lane, back at its place there: ahead of every
// entry that was added after it. It may walk the whole set.
func (s *Set[T]) Rejoin(e *Entry[T]) {
	if e.left = false; e.Lane.Kind == Alone {
		return
	}
	behind := e.next
	for behind != nil && (behind.left || behind.Lane != e.Lane) {
		behind = behind.next
	}
	if behind == nil {
		s.putLastInLane(e)
		return
	}
	if e.ahead, e.behind, behind.ahead = behind.ahead, behind, e; e.ahead != nil {
		e.ahead.behind = e
	}
}

// Remove takes e, which has left its lane, out of the set for good.
func (s *Set[T]) Remove(e *Entry[T]) {
	if e.prev == nil {
		s.first = e.next
	} else {
		e.prev.next = e.next
	}
	if e.next == nil {
		s.last = e.prev
	} else {
		e.next.prev = e.prev
	}
	s.Discard(e)
}

// Trim gives up what an empty set keeps for reuse.
func (s *Set[T]) Trim() {
	if s.first == nil {
		s.free, s.freeCount, s.keyed = nil, 0, table[T]{}
	}
}

// First returns the oldest entry, or nil.
func (s *Set[T]) First() *Entry[T] { return s.first }

// LastOfWhole returns the last entry in the Whole lane, or nil.
func (s *Set[T]) LastOfWhole() *Entry[T] { return s.whole }

// All yields the entries, oldest first.
func (s *Set[T]) All() iter.Seq[*Entry[T]] {
	return func(yield func(*Entry[T]) bool) {
		for e := s.first; e != nil && yield(e); e = e.next { //nolint:revive // the loop's header does the work
		}
	}
}

// Queue is a first-in, first-out list. An entry is in one at most.
type Queue[T any] struct{ head, tail *Entry[T] }

// Peek returns the entry that Pop would.
func (q *Queue[T]) Peek() *Entry[T] { return q.head }

// Push adds e at the back.
func (q *Queue[T]) Push(e *Entry[T]) {
	if q.head == nil {
		q.head = e
	} else {
		q.tail.queued = e
	}
	q.tail = e
}

// PushFront adds e at the front.
func (q *Queue[T]) PushFront(e *Entry[T]) {
	if q.head == nil {
		q.tail = e
	}
	q.head, e.queued = e, q.head
}

// Remove takes e out, wherever it is. It walks the whole queue.
func (q *Queue[T]) Remove(e *Entry[T]) {
	q.RemoveFunc(func(other *Entry[T]) bool { return other == e })
}

// RemoveFunc takes out every entry that unwanted selects.
func (q *Queue[T]) RemoveFunc(unwanted func(*Entry[T]) bool) {
	var rest Queue[T]
	for next := q.Pop(); next != nil; next = q.Pop() {
		if !unwanted(next) {
			rest.Push(next)
		}
	}
	*q = rest
}

// Pop takes the front entry, or returns nil.
func (q *Queue[T]) Pop() *Entry[T] {
	e := q.head
	if e != nil {
		q.head, e.queued = e.queued, nil
	}
	return e
}
