package mqtt

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/mulligan/mulligan/broker"
	"github.com/mulligan/mulligan/internal/mqttconn"
	"github.com/mulligan/mulligan/internal/queue"
)

const (
	// A message takes about this much memory beyond its bytes, and so does a header.
	messageOverhead, headerOverhead = 1024, 48
)

// delivery is what it takes to acknowledge a message.
type delivery struct {
	id   uint16
	qos  byte
	size int
}

// feed is the connection of one claim.
type feed struct {
	member *member
	conn   *mqttconn.Conn
	inbox  *queue.Inbox[delivery]
	claim  int
	filter string
	held   *gate
	gaps   *gapWatch
	unsent unsentWatch
	tasks  sync.WaitGroup

	received, acked atomic.Int64
	filled          atomic.Bool // a delivery has filled the window, before updated

	answers chan answer
	flowing chan struct{} // closed once the subscription is known to stand
	flow    func()
	updated chan struct{} // closed once the session has no subscription that it should not

	// These are set for a retry topic.
	subtopic    string        // of this member; it may hold copies although Member is not set now
	copiesTopic string        // where the member writes: subtopic or filter
	copyArrived chan struct{} // closed once a message of copiesTopic has come
	repeats     repeats       // nil unless copies can come twice; owned by the reader

	warned bool   // of QoS 0; owned by the reader
	acks   []byte // owned by ack
}

func startFeed(m *member, conn *mqttconn.Conn, in *queue.Inbox[delivery], claim int) *feed {
	f := &feed{
		member: m, conn: conn, inbox: in, claim: claim, filter: in.Claims()[claim].Topic,
		answers: make(chan answer, 1), flowing: make(chan struct{}), updated: make(chan struct{}), copyArrived: make(chan struct{}),
	}
	f.flow = sync.OnceFunc(func() { close(f.flowing) })
	f.held = newGate(m.cfg.MaxUnackedBytes, func(shut bool) { in.SetPaused(claim, shut) })
	f.gaps = newGapWatch(m.window.idsCountUp, f.reportDropped)
	f.unsent.burst = m.cfg.queueLimit()
	if slices.Contains(retryTopics(m.req), f.filter) {
		f.subtopic, f.copiesTopic = retryTopic{f.filter, m.req.Group}.ofMember(m.cfg.member()), f.filter
		if m.cfg.Member != "" {
			f.copiesTopic = f.subtopic
		} else if f.mustLeaveShare() {
			f.repeats = make(repeats)
		}
	}

	changes, opened := f.changes(), time.Now()
	f.ask(changes[0], firstRequestID)
	conn.Start(f.receive)
	f.start(func() error { return f.updateSubscriptions(changes) })
	f.tasks.Go(func() {
		<-conn.Context().Done()
		why := f.lost()
		if in.Context().Err() == nil && errors.Is(why, mqttconn.ErrHungUp) && time.Since(opened) < fightPace {
			m.rival.cutShort.Store(true)
		}
		in.Fail(fmt.Errorf("read %q: %w", f.filter, why))
	})
	return f
}

// start runs a task that ends with the inbox. Its own failure ends the connection.
func (f *feed) start(task func() error) {
	f.tasks.Go(func() {
		if err := task(); err != nil && f.inbox.Context().Err() == nil {
			f.conn.Fail(err)
		}
	})
}

// lost returns why the connection ended.
func (f *feed) lost() error {
	why := context.Cause(f.conn.Context())
	if r, ok := errors.AsType[mqttconn.Reason](why); ok && r.Code == mqttconn.TakenOver {
		return f.member.takenOver(why)
	}
	return why
}

func (f *feed) receive(packet packets.Packet) error {
	switch p := packet.(type) {
	case *packets.Publish:
		f.flow()
		f.push(p)
	case *packets.Pubrel:
		// PUBREC went out when the message was settled, perhaps from an earlier process.
		f.conn.SendBytes(appendAck(nil, packets.PUBCOMP, p.PacketID))
	case *packets.Suback:
		offer(f.answers, answer{p.Reasons, p.Properties})
	case *packets.Unsuback:
		offer(f.answers, answer{p.Reasons, p.Properties})
	}
	return nil
}

