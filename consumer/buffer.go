package consumer

import (
	"time"
	"unsafe"

	"github.com/mulligan/mulligan/broker"
)

// What an entry and its trouble retain beside the message's bytes, with their
// share of a map and a timer.
const (
	entrySize    = int(unsafe.Sizeof(entry{})) + 64
	troubleSize  = int(unsafe.Sizeof(trouble{})) + 128
	outgoingSize = int(unsafe.Sizeof(outgoing{}))
	messageSize  = int(unsafe.Sizeof(broker.Message{}))
	headerSize   = int(unsafe.Sizeof(broker.Header{}))
)

const (
	peek        = broker.NoOffset - 1 // the askedFrom of a fetch whose messages are not kept
	manyWrites  = 256
	sampleBytes = 64 << 10
	peekAge     = 5
)

// chunk is a fetched batch.
type chunk struct {
	messages  broker.Cursor // nil once read, or dropped
	next      int64
	notBefore time.Time // its messages were written after this, if that is known
	bytes     int
	pins      int // entries that point into it
	copyable  int // while compacting: the bytes of those that can be copied out
}

// buffer is a partition's fetching and memory.
type buffer struct {
	chunks   []*chunk  // not read to their end
	position int64     // of the next message to read
	end      int64     // of the log; -1 until known
	endAt    time.Time // when end was learned

	fetchFrom int64
	fetchSize int
	lastSize  int // of a batch
	deliver   func(broker.Fetched)
	asked     bool
	askedFrom int64
	askedAge  int // in upkeeps
	starved   bool

	reserved, buffered int // counted as buffered in the budget
	held               int
	pinned             int  // chunks that are read, and kept only by entries
	full, saidFull     bool // held has outgrown the partition's share
}

// refill asks for the next batch, if the partition wants one and there is room.
func (p *partition) refill() {
	if !p.starved && !p.ask(p.g.feeder.vacant()) {
		p.starved = true
		p.g.feeder.enlist(p)
	}
}

// ask returns false if the partition wants a batch and must wait for room.
func (p *partition) ask(itsTurn bool) bool {
	if p.asked || p.full || p.blocked() || len(p.chunks) > 1 && p.buffered > p.fetchSize || p.g.live.Err() != nil {
		return true
	}
	// A partition at the end of its log may wait for ever, so it reserves nothing.
	if p.fetchFrom < p.end || p.end < 0 {
		if !itsTurn || !p.g.budget.CanAsk() {
			return false
		}
		p.reserved = max(p.fetchSize, p.lastSize)
		p.g.budget.Buffer(p.reserved)
	}
	p.asked, p.askedFrom, p.askedAge = true, p.fetchFrom, 0
	p.g.session.Fetch(p.index, p.fetchFrom, p.fetchSize, p.deliver)
	return true
}

// blocked reports whether the partition cannot read on, however idle the workers.
func (p *partition) blocked() bool {
	if p.sprint.entry != nil {
		return false
	}
	last := p.entries.LastOfWhole()
	if stopped := p.full || p.rest != nil; stopped || last == nil {
		return stopped
	}
	if b := last.Value.batch; b != nil {
		return b.resting
	}
	return last.Value.state != running && last.Value.state != ready
}

// evictable is blocked, unless it only waits for writes that are getting through.
func (p *partition) evictable() bool {
	return p.blocked() && (!p.full || p.writes == 0 || p.saidFull)
}

// receive takes mu, and a batch.
func (p *partition) receive(b broker.Fetched) {
	p.mu.Lock()
	defer p.unlock()
	if p.g.live.Err() != nil {
		return
	}
	p.g.budget.Fetched(b.Bytes)
	fits := b.Bytes <= p.reserved
	p.unreserve()
	if p.end < 0 {
		p.firstBatch(b)
	}
	p.logSize.Add(b, p.askedFrom == peek)
	var notBefore time.Time
	if b.From >= p.end && p.g.acker == nil { // a queue may hold more than it has sent
		notBefore = p.endAt
	}
	p.window.arrived(b.End - max(p.end, 0))
	p.asked, p.end, p.endAt = false, b.End, time.Now()
	if p.askedFrom == p.fetchFrom { // else it was a peek, or the chunks before it were dropped meanwhile
		p.lastSize = b.Bytes
		switch {
		case b.Messages == nil && len(p.chunks) == 0:
			p.position, p.fetchFrom = b.Next, b.Next
		case b.Messages == nil:
			p.chunks[len(p.chunks)-1].next, p.fetchFrom = b.Next, b.Next
		case fits || p.g.budget.CanAdmit():
			p.chunks, p.fetchFrom = append(p.chunks, &chunk{messages: b.Messages, next: b.Next, notBefore: notBefore, bytes: b.Bytes}), b.Next
			p.buffered += b.Bytes
			p.g.budget.Buffer(b.Bytes)
		}
	}
	p.refill()
	p.schedule()
}

