// Package retryroom keeps a consumer from writing more copies to a retry topic than the
// broker holds for it. An MQTT broker drops the rest, and reports success.
//
// A write that has no room waits here. The broker does not tell how much it holds, so
// that is counted: what was read and is not acknowledged, and what was written and is
// not yet read. For the second, each copy carries its number in the session.
//
// What earlier sessions left is known once a copy of this session has come back from
// behind it. Until then it is what the last session had counted, and in a new process
// the topic counts as full.
package retryroom

import (
	"crypto/rand"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/queue"
)

// ErrClosed ends the writes that are still waiting when the session ends.
var ErrClosed = errors.New("the session ended before the retry topic had room")

// Topics is the retry topics of one session. It is safe for concurrent use, and calls
// no receipt while it is locked.
type Topics struct {
	writer  broker.Writer
	waiting func() // is told that a write has begun to wait
	prefix  string // of the copies' numbers

	mu     sync.Mutex
	byName map[string]*Topic
	closed bool
}

// Topic is one of [Topics].
type Topic struct {
	all *Topics

	// The broker holds capacity copies, and queueLimit of them may be still to send.
	capacity, queueLimit int

	// A copy that is written to its own topic again frees its old place only afterwards,
	// and not at all if the connection ends in between. reserve is how many may do so at a
	// time. New copies leave several times as many places free.
	reserve int

	read, acked int64   // offsets
	written     int64   // the number of the last write
	unread      []int64 // the numbers of the writes that may still come, ascending
	unconfirmed int     // writes; each may be stored twice
	left        int     // the most that earlier sessions can have left
	counted     bool    // those have been read

	waiting    []write
	ownWaiting int // of those, how many come from this topic
}

const reserves = 5

type write struct {
	message broker.Message
	receipt broker.Receipt
	from    Source
}

// Source is the message that a copy is made of.
type Source struct {
	Topic  *Topic // nil unless it is in one of these topics
	Offset int64
}

// New returns an empty set. waiting must not block.
func New(w broker.Writer, waiting func()) *Topics {
	return &Topics{writer: w, waiting: waiting, prefix: rand.Text()[:10] + "-", byName: make(map[string]*Topic)}
}

// Add takes the claim of a retry topic that has a QueueLimit. last is the closed set of
// the session before, or nil. All calls come before any other use.
func (ts *Topics) Add(c broker.Claim, last *Topics) *Topic {
	t := &Topic{all: ts, capacity: max(c.Window, c.QueueLimit), queueLimit: c.QueueLimit, reserve: max(1, c.QueueLimit/100)}
	t.left = t.limit() + t.reserve
	if last != nil && last.Named(c.Topic) != nil {
		t.left = last.Named(c.Topic).mostHeld()
	}
	ts.byName[c.Topic] = t
	return t
}

// Named returns nil for a topic that was not added.
func (ts *Topics) Named(name string) *Topic { return ts.byName[name] }

// Close ends the waiting writes with [ErrClosed]. No write waits after it.
func (ts *Topics) Close() {
	var ended []write
	ts.mu.Lock()
	ts.closed = true
	for _, t := range ts.byName {
		ended, t.waiting, t.ownWaiting = append(ended, t.waiting...), nil, 0
	}
	ts.mu.Unlock()
	for _, w := range ended {
		w.receipt.Done(ErrClosed)
	}
}

// Write passes m on to the writer once there is room. It returns false, and never calls
// r, if m would have to wait after Close.
func (t *Topic) Write(m broker.Message, r broker.Receipt, from Source) bool {
	t.all.mu.Lock()
	defer t.all.mu.Unlock()
	switch w := (write{m, r, from}); {
	case len(t.waiting) == 0 && t.hasRoom(), t.mayUseReserve(from):
		t.send(w)
	case t.all.closed:
		return false
	default:
		w.message = m.Clone()
		if t.waiting = append(t.waiting, w); from.Topic == t {
			t.ownWaiting++
		}
		if from.Topic != nil && from.Offset == from.Topic.acked {
			from.Topic.sendCycle()
		}
		t.all.waiting()
	}
	return true
}

// Read takes note of a message that was read from the topic.
func (t *Topic) Read(m *broker.Message) {
	digits, ours := strings.CutPrefix(m.Headers.Get(broker.HeaderRetrySequence), t.all.prefix)
	number, _ := strconv.ParseInt(digits, 10, 64)
	t.all.mu.Lock()
	defer t.all.mu.Unlock()
	t.read = m.Offset + 1
	if ours { // copies come in the order they were written, so earlier ones will not come any more
		later, _ := slices.BinarySearch(t.unread, number+1)
		t.unread, t.counted = t.unread[later:], true
	}
	t.sendInOrder()
}

// Acknowledged takes note that the broker has let go of all messages below offset.
func (t *Topic) Acknowledged(offset int64) {
	t.all.mu.Lock()
	defer t.all.mu.Unlock()
	if offset <= t.acked {
		return
	}
	t.acked = offset
	t.sendInOrder()
	t.sendIf(t.mayUseReserve)
	t.sendCycle()
}

// FoundEmpty takes note that the broker has sent nothing for a while, although it could.
func (t *Topic) FoundEmpty() {
	t.all.mu.Lock()
	defer t.all.mu.Unlock()
	t.counted = true
	t.sendInOrder()
}

// FindEnd sends one waiting copy ahead, unless one is under way. It is for a topic whose
// broker could send more than it has, which therefore has room.
func (t *Topic) FindEnd() {
	t.all.mu.Lock()
	defer t.all.mu.Unlock()
	if len(t.unread) == 0 && len(t.waiting) > 0 {
		t.sendFirst()
	}
}

