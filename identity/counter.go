package identity

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/mulligan/mulligan/broker"
)

// Attempts counts the failures of one delivery. It is made at the first failure
// and kept with the delivery, in memory: it goes when the message is settled,
// when its partition is revoked, or with the process. So a limit holds for a
// message with no id, and two messages with one id each get a whole budget.
type Attempts struct {
	Failures int       // in all, with those of earlier hops
	Steps    []int     // how often each step of the chain has applied
	First    time.Time // of the first failure
}

// orphanLifetime is far longer than a reconnect takes to redeliver.
const orphanLifetime = 10 * time.Minute

// Orphans carries attempts across a reconnect, on a broker that has no offsets
// and so cannot say that a redelivery is the same message. The zero value is
// ready, and safe for concurrent use.
type Orphans struct {
	// Header is the name of the id header. Default x-message-id.
	Header string

	mu      sync.Mutex
	waiting map[orphanKey][]orphan
	swept   time.Time
}

type orphanKey struct {
	topic, id string
	digest    uint64

	// The copies of a message share the rest, and each has counts of its own.
	counts, due string
}

type orphan struct {
	attempts Attempts
	expires  time.Time
}

// Leave keeps the attempts of a delivery that ended unsettled. It keeps nothing
// for a message with an offset, whose count a rebalance resets.
func (o *Orphans) Leave(m broker.Message, a Attempts) {
	key, ok := o.key(m)
	if !ok {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	now := time.Now()
	o.sweep(now)
	if o.waiting == nil {
		o.waiting = make(map[orphanKey][]orphan)
	}
	a.Steps = slices.Clone(a.Steps)
	o.waiting[key] = append(o.waiting[key], orphan{a, now.Add(orphanLifetime)})
}

// Adopt takes the attempts left by an earlier delivery with the topic, id,
// payload and hop of m. With no id, m must also be marked as redelivered: a device may
// well send the same bytes twice.
func (o *Orphans) Adopt(m broker.Message) (Attempts, bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.waiting) == 0 {
		return Attempts{}, false
	}
	key, ok := o.key(m)
	if !ok || key.id == "" && !m.Redelivered {
		return Attempts{}, false
	}
	now := time.Now()
	o.sweep(now)
	left := unexpired(o.waiting[key], now)
	if len(left) <= 1 {
		delete(o.waiting, key)
	} else {
		o.waiting[key] = left[1:]
	}
	if len(left) == 0 {
		return Attempts{}, false
	}
	return left[0].attempts, true
}

func (o *Orphans) key(m broker.Message) (orphanKey, bool) {
	if m.Partition != broker.NoPartition {
		return orphanKey{}, false
	}
	id := m.Headers.Get(cmp.Or(o.Header, broker.HeaderMessageID))
	return orphanKey{m.Topic, id, m.Checksum(), m.Headers.Get(broker.HeaderPolicyAttempts), m.Headers.Get(broker.HeaderRetryAt)}, true
}

func (o *Orphans) sweep(now time.Time) {
	if now.Sub(o.swept) < orphanLifetime {
		return
	}
	o.swept = now
	maps.DeleteFunc(o.waiting, func(_ orphanKey, left []orphan) bool { return len(unexpired(left, now)) == 0 })
}

func unexpired(oldestFirst []orphan, now time.Time) []orphan {
	for len(oldestFirst) > 0 && !now.Before(oldestFirst[0].expires) {
		oldestFirst = oldestFirst[1:]
	}
	return oldestFirst
}
