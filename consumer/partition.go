package consumer

import (
	"context"
	"crypto/rand"
	"maps"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/consumer/internal/logsize"
	"github.com/mulligan/mulligan/consumer/internal/retryroom"
	"github.com/mulligan/mulligan/internal/lanes"
	"github.com/mulligan/mulligan/internal/ledger"
	"github.com/mulligan/mulligan/internal/moveheader"
)

// entry is a message that has been read and is not settled.
type entry = lanes.Entry[delivery]

type delivery struct {
	msg      broker.Message
	route    *route
	chunk    *chunk    // that msg points into; nil once it has been copied out
	charged  int       // bytes counted against the partition
	trouble  *trouble  // nil until it fails or has to wait
	outgoing *outgoing // while it is writing
	batch    *batch    // that it is part of
	fault    error     // why it is blocked
	readAt   int64     // Unix seconds, as of the last upkeep; or when it is due, if that is later

	state             state
	tried             bool // it has been in a batch that did not settle it
	blocked           bool // its decision cannot be carried out
	overtaken         bool // later messages of its lane ran before it was blocked
	identifiedByBytes bool // it is a moved copy, or has no offset
}

type state uint8

const (
	queued   state = iota // behind another in its lane
	ready                 // for a worker
	gathered              // in a batch that waits for its first message
	running               // in the handler, or in the chain's hooks
	waiting               // for a timer, a stray, the breaker or an operator
	writing               // its copy or notification is with the broker
	dropped               // left to the partition's next owner
)

// partition is one claim's messages, from fetched bytes to settled.
//
// A message stays undecoded in its fetch buffer until a worker has room for it,
// and is forgotten once settled. So a healthy message costs one lock, and no
// allocation, channel or goroutine.
//
// Methods expect mu to be held, unless they say that they take it.
type partition struct {
	g        *generation
	index    int
	claim    broker.Claim
	topic    *topic
	order    Order
	maxCalls int
	share    int             // of the workers, which it may keep past their turns
	ctx      context.Context // for handlers and hooks; its own, as deriving from one takes its lock
	cancel   context.CancelFunc

	mu      sync.Mutex
	entries lanes.Set[delivery]
	ready   lanes.Queue[delivery] // for the handler
	chores  lanes.Queue[delivery] // for the chain, which needs no leave from the gate
	buffer

	committed  int64
	inherited  *ledger.Ledger // from the last owner
	refused    ledger.Refused
	guard      ledger.Guard
	crashed    bool  // its last owners ended uncleanly, so the guard is looking for the cause
	ledgerFull bool  // while the guard is searching
	unguarded  bool  // the guard's mark is not stored yet, so nothing may run
	carefulTo  int64 // the guard is careful below this offset
	batching
	atGate atomic.Int32 // messages that a worker holds and may not run yet

	calls       int  // workers that are in users' code
	writes      int  // unconfirmed
	submitted   bool // to the pool, and not yet taken by a worker
	newFirst    bool // a lane is retrying without a wait, and the others are owed a turn
	scanRest    *time.Timer
	failing     bool // the last call failed, so a sprint would likely be short
	shut        bool // the gate has refused a call
	hasStrays   bool
	escalations uint8 // since it came near retention

	sealed bool          // no write may start
	closed bool          // nothing may change
	onIdle chan struct{} // closed when there are no calls or writes

	sprint   sprint
	lastSent int64 // the offset last moved or skipped with a write
	stamper  moveheader.Stamper
	events   []Event // to emit once mu is free

	now            int64 // Unix seconds, as of the last upkeep
	oldest, warned int64 // offsets, for upkeep
	lookedAt       int64 // the position at the last upkeep
	logSize        logsize.Estimate
	renewBySize    bool // as of the last upkeep
	saidSkew       bool
	passedOver     passedOver

	// Where the broker has no offsets.
	naming *broker.Naming
	window windowWatch
	room   *retryroom.Topic // nil unless it is a retry topic with a QueueLimit
	early  earlyPace
}

func newPartition(g *generation, index int, claim broker.Claim) *partition {
	p := &partition{g: g, index: index, claim: claim, topic: g.topics[claim.Topic], order: g.cfg.Order, maxCalls: math.MaxInt, oldest: -1, warned: -1}
	if p.order == ByPartition && (p.topic.source != nil || g.cfg.Concurrency == 0) {
		p.maxCalls = 1
	}
	if p.order == ByPartition && p.topic.source == nil {
		p.order = ByKey // so that a long wait does not hold up a shorter one
	}
	p.share = math.MaxInt
	if g.cfg.Concurrency > 0 {
		p.share = g.cfg.Concurrency / len(g.session.Claims())
	}
	p.ctx, p.cancel = context.WithCancel(g.circuit.Enclose(context.WithoutCancel(g.wanted)))
	p.committed, p.now = claim.Offset, time.Now().Unix()
	var guard ledger.Guard
	if p.inherited, guard = ledger.Parse(claim.Metadata, claim.Offset); g.cfg.CrashGuard {
		p.guard, p.unguarded = guard, true
		p.guard.Begin()
		p.crashed = p.guard.Crashes >= carefulAfter
	}
	if p.refused = make(ledger.Refused); p.inherited != nil {
		maps.Copy(p.refused, p.inherited.Refused)
	}
	if claim.Partition == broker.NoPartition {
		p.naming = &broker.Naming{Header: g.cfg.MessageIDHeader, Prefix: moveheader.GeneratedID + rand.Text()}
	}
	if claim.QueueLimit > 0 && p.topic.source == nil {
		p.room = g.rooms.Add(claim, g.lastRooms)
	}
	p.logSize.Limit = claim.RetentionBytes
	p.hasStrays = g.strays.any()
	p.buffer = buffer{position: claim.Offset, fetchFrom: claim.Offset, end: -1, fetchSize: g.budget.FetchSize(), deliver: p.receive}
	p.entries.Spare = p.fetchSize / 2 / entrySize
	return p
}