// Need is what the waiting writes need of a topic.
type Need struct {
	Acks bool // some are waiting, so what is settled should be acknowledged now

	// Places is how many more copies must leave the topic. If Guessed, the topic may
	// have that room already: reading through it would tell.
	Places  int
	Guessed bool
}

// Need assumes that all messages below settled will soon be acknowledged. If reading is
// false, the copies that are not yet read stay so until others are settled.
func (t *Topic) Need(settled int64, reading bool) Need {
	t.all.mu.Lock()
	defer t.all.mu.Unlock()
	var need Need
	for _, to := range t.all.byName {
		need.Acks = need.Acks || len(to.waiting) > 0
	}
	if arriving := len(t.waiting) - t.ownWaiting; arriving > 0 {
		excess := t.held(max(settled, t.acked)) - t.limit()
		if !reading {
			excess = max(excess, len(t.unread)-t.unreadLimit())
		}
		need.Places, need.Guessed = max(0, excess+arriving), !t.counted
	}
	return need
}

// Reserve returns how many of the topic's first copies may be written again at a time,
// however full it is.
func (t *Topic) Reserve() int { return t.reserve }

func (t *Topic) limit() int       { return max(1, t.capacity-reserves*t.reserve) }
func (t *Topic) unreadLimit() int { return max(1, t.queueLimit-reserves*t.reserve) }

// held returns the most that the broker holds, given its acknowledgements.
func (t *Topic) held(acked int64) int {
	end := max(t.read, acked) // a broker may acknowledge deliveries that it keeps from us
	if !t.counted {
		end = max(end, int64(t.left))
	}
	return int(end-acked) + len(t.unread)
}

func (t *Topic) mostHeld() int {
	t.all.mu.Lock()
	defer t.all.mu.Unlock()
	return min(t.held(t.acked), t.capacity)
}

func (t *Topic) hasRoom() bool {
	held := t.held(t.acked)
	return held < t.limit() && len(t.unread) < t.unreadLimit() && held+t.unconfirmed < t.limit()+2*t.reserve
}

// mayUseReserve lets the first copies of a full topic go to its back. Otherwise they
// would wait for room that only they can make.
func (t *Topic) mayUseReserve(from Source) bool {
	return from.Topic == t && from.Offset < t.acked+int64(t.reserve) && t.held(t.acked) < t.capacity-t.reserve
}

// sendCycle ends a deadlock, in which t's first copy waits for room in a topic whose
// first copy waits for another, and so on back to t. Each then gets one and gives one.
func (t *Topic) sendCycle() {
	var cycle []*Topic
	for at := t; at != nil && !slices.Contains(cycle, at); {
		cycle = append(cycle, at)
		if at = at.firstWaitsFor(); at != t {
			continue
		}
		for i, from := range cycle {
			cycle[(i+1)%len(cycle)].sendIf(from.isFirst)
		}
	}
}

func (t *Topic) isFirst(from Source) bool { return from == Source{t, t.acked} }

// firstWaitsFor returns the topic in which the write of t's first copy waits, or nil.
func (t *Topic) firstWaitsFor() *Topic {
	for _, to := range t.all.byName {
		if slices.ContainsFunc(to.waiting, func(w write) bool { return t.isFirst(w.from) }) {
			return to
		}
	}
	return nil
}

func (t *Topic) sendInOrder() {
	for len(t.waiting) > 0 && t.hasRoom() {
		t.sendFirst()
	}
}

func (t *Topic) sendFirst() {
	t.sendWaiting(t.waiting[0])
	t.waiting[0], t.waiting = write{}, t.waiting[1:]
}

func (t *Topic) sendIf(may func(Source) bool) {
	t.waiting = slices.DeleteFunc(t.waiting, func(w write) bool {
		goes := may(w.from)
		if goes {
			t.sendWaiting(w)
		}
		return goes
	})
}

func (t *Topic) sendWaiting(w write) {
	if t.send(w); w.from.Topic == t {
		t.ownWaiting--
	}
}

func (t *Topic) send(w write) {
	t.written++
	t.unconfirmed++
	t.unread = append(t.unread, t.written)
	w.message.Headers = w.message.Headers.With(broker.HeaderRetrySequence, strconv.AppendInt([]byte(t.all.prefix), t.written, 10))
	t.all.writer.Write(w.message, &receipt{Receipt: w.receipt, topic: t, number: t.written})
}

// receipt follows what a write takes of its topic's room.
type receipt struct {
	broker.Receipt
	topic  *Topic
	number int64
	resent bool
}

var _ queue.ResendWatcher = (*receipt)(nil)

// Resending counts a second copy, until a later write has come back from behind it.
func (r *receipt) Resending() {
	t := r.topic
	t.all.mu.Lock()
	defer t.all.mu.Unlock()
	if !r.resent {
		r.resent, t.unread = true, append(t.unread, t.written+1)
	}
}

func (r *receipt) Done(err error) {
	t := r.topic
	t.all.mu.Lock()
	t.unconfirmed--
	// The broker may have a write that was abandoned, and the next session counts it.
	if i, found := slices.BinarySearch(t.unread, r.number); found && err != nil && !errors.Is(err, broker.ErrClosed) {
		t.unread = slices.Delete(t.unread, i, i+1)
	}
	t.sendInOrder()
	t.all.mu.Unlock()
	r.Receipt.Done(err)
}