func (f *feed) push(p *packets.Publish) {
	if f.inbox.Context().Err() != nil {
		return
	}
	if n := f.received.Add(1); p.QoS > 0 {
		f.watchIDs(n, p)
	}
	if f.copiesTopic != "" && !isClosed(f.copyArrived) && deliveredAs(f.copiesTopic, p.Topic) {
		close(f.copyArrived)
	}
	m := f.message(p)
	if isProbe(p) || f.repeats != nil && f.repeats.has(&m, !isClosed(f.updated)) {
		f.inbox.PushSettled(f.claim, delivery{id: p.PacketID, qos: p.QoS})
		return
	}
	if p.QoS == 0 && !f.warned && f.member.cfg.QoS != AtMostOnce {
		f.warned = true
		f.member.notify(broker.Notice{Kind: broker.Unprotected, Topic: f.filter, Err: fmt.Errorf("a message on %q was published with QoS 0; publish with QoS 1", p.Topic)})
	}
	m.Time = time.Now()
	size := messageOverhead + len(m.Topic) + m.Size() + headerOverhead*len(m.Headers)
	f.inbox.Push(f.claim, m, delivery{p.PacketID, p.QoS, size})
	if f.member.window.waitsForAll && !isClosed(f.updated) && f.inbox.WindowState(f.claim) == broker.WindowFull {
		f.filled.Store(true)
	}
	f.held.enter(size, f.conn.Context().Done(), f.inbox.Context().Done())
}

// watchIDs takes the nth delivery. A new connection does not get what an earlier one has
// acknowledged, so a gap before the next new id of the session is no loss.
func (f *feed) watchIDs(n int64, p *packets.Publish) {
	h := &f.member.sessions[f.claim]
	skipped := f.gaps.see(p.PacketID, p.Duplicate || p.PacketID == h.nextID)
	f.unsent.see(n, p.Duplicate, skipped)
	if !p.Duplicate {
		h.nextID = p.PacketID%math.MaxUint16 + 1
	}
}

// message returns a delivery under the name by which the consumer knows its topic.
func (f *feed) message(p *packets.Publish) broker.Message {
	switch {
	case deliveredAs(f.filter, p.Topic):
		p.Topic = f.filter
	case f.subtopic != "" && deliveredAs(f.subtopic, p.Topic):
		p.Topic = f.subtopic
		return inTopic(fromPacket(p), f.filter)
	}
	return fromPacket(p)
}

func (f *feed) reportDropped(count int) {
	f.member.notify(broker.Notice{Kind: broker.MessagesLost, Topic: f.filter, Count: count, Err: fmt.Errorf(
		"the broker skipped %d packet ids, so it has dropped that many messages: the session's queue was full, or they expired in it. "+
			"If it has only left them unsent in a burst, they come on the next connection; "+
			"raise the broker's limit (max_queued_messages on Mosquitto), and QueueLimit with it", count)})
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (f *feed) ack(settled []delivery) {
	size := 0
	f.acks = f.acks[:0]
	for _, d := range settled {
		switch size += d.size; d.qos {
		case 1:
			f.acks = appendAck(f.acks, packets.PUBACK, d.id)
		case 2:
			f.acks = appendAck(f.acks, packets.PUBREC, d.id)
		}
	}
	f.conn.SendBytes(f.acks)
	f.acked.Add(int64(len(settled)))
	f.held.leave(size)
}

// appendAck appends the short form of a packet, which means success.
func appendAck(b []byte, kind byte, id uint16) []byte {
	return append(b, kind<<4, 2, byte(id>>8), byte(id))
}

// sync cannot hear the answer while the connection is not read. The
// acknowledgements are on their way all the same, and close waits for them.
func (f *feed) sync(ctx context.Context) error {
	select {
	case <-f.conn.Ping():
	case <-f.held.shut():
	case <-f.conn.Context().Done():
		return f.lost()
	case <-ctx.Done():
		return ctx.Err()
	}
	return nil
}

func (f *feed) close(ctx context.Context) {
	f.conn.Close(ctx)
	f.tasks.Wait()
	f.gaps.flush()
}