// unlock releases mu, and then does what had to wait for that.
func (p *partition) unlock() {
	if p.onIdle != nil && p.calls == 0 && p.writes == 0 {
		close(p.onIdle)
		p.onIdle = nil
	}
	if len(p.events) == 0 {
		p.mu.Unlock()
		return
	}
	events := p.events
	p.events = nil
	p.mu.Unlock()
	for i := range events {
		p.g.report.emit(&events[i])
	}
}

// event returns an event about the partition. It needs no lock.
func (p *partition) event(kind EventKind, offset int64) *Event {
	return &Event{Kind: kind, Message: broker.Message{Topic: p.claim.Topic, Partition: p.claim.Partition, Offset: offset}}
}

// mayCall reports whether one more worker may take a message.
func (p *partition) mayCall() bool {
	return p.calls < p.maxCalls && (p.calls == 0 || !p.searching()) && (!p.outage() || p.calls < p.outageCalls && p.rest == nil) && p.g.live.Err() == nil
}

// schedule asks for one more worker, if there is something for it to do.
func (p *partition) schedule() {
	if !p.submitted && p.mayCall() && p.hasWork() {
		p.submitted = true
		p.g.workers.Submit(p)
	}
}

func (p *partition) hasWork() bool {
	switch {
	case p.chores.Peek() != nil:
		return true
	case p.shut:
		return p.readsAhead() && p.worthReading()
	}
	return p.ready.Peek() != nil || p.worthReading() || p.pressed() != nil
}

// leaveLane lets the next message in e's lane run.
func (p *partition) leaveLane(e *entry) {
	if next := p.entries.Leave(e); next != nil && next.Value.state == queued {
		p.makeReady(next)
	}
}

func (p *partition) makeReady(e *entry) {
	if e.Value.state = ready; e.Value.isChore() {
		p.chores.Push(e)
	} else {
		p.ready.Push(e)
	}
}

func (d *delivery) isChore() bool {
	return d.trouble != nil && (d.trouble.undone || d.trouble.verdict != nil || d.trouble.escalation != nil)
}

// settleHandled settles a message whose call has succeeded.
func (p *partition) settleHandled(e *entry) {
	if e.Value.trouble != nil {
		p.early.succeeded()
	}
	p.settle(e)
}

// settle is the only way that the committed offset gets past a read message.
func (p *partition) settle(e *entry) {
	p.leaveLane(e)
	p.release(&e.Value)
	if t := e.Value.trouble; t != nil {
		t.recycle()
	}
	if len(p.refused) > 0 {
		delete(p.refused, e.Value.msg.Offset)
	}
	p.ack(e.Value.msg.Offset)
	p.entries.Remove(e)
}

// ack tells a broker with no offsets that a message is settled.
func (p *partition) ack(offset int64) {
	if p.g.acker != nil {
		p.g.acker.Ack(p.index, offset)
		p.roomChanged()
	}
}

// upkeep runs every upkeepInterval.
func (p *partition) upkeep() {
	p.now = time.Now().Unix()
	p.entries.Trim()
	p.stamper.Forget()
	p.tidyBuffer()
	p.guardAgainstRetention()
	p.schedule()
	p.reportPassedOver()
	if p.claim.QueueLimit > 0 {
		p.watchWindow()
		p.makeRoom()
	}

	first := p.entries.First()
	if first == nil {
		return
	}
	m := &first.Value.msg
	stuck := m.Offset == p.oldest
	p.oldest = m.Offset
	if stuck && p.full && !p.saidFull {
		p.saidFull = true
		p.events = append(p.events, Event{Kind: Backlogged, Message: *m})
	}
	if stuck && m.Offset != p.warned && p.within(p.claim.Retention/10, &first.Value) {
		p.warned = m.Offset
		p.events = append(p.events, Event{Kind: NearRetention, Message: *m})
	}
}

// close ends the partition's part in its generation.
func (p *partition) close() {
	p.closed = true
	p.endRest()
	p.early.stop()
	if p.scanRest != nil {
		p.scanRest.Stop()
	}
	for e := range p.entries.All() {
		d := &e.Value
		if d.state == running {
			p.g.strays.add(p, e, d.batch.leaderOr(e))
		} else if t := d.trouble; t != nil {
			t.stopTimer()
			p.g.orphans.Leave(d.msg, t.attempts)
		}
	}
	p.chunks = nil
}
