package history

// delivery is one message under one owner.
type delivery struct {
	tenure *tenure
	offset int64
	id     int
	record Record
	route  int
	ripe   int64 // when it could first have been handled

	lane   lane
	before *delivery // in its lane, but for those that this owner passed over

	call    int  // its latest
	blocks  bool // that call leaves those behind it undone
	inBatch bool // that call did not end its batch
	left    bool // its lane, at some time
	settled bool

	// Positions in the history.
	activeAt int // it was last read, returned from a call, decided on or excused
	leftAt   int // it first left its lane
	backAt   int // it came back to its lane; 0 unless it is there now

	*trouble // nil until it fails
}

// lane is the zero value for a message that is in order with no other.
type lane struct {
	whole bool
	key   uint64
}

// seat is what one call at a time may have in a process, over all its sessions.
type seat struct {
	place
	lane
	message int64     // in place of a lane
	copy    *delivery // with no offsets, nothing tells a copy's duplicates from itself
}

func (d *delivery) seat() seat {
	s := seat{place: d.tenure.place, lane: d.lane}
	switch {
	case d.lane != lane{}:
	case !d.tenure.queue():
		s.message = d.offset
	case d.record.Counts == "":
		s.message = int64(d.id)
	default:
		s.copy = d
	}
	return s
}

func (c *checker) read(t *tenure, ev *Event) {
	next := t.from + int64(len(t.deliveries))
	if ev.Offset < next {
		return // fetched again
	}
	if ev.Offset > next {
		c.blame(InOrder, "is read at offset %d of %v, and offset %d never was", ev.Offset, t, next)
		t.deliveries = append(t.deliveries, make([]*delivery, ev.Offset-next)...)
	}
	d := &delivery{tenure: t, offset: ev.Offset, id: ev.ID, record: ev.Record, route: c.reader(t.topic), ripe: max(ev.Since, ev.Due), activeAt: c.position}
	t.deliveries = append(t.deliveries, d)
	if ev.Foreign {
		c.settle(d)
		return
	}
	source := c.source(t.topic) >= 0
	if ev.Counts != "" {
		if mover, ok := c.movers[copyIn{t.topic, d.id, ev.Record}]; ok && (ev.Due != 0 || !source) {
			d.route = mover
		} else if mover != d.route {
			d.record.Counts = "another route's"
		}
	}
	switch {
	case c.Order == ByPartition && source && ev.Due == 0:
		d.lane.whole = true
	case c.Order != Unordered:
		d.lane.key = ev.Key
	}
	if d.lane != (lane{}) {
		d.before, t.last[d.lane] = t.last[d.lane], d
	}
}

func (c *checker) began(d *delivery, ev *Event) {
	m := d.tenure.member
	if ev.Size > 0 { // the call's first
		c.report.Calls++
		if m.calls++; c.Concurrency > 0 && m.calls > c.Concurrency {
			c.blame(Concurrency, "starts call %d of %d allowed", m.calls, c.Concurrency)
		}
		if m.paused {
			c.blame(Pause, "starts during a pause")
		}
	}
	if other := m.busy[d.seat()]; other != nil && other.call != ev.Call {
		c.broke(Overlap, []int{d.id, other.id}, "message %d starts while message %d is running", d.id, other.id)
	}
	m.busy[d.seat()] = d

	c.checkOrder(d, ev.Call)
	c.checkNotBehindBlocked(d, ev)
	switch {
	case d.backAt > 0 && ev.Route == d.route:
	case d.left && d.call == 0 && !d.settled:
		c.blame(InOrder, "starts after a later one of its lane")
	case d.left:
		c.blame(Repeat, "is called after it was settled or moved")
	case ev.Route != d.route:
		c.blame(Decision, "is given to route %d, not %d", ev.Route, d.route)
	}
	d.call = ev.Call
	c.mayTry(d, ev)
}

// checkOrder checks that each message before d in its lane has left it or is in the
// same call. This owner may also pass over one that an earlier owner settled. That
// one is unlinked, or it would hide from d a failed or waiting message before it.
func (c *checker) checkOrder(d *delivery, call int) {
	for b := d.before; b != nil && !b.left && b.call != call; b = d.before {
		if b.call != 0 || b.trouble != nil || !d.tenure.log.has(b.offset) {
			c.broke(InOrder, []int{d.id, b.id}, "message %d starts before message %d has left their lane", d.id, b.id)
			return
		}
		b.left, d.before = true, b.before
	}
}

func (c *checker) returned(d *delivery, ev *Event) {
	m := d.tenure.member
	if ev.Size > 0 {
		m.calls--
	}
	delete(m.busy, d.seat())
	cut := d.before != nil && d.before.call == d.call && d.before.blocks
	d.blocks = cut || ev.Outcome == Failed
	d.inBatch, d.activeAt = !d.blocks && ev.Outcome != Done, c.position
	switch {
	case cut, ev.Outcome == NotDone:
	case ev.Outcome == Done:
		c.meet(d.id).handled = true
		c.settle(d)
	case ev.Outcome == Failed, ev.Size == 1 && ev.Failure.Class&c.Routes[d.route].RetryWhole == 0:
		c.failed(d, ev)
	default:
		c.troubleOf(d).shared = ev.Failure
	}
}
