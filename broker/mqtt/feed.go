package mqtt

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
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
	watch  sync.WaitGroup

	flowing chan struct{} // closed once the subscription is known to stand
	flow    func()

	todo   []change // not yet answered; owned by the reader
	warned bool     // of QoS 0; owned by the reader
	acks   []byte   // owned by ack
}

func startFeed(m *member, conn *mqttconn.Conn, in *queue.Inbox[delivery], claim int) *feed {
	f := &feed{member: m, conn: conn, inbox: in, claim: claim, filter: in.Claims()[claim].Topic, flowing: make(chan struct{})}
	f.held = newGate(m.cfg.MaxUnackedBytes, func(shut bool) { in.SetPaused(claim, shut) })
	f.flow = sync.OnceFunc(func() { close(f.flowing) })
	f.todo = f.changes()
	f.ask(math.MaxUint16)
	opened := time.Now()
	conn.Start(f.receive)
	f.watch.Go(func() {
		<-conn.Context().Done()
		why := f.lost()
		if in.Context().Err() == nil && errors.Is(why, mqttconn.ErrHungUp) && time.Since(opened) < fightPace {
			m.rival.cutShort.Store(true)
		}
		in.Fail(fmt.Errorf("read %q: %w", f.filter, why))
	})
	return f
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
		return f.answered(p.PacketID, p.Reasons, p.Properties)
	case *packets.Unsuback:
		return f.answered(p.PacketID, p.Reasons, p.Properties)
	}
	return nil
}

func (f *feed) push(p *packets.Publish) {
	if f.inbox.Context().Err() != nil {
		return
	}
	if isProbe(p) {
		f.inbox.PushSettled(f.claim, delivery{id: p.PacketID, qos: p.QoS})
		return
	}
	if p.QoS == 0 && !f.warned && f.member.cfg.QoS != AtMostOnce {
		f.warned = true
		f.member.notify(broker.Unprotected, f.filter, fmt.Errorf("a message on %q was published with QoS 0; publish with QoS 1", p.Topic))
	}
	m := fromPacket(p)
	m.Time = time.Now()
	size := messageOverhead + len(m.Topic) + m.Size() + headerOverhead*len(m.Headers)
	f.inbox.Push(f.claim, m, delivery{p.PacketID, p.QoS, size})
	f.held.enter(size, f.conn.Context().Done(), f.inbox.Context().Done())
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
	f.watch.Wait()
}