// firstBatch takes note of where the log starts and ends.
func (p *partition) firstBatch(b broker.Fetched) {
	if p.position == broker.NoOffset {
		p.position, p.fetchFrom, p.askedFrom = b.From, b.From, b.From
		p.g.committer.wake.Send()
	}
	if p.inherited != nil && p.inherited.Mark > b.End {
		p.inherited = nil // it tells of another log
		clear(p.refused)
	}
	p.carefulTo = b.End
}

func (p *partition) unreserve() {
	if p.reserved > 0 {
		p.g.budget.Buffer(-p.reserved)
		p.reserved = 0
		p.g.feeder.freed()
	}
}

// retire takes the first chunk out of the buffer.
func (p *partition) retire() {
	c := p.chunks[0]
	p.chunks[0], p.chunks, c.messages = nil, p.chunks[1:], nil
	p.buffered -= c.bytes
	p.g.budget.Buffer(-c.bytes)
	if c.pins > 0 {
		p.pinned++
		p.hold(c.bytes)
	}
	p.g.feeder.freed()
}

// dropUnread gives up what is fetched and not read, to be fetched again.
func (p *partition) dropUnread() {
	for len(p.chunks) > 0 {
		p.retire()
	}
	p.fetchFrom = p.position
}

// charge counts n bytes against the partition until d is settled.
func (p *partition) charge(d *delivery, n int) {
	d.charged += n
	p.hold(n)
}

// release gives back all that d retains.
func (p *partition) release(d *delivery) {
	if n := d.charged + p.unpin(d); n > 0 {
		p.hold(-n)
	}
}

// unpin returns the bytes that are no longer held.
func (p *partition) unpin(d *delivery) int {
	c := d.chunk
	if c == nil {
		return 0
	}
	d.chunk = nil
	if c.pins--; c.pins > 0 || c.messages != nil {
		return 0
	}
	p.pinned--
	return c.bytes
}

func (p *partition) hold(n int) {
	p.account(n)
	if n < 0 {
		p.resume()
		p.g.feeder.freed()
	} else if !p.full && p.g.budget.Outgrown(p.held) {
		if p.writes < manyWrites { // else waiting for the broker is cheaper
			p.compact()
		}
		// Stopping a little early keeps compact from running for every message.
		p.full = p.g.budget.Outgrown(p.held + p.held/2)
	}
}

func (p *partition) account(n int) {
	p.held += n
	p.g.budget.Hold(n)
}

// resume lets a full partition read on once it has shrunk by enough.
func (p *partition) resume() {
	if p.full && !p.g.budget.Outgrown(2*p.held) {
		p.full = false
		p.refill()
	}
}

// copyOut moves d's message out of its fetch buffer.
func (p *partition) copyOut(d *delivery) {
	if d.chunk == nil {
		return
	}
	d.msg = d.msg.Clone()
	d.charged += footprint(&d.msg)
	p.account(footprint(&d.msg) - p.unpin(d))
}

func footprint(m *broker.Message) int { return m.Size() + len(m.Headers)*headerSize }

// compact frees the read chunks that few messages keep, by copying those out.
func (p *partition) compact() {
	if p.pinned == 0 {
		return
	}
	var candidates []*delivery
	for e := range p.entries.All() {
		// A worker reads a running message without the lock.
		if d := &e.Value; d.chunk != nil && d.chunk.messages == nil && d.state != running {
			d.chunk.copyable += footprint(&d.msg)
			candidates = append(candidates, d)
		}
	}
	for _, d := range candidates {
		if d.chunk.copyable < d.chunk.bytes/2 {
			p.copyOut(d)
		}
	}
	for _, d := range candidates {
		if d.chunk != nil {
			d.chunk.copyable = 0
		}
	}
}

// tidyBuffer is the buffer's part of upkeep.
func (p *partition) tidyBuffer() {
	// A leader that is away must not keep the room from the other partitions.
	if p.askedAge++; p.askedAge > 1 {
		p.unreserve()
	}
	p.compact()
	p.resume()
	p.refill()
	// A partition that reads nothing must still know its lag, and how much lies ahead.
	if from, sample := p.logSize.Unmeasured(p.end); !p.asked && !p.starved && p.end >= 0 && (sample || p.askedAge >= peekAge) {
		p.asked, p.askedFrom, p.askedAge = true, peek, 0
		if sample {
			p.g.session.Fetch(p.index, from, min(p.fetchSize, sampleBytes), p.deliver)
		} else {
			p.g.session.Fetch(p.index, p.end, 0, p.deliver)
		}
	}
	p.saidFull = p.saidFull && p.full
}
