package consumer

import (
	"cmp"
	"slices"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/lanes"
	"github.com/mulligan/mulligan/internal/ledger"
)

// batch is messages that go to a batch handler together.
//
// Its first entry, the leader, stands for it: the leader waits, is ready and is
// taken by a worker as any entry is, while the others are gathered.
type batch struct {
	route *route
	parts [][]*entry // to run one after another; one until the batch is split

	open   bool // to more messages
	urgent bool // it has a reason not to wait for them
	bytes  int
	keys   map[uint64]struct{} // with UniqueKeys

	messages []broker.Message // of the running part
	retries  int              // after errors of RetryWhole
	err      error            // of its last call, if that failed as a whole and it is to run again
	resting  bool
}

// batching is a partition's part in gathering.
type batching struct {
	forming []*batch // one for each route at most

	shrunk      int // a limit under MaxMessages, while lanes have several failures each
	streak      int // calls that have failed for different messages since the last success
	lastFailed  int64
	outageCalls int
	rest        *time.Timer // set while the partition takes no work, because of the streak
}

func (b *batch) leader() *entry { return b.parts[0][0] }

func (b *batch) leaderOr(e *entry) *entry {
	if b == nil {
		return e
	}
	return b.leader()
}

// openTo reports whether those behind e in its lane may join e's batch. One that
// has failed is retried without them, or they would be repeated with each try.
func (b *batch) openTo(e *entry) bool {
	return b != nil && b.open && (e.Value.trouble == nil || e.Value.trouble.since.IsZero())
}

// gathers puts e, which heads its lane and may run, in a batch. It returns false
// if e is for a worker now: as a leader, or with no handler to call.
func (p *partition) gathers(e *entry) bool {
	d := &e.Value
	switch t := d.trouble; {
	case d.route.Batch.Handler == nil, d.isChore():
		return false
	case d.batch != nil:
		p.seal(d.batch)
		return false
	case t != nil && t.alone, p.suspects(d):
		d.batch = &batch{route: d.route, parts: [][]*entry{{e}}}
		return false
	}

	if i := slices.IndexFunc(p.forming, func(b *batch) bool { return b.route == d.route }); i >= 0 {
		b := p.forming[i]
		if p.join(b, e) {
			p.follow(e)
			return true
		}
		p.dispatch(b)
	}
	b := &batch{route: d.route, parts: make([][]*entry, 1), open: true}
	if d.route.Batch.UniqueKeys {
		b.keys = make(map[uint64]struct{})
	}
	p.forming = append(p.forming, b)
	p.join(b, e)
	p.follow(e)
	return true
}

// follow adds the entries behind e to e's batch, for as long as they can join.
func (p *partition) follow(e *entry) {
	b := e.Value.batch
	for ; b.openTo(e) && e.Behind() != nil; e = e.Behind() {
		next := e.Behind()
		t := next.Value.trouble
		if next.Value.state != queued || next.Value.route != b.route || p.suspects(&next.Value) || t != nil && (t.verdict != nil || t.waitsAsCopy()) || !p.join(b, next) {
			b.urgent = true
			return
		}
	}
}

// join adds e to b if it fits, and dispatches b once it is full.
func (p *partition) join(b *batch, e *entry) bool {
	d, limits, first := &e.Value, &b.route.Batch, len(b.parts[0]) == 0
	size := d.msg.Size()
	if !first && b.bytes+size > limits.MaxBytes {
		return false
	}
	if b.keys != nil && d.msg.Key != nil {
		key := e.Lane.Key
		if e.Lane.Kind != lanes.Keyed {
			key = ledger.Hash(d.msg.Key)
		}
		if _, taken := b.keys[key]; taken {
			return false
		}
		b.keys[key] = struct{}{}
	}
	b.parts[0], b.bytes, b.urgent = append(b.parts[0], e), b.bytes+size, b.urgent || d.tried || d.trouble != nil && d.trouble.early
	d.batch, d.state = b, gathered
	if first {
		p.wait(e, limits.MaxWait)
	} else if d.charged == 0 {
		p.charge(d, entrySize)
	}
	if len(b.parts[0]) >= p.fullBatch(limits) || b.bytes >= limits.MaxBytes || p.g.careful.on.Load() {
		p.dispatch(b)
	}
	return true
}

// fullBatch returns how many messages close a batch. One takes half of the broker's
// window at most, since it cannot fill beyond that, and so that the next can gather.
func (p *partition) fullBatch(limits *Batch) int {
	most := limits.MaxMessages
	if p.g.limiter != nil {
		most = p.g.limiter.BatchSize(most)
	}
	return min(most, cmp.Or(p.shrunk, most), cmp.Or((p.claim.Window+1)/2, most))
}

// pressed returns a forming batch that should not wait for messages which are
// not here yet, or nil.
func (p *partition) pressed() *batch {
	for _, b := range p.forming {
		if b.urgent || p.full || p.g.windows != nil && p.g.windows.Exhausted(p.index, p.position) {
			return b
		}
	}
	return nil
}

func (p *partition) seal(b *batch) {
	if b.open {
		b.open, b.keys = false, nil
		p.forming = slices.DeleteFunc(p.forming, func(other *batch) bool { return other == b })
	}
}

// dispatch ends the gathering of b.
func (p *partition) dispatch(b *batch) {
	p.seal(b)
	if leader := b.leader(); leader.Value.state == waiting { // else its wait has just ended
		leader.Value.trouble.stopTimer()
		p.proceed(b, 0)
	}
}

// proceed has the next part of b run after a pause.
func (p *partition) proceed(b *batch, pause time.Duration) {
	b.resting = pause > 0
	p.wait(b.leader(), pause)
}

// begin hands the first part to a worker.
func (b *batch) begin() {
	b.resting, b.messages = false, make([]broker.Message, len(b.parts[0]))
	b.leader().Value.unblock()
	for i, e := range b.parts[0] {
		e.Value.state, e.Value.tried, b.messages[i] = running, true, e.Value.msg
	}
}
