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

	subscribeTimeout = 10 * time.Second
	sendNoRetained   = 2 // as a shared subscription never does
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

	warned bool   // of QoS 0; owned by the reader
	acks   []byte // owned by ack
}

func startFeed(m *member, conn *mqttconn.Conn, in *queue.Inbox[delivery], claim int) *feed {
	f := &feed{member: m, conn: conn, inbox: in, claim: claim, filter: in.Claims()[claim].Topic, held: newGate(m.cfg.MaxUnackedBytes), flowing: make(chan struct{})}
	f.flow = sync.OnceFunc(func() { close(f.flowing) })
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

// subscribe asks even in a resumed session, which may have ended before it had
// asked, or have another QoS. The answer then comes behind the session's backlog,
// so a first message ends the wait, and a refusal may end the connection later.
func (f *feed) subscribe(ctx context.Context) error {
	if err := f.ask(math.MaxUint16); err != nil {
		return err
	}
	select {
	case <-f.flowing:
		return nil
	case <-f.conn.Context().Done():
		return f.lost()
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(subscribeTimeout):
		return fmt.Errorf("no answer within %v", subscribeTimeout)
	}
}

func (f *feed) ask(id uint16) error {
	cfg, options := &f.member.cfg, packets.SubOptions{Topic: f.filter, RetainHandling: sendNoRetained}
	if options.QoS = cfg.qos(); f.conn.Shared {
		options.Topic = "$share/" + f.member.req.Group + "/" + f.filter
	}
	if cfg.Retire {
		return f.conn.Send(&packets.Unsubscribe{PacketID: id, Topics: []string{options.Topic}})
	}
	return f.conn.Send(&packets.Subscribe{PacketID: id, Subscriptions: []packets.SubOptions{options}})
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
		return f.answered(p.PacketID, p.Reasons, p.Properties, f.member.cfg.qos())
	case *packets.Unsuback:
		return f.answered(p.PacketID, p.Reasons, p.Properties, 0)
	}
	return nil
}

func (f *feed) answered(id uint16, codes []byte, p *packets.Properties, least byte) error {
	switch {
	case len(codes) != 1:
		return fmt.Errorf("the broker gave %d answers to one subscription", len(codes))
	case codes[0] == mqttconn.IDInUse && id > 1: // some brokers mix up our ids with those of their deliveries
		return f.ask(id - 1)
	case codes[0] < least:
		return queue.Final(f.member.lowerQoS(codes[0]))
	case codes[0] < mqttconn.Failure:
		f.flow()
		return nil
	}
	reason := mqttconn.NewReason(codes[0], p)
	if !reason.Passing() {
		return queue.Final(reason)
	}
	return reason
}

func (f *feed) push(p *packets.Publish) {
	if f.inbox.Context().Err() != nil {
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
